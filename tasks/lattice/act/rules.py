"""Keep a listener's rules right. A rule is recognised by its match, whatever its name."""

import itertools
import time
from collections.abc import Iterator

from tasks.lattice.act.session import SyncSession
from tasks.lattice.decide.rules import MAX_PRIORITY
from tasks.lattice.model.desired import Json, Match

_BATCH = 10


def match_json(match: Match) -> Json:
    path = {"match": {"exact" if match.exact else "prefix": match.path}, "caseSensitive": True}
    headers = [
        {"name": name, "match": {"exact": value}, "caseSensitive": match.case_sensitive_headers}
        for name, value in match.headers
    ]
    parts = {"pathMatch": path, "method": match.method, "headerMatches": headers}
    return {"httpMatch": {key: value for key, value in parts.items() if value}}


def match_key(match: Json) -> str:
    """Equal for two matches, in Lattice's spelling, that select the same requests."""
    http = match.get("httpMatch", {})
    path = http.get("pathMatch", {})
    headers = sorted(
        (header["name"].lower(), [*header["match"].items()], bool(header.get("caseSensitive")))
        for header in http.get("headerMatches", [])
    )
    sensitive = bool(path.get("caseSensitive"))
    return repr((path.get("match"), sensitive, http.get("method") or None, headers))


def action_key(action: Json) -> object:
    if "forward" not in action:
        return action.get("fixedResponse", {}).get("statusCode")
    return sorted(
        (share["targetGroupIdentifier"].rpartition("/")[2], share.get("weight"))
        for share in action["forward"]["targetGroups"]
    )


def read_rules(session: SyncSession, ids: Json) -> list[Json]:
    """`ids` holds the serviceIdentifier and the listenerIdentifier."""

    def read() -> list[Json]:
        return [
            _kept(session.aws.call("GetRule", **ids, ruleIdentifier=item["id"]))
            for item in session.aws.items("ListRules", **ids)
            if not item.get("isDefault")
        ]

    return session.cache.get_or_read(f"rules:{ids['listenerIdentifier']}", read)


def _kept(rule: Json) -> Json:
    return {key: rule[key] for key in ("id", "arn", "name", "priority", "match", "action")}


def sync_rules(session: SyncSession, ids: Json, port: int, wanted: list[Json], tags: Json) -> None:
    """Make a listener hold the wanted rules, each a dict of priority, match and action.

    After each write, a request goes where the old rules or the wanted ones send it. Only a
    reordering too large for one batch breaks that.
    """
    rules = read_rules(session, ids)
    by_match = {match_key(rule["match"]): rule for rule in reversed(rules)}
    pairs = [(want, by_match.get(match_key(want["match"]))) for want in wanted]
    stale = [rule for rule in rules if all(rule is not found for _, found in pairs)]
    # They go from the back, so that none uncovers another.
    stale.sort(key=lambda rule: rule["priority"])
    goals, in_place = {}, True
    for want, found in pairs:
        if found is None and stale and len(rules) >= session.settings.lattice_rules_per_listener:
            # Deleting a rule to make room would leave a gap, so the batch rewrites it instead.
            found, in_place = stale.pop(), False
        elif found is None:
            taken = {rule["priority"] for rule in rules}
            fits = in_place and want["priority"] not in taken
            priority = want["priority"] if fits else next(_priorities_after(taken))
            found = _create(session, ids, port, rules, want | {"priority": priority, "tags": tags})
        in_place = in_place and found["priority"] == want["priority"]
        goals[found["id"]] = want
    if not in_place:
        _reorder(session, ids, port, rules, goals, stale)
    for rule, changes in _outdated(rules, goals):
        label = _label(rule | changes, port)
        session.change("UpdateRule", label, **ids, ruleIdentifier=rule["id"], **changes)
        rule.update(changes)
    for rule in reversed(stale):
        _delete(session, ids, port, rules, rule)


def _outdated(rules: list[Json], goals: dict[str, Json]) -> Iterator[tuple[Json, Json]]:
    """Each rule whose match or action is not its goal's, with the fields to change."""
    keys = {"match": match_key, "action": action_key}
    for rule in rules:
        if goal := goals.get(rule["id"]):
            differing = [name for name, key in keys.items() if key(rule[name]) != key(goal[name])]
            if differing:
                yield rule, {name: goal[name] for name in differing}


