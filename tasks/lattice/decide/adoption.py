"""Decide which existing target group, if any, is a wanted one.

The old controller gave groups random names and no port tag, and sent every port of a Service
to one group. Such a group is adopted as it stands, for the port that it already serves.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from tasks.lattice.model import names
from tasks.lattice.model.desired import Group, Json, Target


def fits(found: Json, group: Group, cluster: str, vpc: str) -> bool:
    """Whether an inventory entry has the group's tags and immutable fields."""
    tags, wanted = found["tags"], group.tags(cluster)
    # An export's group that does not say whether its port is listed fits either way.
    listed = wanted.pop(names.LISTED_PORT, None)
    fields = (found["port"], found["protocol"], found["ipAddressType"], found["vpcIdentifier"])
    return (
        fields == (group.port, group.protocol, group.ip_type, vpc)
        and all(tags.get(key, "") == value for key, value in wanted.items())
        and tags.get(names.LISTED_PORT, listed) == listed
        and tags.get(names.SERVICE_PORT, group.port_tag) == group.port_tag
    )


def fits_but_for_protocol(found: Json, group: Group, cluster: str, vpc: str) -> bool:
    version = found["tags"].get(names.PROTOCOL_VERSION, "")
    other = replace(group, protocol=found["protocol"], protocol_version=version)
    return fits(found, other, cluster, vpc)


def assign(
    wanted: Sequence[Group],
    existing: Sequence[Json],
    home: tuple[str, str],
    targets_of: Callable[[str], Collection[Target]],
) -> dict[Group, Json]:
    """Pair wanted groups with existing ones, each at most once. `home` is (cluster, VPC).

    `targets_of` is asked only when one group could stand for several ports.
    """
    pairs: dict[Group, Json] = {}
    for found in sorted(existing, key=_preference):
        rivals = [group for group in wanted if group not in pairs and fits(found, group, *home)]
        if len(rivals) > 1:
            ports = {port for _, port in targets_of(found["arn"])}
            rivals.sort(key=lambda group: not any(port in ports for _, port in group.targets))
        if rivals:
            pairs[rivals[0]] = found
    return pairs


def _preference(found: Json) -> tuple[bool, bool, str, str]:
    untagged = names.SERVICE_PORT not in found["tags"]
    return untagged, not found["serviceArns"], found["createdAt"], found["arn"]
