"""Work out which keys a change concerns. Keeps names and fingerprints, never objects. No I/O."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from app.api import Object, finalizers
from app.api.definition import JOB_NAME, Definition, Names, Watch, own_name, paths_named_by
from app.api.views import View, any_edit
from app.core.keys import Key, Kind

log = logging.getLogger(__name__)

Path = tuple[str, str]
"""A namespace and a name."""

_encode = json.JSONEncoder(sort_keys=True, default=repr).encode


class _Seen(NamedTuple):
    fingerprint: bytes
    version: str
    paths: tuple[Path, ...] = ()
    resync_calls: int = 0


def _differs(old: _Seen | None, new: _Seen | None, after_gap: bool) -> bool:
    """Whether an object has changed. After a gap in the watch, any new version counts.

    It may then have changed and changed back, with a run in between.
    """
    if old is None or new is None or after_gap:
        return old != new
    return (old.fingerprint, old.paths) != (new.fingerprint, new.paths)


class _Link:
    """One watch of one controller."""

    def __init__(self, owner: Kind, watch: Watch) -> None:
        self.owner, self.watch = owner, watch
        self.seen: dict[Path, _Seen] = {}
        self.needed_by: dict[Path, set[Key]] = {}
        self.needs: dict[Key, tuple[Path, ...]] = {}
        self.answering: dict[Path, set[Path]] = {}
        """The watched objects that answer to each name."""
        self.express: set[Key] = set()

    def set_seen(self, path: Path, new: _Seen | None) -> _Seen | None:
        """Note a watched object's state, and return the one before."""
        old = self.seen.pop(path, None)
        for name in old.paths if old else ():
            self.answering[name].discard(path)
            if not self.answering[name]:
                del self.answering[name]
        if new:
            self.seen[path] = new
            for name in new.paths:
                self.answering.setdefault(name, set()).add(path)
        return old

    def set_needs(self, key: Key, paths: tuple[Path, ...]) -> None:
        for path in self.needs.pop(key, ()):
            self.needed_by[path].discard(key)
            if not self.needed_by[path]:
                del self.needed_by[path]
        if paths:
            self.needs[key] = paths
        for path in paths:
            self.needed_by.setdefault(path, set()).add(key)


