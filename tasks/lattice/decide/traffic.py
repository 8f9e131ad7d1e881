"""Work out which requests a change of rules moves, and hold back those that it would fail.

Lattice probes a group only while a rule names it. So a new group is first added at weight 0.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tasks.lattice.model.actual import Action, Listener, Rule, forward, weights
from tasks.lattice.model.desired import Match

ANYTHING = "\N{HORIZONTAL ELLIPSIS}"
"""Ends a sample path. No rule can hold it, so the path stands for all others under its prefix."""
_GROUPS_PER_ACTION = 10


@dataclass(frozen=True)
class Request:
    """A method of None stands for one that no rule names. Header names are in lower case."""

    path: str
    method: str | None = None
    headers: tuple[tuple[str, str], ...] = ()

    def meets(self, match: Match) -> bool:
        sent, fold = dict(self.headers), str if match.case_sensitive_headers else str.lower
        return (
            (self.path == match.path if match.exact else self.path.startswith(match.path))
            and match.method in (None, self.method)
            and all(fold(sent.get(name.lower(), "")) == fold(v) for name, v in match.headers)
        )

    def first_of(self, matches: Sequence[Match]) -> int | None:
        return next((index for index, match in enumerate(matches) if self.meets(match)), None)


def samples(old: Sequence[Match], new: Sequence[Match]) -> list[Request]:
    """Return a request for each way in which two lists of matches can take requests.

    Each is the plainest request that meets one match of each list. If an earlier match takes
    that request, it takes every request that meets the two.
    """
    found: dict[Request, None] = {}
    for pair in itertools.product([*old, Match()], [*new, Match()]):
        narrow = max(pair, key=lambda match: (match.exact, len(match.path)))
        headers = {
            name.lower(): value if match.case_sensitive_headers else value.swapcase()
            for match in sorted(pair, key=lambda match: match.case_sensitive_headers)
            for name, value in match.headers
        }
        path = narrow.path if narrow.exact else narrow.path + ANYTHING
        request = Request(path, pair[0].method or pair[1].method, tuple(sorted(headers.items())))
        if all(map(request.meets, pair)):
            found[request] = None
    return list(found)


@dataclass(frozen=True)
class Move:
    """Some requests that one rule takes now, and that another will take."""

    old: Rule
    new: Rule

    @property
    def opens(self) -> bool:
        return not _shares(self.old.action) and bool(_shares(self.new.action))

    @property
    def gaining(self) -> set[str]:
        return _larger(self.new.action, self.old.action)

    @property
    def losing(self) -> set[str]:
        return _larger(self.old.action, self.new.action)


def moves(old: Listener, new: Listener) -> list[Move]:
    """Return each pair of rules that share requests, or none if the listeners' rules agree."""
    before, after = old.table, new.table
    if [(r.match.key, r.action) for r in before] == [(r.match.key, r.action) for r in after]:
        return []

    def taker(table: Sequence[Rule], request: Request) -> Rule:
        return next(rule for rule in table if request.meets(rule.match))

    requests = samples([rule.match for rule in old.rules], [rule.match for rule in new.rules])
    return list(dict.fromkeys(Move(taker(before, r), taker(after, r)) for r in requests))


def _shares(action: Action) -> dict[str, Fraction]:
    total = sum(weights(action).values())
    return {key: Fraction(weight, total) for key, weight in weights(action).items() if weight}


def _larger(action: Action, other: Action) -> set[str]:
    others = _shares(other)
    return {key for key, share in _shares(action).items() if share > others.get(key, 0)}


def interim_listener(
    old: Listener,
    new: Listener,
    serving: Collection[str],
    up: Collection[str],
    failing: Collection[str],
    quota: int,
) -> tuple[Listener, set[str]]:
    """Return what the listener can be for now, and the groups that keep it from being `new`.

    Requests stay with a group that is `up` until all the groups that gain them are `serving`.
    Groups in `failing` are meant never to serve. `quota` is how many groups a service may have.
    """
    every = moves(old, new)
    awaited = {
        move: keys
        for move in every
        if (keys := move.gaining.difference(serving, failing)) and move.losing.intersection(up)
    }
    if not awaited:
        return new, set()
    held = {move.new: move.old.action for move in awaited}
    if all(held.get(move.new, move.old.action) == move.old.action for move in every):
        layout, hosts = new, set(held)
        actions = [held.get(rule, rule.action) for rule in new.table]
    else:
        # One new rule takes over from several, so no single action can stand in for it.
        layout, hosts = old, {move.old for move in awaited}
        actions = [rule.action for rule in old.table]
    rows = [index for index, rule in enumerate(layout.table) if rule in hosts]
    unready = set().union(*awaited.values())
    wanted = sorted(new.group_keys, key=lambda key: (key not in unready, key))
    return layout.with_actions(_at_weight_zero(actions, rows, wanted, quota)), unready


def _at_weight_zero(
    actions: Sequence[Action], rows: Sequence[int], wanted: Sequence[str], quota: int
) -> list[Action]:
    """Add to these rows, at weight 0, as many of the wanted groups as fit."""
    table = [{k: w for k, w in weights(a).items() if w or k in wanted} for a in actions]
    for key in wanted:
        attached = set().union(*table)
        room = next((table[row] for row in rows if len(table[row]) < _GROUPS_PER_ACTION), None)
        if key not in attached and len(attached) < quota and room is not None:
            room[key] = 0
    return [forward(row) if row else action for row, action in zip(table, actions, strict=True)]


def without(listener: Listener, revoked: Collection[str]) -> Listener:
    """Return the listener with these groups taken out of every action.

    A rule that loses most of its weight answers 500, or a canary would get all its requests.
    """

    def narrowed(action: Action) -> Action:
        left = {key: weight for key, weight in weights(action).items() if key not in revoked}
        if left == weights(action):
            return action
        is_enough = 2 * sum(left.values()) >= max(1, sum(weights(action).values()))
        return forward(left if is_enough else {})

    return listener.with_actions([narrowed(rule.action) for rule in listener.table])