def _reorder(
    session: SyncSession,
    ids: Json,
    port: int,
    rules: list[Json],
    goals: dict[str, Json],
    stale: list[Json],
) -> None:
    """Give the wanted rules their priorities, and move the stale ones behind them."""
    priorities = {id_: want["priority"] for id_, want in goals.items()}
    behind = _priorities_after(set(priorities.values()))
    priorities |= {rule["id"]: next(behind) for rule in stale}
    by_id = {rule["id"]: rule for rule in rules}
    order = ", ".join(_selection(want) for want in goals.values())
    what = f"rules on port {port}, to be tried in this order: {order}"
    current = {id_: rule["priority"] for id_, rule in by_id.items()}
    # Rules that are rewritten where they stand need a batch too.
    for batch in renumbering(current, priorities) or [{}]:
        updates: dict[str, Json] = {id_: {"priority": priority} for id_, priority in batch.items()}
        # All else changes in the same call, or a rule would move up with its old action.
        for rule, changes in _outdated(rules, goals):
            if rule["id"] in updates or len(updates) < _BATCH:
                updates.setdefault(rule["id"], {}).update(changes)
        listed = [{"ruleIdentifier": id_, **update} for id_, update in updates.items()]
        session.change("BatchUpdateRule", what, **ids, rules=listed)
        for id_, update in updates.items():
            by_id[id_].update(update)


def _priorities_after(taken: set[int]) -> Iterator[int]:
    """The free priorities after the last one taken, and then whichever others are free."""
    last = max(taken, default=0)
    yield from range(last + 1, MAX_PRIORITY + 1)
    yield from (priority for priority in range(last, 0, -1) if priority not in taken)


def _label(rule: Json, port: int) -> str:
    return f"rule {_selection(rule)} on port {port}"


def _selection(rule: Json) -> str:
    """Say which requests the rule takes. Header values are left out, because they may be keys."""
    http = rule["match"].get("httpMatch", {})
    path = [f"{how} {text}" for how, text in http.get("pathMatch", {}).get("match", {}).items()]
    headers = [
        f"with {header['name']}{' (case-sensitive)' if header.get('caseSensitive') else ''}"
        for header in http.get("headerMatches", [])
    ]
    return " ".join(filter(None, [http.get("method"), *path, *headers]))


def _create(session: SyncSession, ids: Json, port: int, rules: list[Json], want: Json) -> Json:
    seconds = itertools.count(int(time.time()))
    candidates = (f"k8s-{second}-rule-{want['priority']}" for second in seconds)
    name = next(name for name in candidates if all(name != rule["name"] for rule in rules))
    params = want | {"name": name}
    rules.append(_kept(session.change("CreateRule", _label(want, port), **ids, **params) | params))
    return rules[-1]


def _delete(session: SyncSession, ids: Json, port: int, rules: list[Json], rule: Json) -> None:
    session.change("DeleteRule", _label(rule, port), **ids, ruleIdentifier=rule["id"])
    rules.remove(rule)


def renumbering(current: dict[str, int], wanted: dict[str, int]) -> list[dict[str, int]]:
    """Return batches of moves that end at `wanted`. After each, no two rules share a priority."""
    current, batches = dict(current), []
    while moves := {
        rule: priority for rule, priority in wanted.items() if current[rule] != priority
    }:
        batch = moves if len(moves) <= _BATCH else _unblocked(current, moves)
        batches.append(batch)
        current |= batch
    return batches


def _unblocked(current: dict[str, int], moves: dict[str, int]) -> dict[str, int]:
    batch: dict[str, int] = {}
    while len(batch) < _BATCH:
        taken = set((current | batch).values())
        if (
            rule := next((r for r, priority in moves.items() if priority not in taken), None)
        ) is None:
            break
        batch[rule] = moves[rule]
    if batch:
        return batch
    # Only cycles are left: move one rule aside to open one.
    return {next(iter(moves)): next(p for p in range(MAX_PRIORITY, 0, -1) if p not in taken)}
