"""Keep the objects that runs may be given, so that they need not read them again. No I/O.

Only what a controller with `snapshot_if` depends on is kept, as JSON text. Secrets never are.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import orjson

from app.api import Object
from app.api.definition import Definition
from app.core.keys import Key, Kind
from app.fleet.queue import Snapshot
from app.watcher.index import Index, Path

log = logging.getLogger(__name__)

_MOST_CHARACTERS = 64 * 1024
_SECRET = Kind("", "Secret")


class Snapshots:
    def __init__(self, definitions: Mapping[Kind, Definition], index: Index) -> None:
        self._definitions, self._index = definitions, index
        needed = {
            kind
            for own, definition in definitions.items()
            if definition.snapshot_if
            for kind in _needed_kinds(own, definitions)
        }
        self._bodies: dict[Kind, dict[Path, str]] = {
            kind: {} for kind in needed - {_SECRET} if not index.needs_only_metadata(kind)
        }

    def update(self, kind: Kind, path: Path, found: Object | None) -> None:
        if kind in self._bodies:
            self._bodies[kind].pop(path, None)
            if found is not None:
                self._bodies[kind][path] = _text(found)

    def take(self, key: Key, found: Object, is_current: Callable[[Kind], bool]) -> Snapshot | None:
        """Return what a run of the key may use, if anything. Call it after `Index.update`.

        `is_current` says whether the watch on a kind is in order. Any other kind is left out.
        """
        version = found.metadata.get("resourceVersion", "")
        if key.type == _SECRET or not (version.isdecimal() and self._is_wanted(key, found)):
            return None
        kinds: dict[Kind, list[str]] = defaultdict(list)
        for kind, paths in self._index.dependencies(key).items():
            if kind in self._bodies and is_current(kind):
                kinds[kind] += [self._bodies[kind][path] for path in sorted(paths)]
        lists = (f'"{kind}":[{",".join(texts)}]' for kind, texts in kinds.items())
        text = f'{{"object":{_text(found)},"dependencies":{{{",".join(lists)}}}}}'
        return Snapshot(version, text) if len(text) <= _MOST_CHARACTERS else None

    def _is_wanted(self, key: Key, found: Object) -> bool:
        """What may lead to a cleanup is always read fresh."""
        definition = self._definitions[key.type]
        if definition.snapshot_if is None or "deletionTimestamp" in found.metadata:
            return False
        try:
            is_selected = definition.selects is None or definition.selects(found)
            return is_selected and definition.snapshot_if(found)
        except Exception:
            log.exception("snapshot_if failed on %s, so its run reads it fresh", key.label)
            return False


def _needed_kinds(kind: Kind, definitions: Mapping[Kind, Definition]) -> Iterator[Kind]:
    pending, seen = [kind], {kind}
    while pending:
        for watch in (watch for watch in definitions[pending.pop()].watches if watch.needs):
            yield watch.type
            if watch.transitive and watch.type in definitions and watch.type not in seen:
                seen.add(watch.type)
                pending.append(watch.type)


def _text(found: Object) -> str:
    """managedFields is often most of an object, and no run needs it."""
    metadata = {name: value for name, value in found.metadata.items() if name != "managedFields"}
    return orjson.dumps({**found, "metadata": metadata}).decode()
