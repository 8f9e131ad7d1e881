"""Keep kinds of different API groups from sharing a lane by accident. Internal.

A controller that names no lane has that of its kind's name, unless another has that one. It then
has a lane named for its group too. The watcher sees every controller, so its choice counts.
"""

from collections.abc import Mapping
from dataclasses import replace

from app.api.definition import Definition
from app.core.keys import Kind
from app.fleet.placement import Placement


def with_separate_lanes(definitions: Mapping[Kind, Definition]) -> dict[Kind, Definition]:
    taken = {definition.lane for definition in definitions.values() if definition.shares_lane}
    separate = dict(definitions)
    for kind, definition in sorted(definitions.items()):
        if not definition.shares_lane and definition.lane in taken:
            separate[kind] = replace(definition, lane=_qualified(kind))
        taken.add(definition.lane)
    return separate


def placements_of(definitions: Mapping[Kind, Definition]) -> dict[Kind, Placement]:
    return {
        kind: Placement(d.name, d.lane, d.sharded, d.permit, "" if d.job else d.api_version)
        for kind, d in definitions.items()
    }


def lane_limits(definitions: Mapping[Kind, Definition]) -> dict[str, int]:
    limits: dict[str, int] = {}
    for definition in definitions.values():
        limits[definition.lane] = max(definition.concurrency, limits.get(definition.lane, 0))
    return limits


def possible_lanes(definitions: Mapping[Kind, Definition]) -> dict[str, int]:
    """The limit of each lane that a watcher may choose, whatever other controllers it has."""
    limits = lane_limits(definitions)
    for kind, definition in definitions.items():
        if not definition.shares_lane:
            for lane in (definition.name, _qualified(kind)):
                limits.setdefault(lane, definition.concurrency)
    return limits


def chosen_lanes(
    definitions: Mapping[Kind, Definition], placements: Mapping[Kind, Placement]
) -> dict[Kind, str]:
    """The lane in which each kind's keys arrive, as far as the watcher has said."""
    possible = possible_lanes(definitions)
    chosen = {kind: found.lane for kind, found in placements.items() if found.lane in possible}
    return {kind: chosen.get(kind, own.lane) for kind, own in definitions.items()}


def _qualified(kind: Kind) -> str:
    return f"{kind.name.lower()}.{kind.group or 'core'}"