class Index:
    def __init__(self, definitions: Mapping[Kind, Definition]) -> None:
        self._definitions = definitions
        self._own: dict[Kind, dict[Path, _Seen]] = {kind: {} for kind in definitions}
        self.resync_calls = dict.fromkeys(definitions, 0)
        """The calls to an outside API that a resync of all of a kind's objects makes."""
        self.turnover = 0
        """Rises whenever a key comes or goes."""
        self._links_of: dict[Kind, list[_Link]] = defaultdict(list)
        self._links_to: dict[Kind, list[_Link]] = defaultdict(list)
        self.watched: dict[Kind, str] = {}
        """The API version of each kind that must be watched."""
        for kind, definition in definitions.items():
            if definition.job:
                self._own[kind]["", JOB_NAME] = _Seen(b"", "")
            else:
                self.watched[kind] = definition.api_version
            for watch in definition.watches:
                link = _Link(kind, watch)
                self._links_of[kind].append(link)
                self._links_to[watch.type].append(link)
                self.watched.setdefault(watch.type, watch.api_version)

    def keys(self, kind: Kind) -> list[Key]:
        return [kind.key(*path) for path in self._own.get(kind, ())]

    def count(self, kind: Kind) -> int:
        return len(self._own.get(kind, ()))

    def needs_only_metadata(self, kind: Kind) -> bool:
        """Whether metadata is all that the watch on this kind should ask for.

        That is always so for Secrets, whose values must not reach us, unless they are reconciled.
        """
        watches = [link.watch for link in self._links_to[kind]]
        plain = all((w.view, w.known_as, w.affects) == (any_edit, own_name, None) for w in watches)
        return kind not in self._own and (plain or kind == Kind("", "Secret"))

    def paths(self, kind: Kind) -> set[Path]:
        """Return every object of the kind that is believed to exist."""
        seen = (path for link in self._links_to[kind] for path in link.seen)
        return {*self._own.get(kind, ()), *seen}

    def update(
        self, kind: Kind, path: Path, found: Object | None, *, after_gap: bool = False
    ) -> set[Key]:
        """Take an object's new state, or None if it has gone. Return the keys to run.

        `after_gap` says that states between the last one and this may have been missed.
        """
        keys = {kind.key(*path)} if self._update_own(kind, path, found, after_gap) else set()
        for link in self._links_to[kind]:
            concerned = self._update_link(link, path, found, after_gap)
            keys |= self._with_followers(concerned) if link.watch.needs else concerned
        return keys

    def dependencies(self, key: Key) -> dict[Kind, set[Path]]:
        """Return the objects that a key depends on, by kind, transitive ones included."""
        found: dict[Kind, set[Path]] = {}
        pending = [key]
        while pending:
            key = pending.pop()
            for link in (link for link in self._links_of[key.type] if link.watch.needs):
                known = found.setdefault(link.watch.type, set())
                names = _or_unscoped(link.needs.get(key, ()))
                new = {path for name in names for path in link.answering.get(name, ())} - known
                known |= new
                if link.watch.transitive:
                    pending += [link.watch.type.key(*path) for path in new]
        return found

    def is_express(self, key: Key, changed: Kind) -> bool:
        """Whether a change to an object of this kind puts the key before all other work."""
        return any(key in link.express for link in self._links_to[changed])

    def _update_own(self, kind: Kind, path: Path, found: Object | None, after_gap: bool) -> bool:
        if kind not in self._own:
            return False
        known, key = self._own[kind], kind.key(*path)
        if found is not None and not _may_run(self._definitions[kind], found):
            found = None
        old = known.pop(path, None)
        if found is not None:
            seen = _see(partial(_own_view, self._definitions[kind]), found)
            known[path] = seen._replace(resync_calls=_resync_calls(self._definitions[kind], found))
            self.resync_calls[kind] += known[path].resync_calls
        self.resync_calls[kind] -= old.resync_calls if old else 0
        self.turnover += (old is None) != (found is None)
        for link in self._links_of[kind]:
            needs = link.watch.needs
            link.set_needs(key, _paths(needs, found) if needs and found else ())
            link.express.discard(key)
            if found and _is_express(link.watch, found):
                link.express.add(key)
        return _differs(old, known.get(path), after_gap)

    def _update_link(
        self, link: _Link, path: Path, found: Object | None, after_gap: bool
    ) -> set[Key]:
        new = None
        if found is not None:
            names = _paths(link.watch.affects or link.watch.known_as, found)
            new = _see(link.watch.view, found, names)
        old = link.set_seen(path, new)
        if not _differs(old, new, after_gap):
            return set()
        paths = {path for seen in (old, new) if seen for path in seen.paths}
        if link.watch.affects:
            return {link.owner.key(*p) for p in _or_unscoped(paths) if p in self._own[link.owner]}
        return {key for p in paths for key in self._needing(link, p)}

    def _needing(self, link: _Link, path: Path) -> Iterable[Key]:
        if path[0]:
            return link.needed_by.get(path, ())
        # A cluster-scoped object is meant by its bare name, from whichever namespace.
        return [key for p, keys in link.needed_by.items() if p[1] == path[1] for key in keys]

    def _with_followers(self, keys: set[Key]) -> set[Key]:
        pending = list(keys)
        while pending:
            key = pending.pop()
            for link in self._links_to[key.type]:
                if link.watch.transitive:
                    followers = set(self._needing(link, (key.namespace, key.name))) - keys
                    keys |= followers
                    pending += followers
        return keys


def _may_run(definition: Definition, found: Object) -> bool:
    """Whether an object gets runs: it is selected, or it may still have our finalizer."""
    held = {definition.finalizer, finalizers.SHARED} & {*(found.metadata.get("finalizers") or ())}
    try:
        return definition.selects is None or bool(held) or definition.selects(found)
    except Exception:
        return True  # Its run then fails, where the error can be seen.


def _is_express(watch: Watch, found: Object) -> bool:
    try:
        return bool(watch.express_if and watch.express_if(found))
    except Exception:
        _log_failure(found)
        return False


def _resync_calls(definition: Definition, found: Object) -> int:
    calls = definition.resync_calls[1] if definition.resync_calls else 0
    try:
        return int(calls(found)) if callable(calls) else calls
    except Exception:
        log.exception("resync_calls failed on %s %s", definition.kind, found.name)
        return 1


def _own_view(definition: Definition, found: Object) -> object:
    """Whatever its controller's view leaves out, an object runs when it is deleted or made anew."""
    life = found.metadata.get("uid"), "deletionTimestamp" in found.metadata
    return life, definition.view(found), definition.selects and definition.selects(found)


def _or_unscoped(paths: Iterable[Path]) -> Iterator[Path]:
    for namespace, name in paths:
        yield from ((namespace, name), ("", name))


def _see(view: View, found: Object, paths: tuple[Path, ...] = ()) -> _Seen:
    version = found.metadata.get("resourceVersion", "")
    try:
        parts = view(found)
    except Exception:
        _log_failure(found)
        parts = version
    return _Seen(hashlib.blake2b(_encode(parts).encode(), digest_size=12).digest(), version, paths)


def _paths(names: Names, found: Object) -> tuple[Path, ...]:
    try:
        return paths_named_by(names, found)
    except Exception:
        _log_failure(found)
        return ()


def _log_failure(found: Object) -> None:
    where = f"{found.get('kind')} {found.namespace}/{found.name}"
    log.exception("A dependency function failed on %s, so changes to it may be missed", where)
