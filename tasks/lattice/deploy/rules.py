"""Keep a listener's rules right. A rule is recognised by its match, whatever its name."""

import itertools
import time
from collections.abc import Sequence

from tasks.lattice.deploy.session import Session
from tasks.lattice.desired.rules import MAX_PRIORITY
from tasks.lattice.desired.shapes import Json, Match

_BATCH = 10


def match_json(match: Match) -> Json:
    path = {"match": {"exact" if match.exact else "prefix": match.path}, "caseSensitive": True}
    headers = [
        {"name": name, "match": {"exact": value}, "caseSensitive": False}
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


def read_rules(session: Session, ids: Json) -> list[Json]:
    """`ids` holds the serviceIdentifier and the listenerIdentifier."""

    def read() -> list[Json]:
        return [
            _kept(session.aws.call("GetRule", **ids, ruleIdentifier=item["id"]))
            for item in session.aws.items("ListRules", **ids)
            if not item.get("isDefault")
        ]

    return session.memory.recall(f"rules:{ids['listenerIdentifier']}", read)


def _kept(rule: Json) -> Json:
    return {key: rule[key] for key in ("id", "arn", "name", "priority", "match", "action")}


def sync_rules(session: Session, ids: Json, port: int, wanted: list[Json], tags: Json) -> None:
    """Each wanted rule is a dict of priority, match and action.

    New rules come before old ones go, so that no request falls through in between.
    """
    rules = read_rules(session, ids)
    by_match = {match_key(rule["match"]): rule for rule in reversed(rules)}
    pairs = [(want, by_match.get(match_key(want["match"]))) for want in wanted]
    stale = [rule for rule in rules if all(rule is not found for _, found in pairs)]
    places = {}
    for want, found in pairs:
        what = f"rule {_describe(want)} on port {port}"
        if found is None:
            if stale and len(rules) >= session.settings.lattice_rules_per_listener:
                _delete(session, ids, port, rules, stale.pop())
            rules.append(found := _create(session, ids, what, rules, want | {"tags": tags}))
        elif action_key(found["action"]) != action_key(want["action"]):
            session.change(
                "UpdateRule", what, **ids, ruleIdentifier=found["id"], action=want["action"]
            )
            found["action"] = want["action"]
        places[found["id"]] = want["priority"]
    for rule in stale:
        _delete(session, ids, port, rules, rule)
    for batch in renumbering({rule["id"]: rule["priority"] for rule in rules}, places):
        updates = [{"ruleIdentifier": id_, "priority": place} for id_, place in batch.items()]
        session.change(
            "BatchUpdateRule", f"order of the rules on port {port}", **ids, rules=updates
        )
    for rule in rules:
        rule["priority"] = places[rule["id"]]


def _describe(rule: Json) -> str:
    http = rule["match"].get("httpMatch", {})
    path = [f"{how} {text}" for how, text in http.get("pathMatch", {}).get("match", {}).items()]
    headers = [f"with {header['name']}" for header in http.get("headerMatches", [])]
    return " ".join(filter(None, [http.get("method"), *path, *headers]))


def _create(session: Session, ids: Json, what: str, rules: Sequence[Json], want: Json) -> Json:
    taken = {rule["priority"] for rule in rules}
    # If its own place is taken, it waits behind it until the batch puts all in order.
    places = itertools.chain(range(want["priority"], MAX_PRIORITY + 1), range(MAX_PRIORITY, 0, -1))
    priority = next(place for place in places if place not in taken)
    candidates = (f"k8s-{second}-rule-{priority}" for second in itertools.count(int(time.time())))
    name = next(name for name in candidates if all(name != rule["name"] for rule in rules))
    params = want | {"name": name, "priority": priority}
    return _kept(session.change("CreateRule", what, **ids, **params) | params)


def _delete(session: Session, ids: Json, port: int, rules: list[Json], rule: Json) -> None:
    what = f"rule {_describe(rule)} on port {port}"
    session.change("DeleteRule", what, **ids, ruleIdentifier=rule["id"])
    rules.remove(rule)


def renumbering(current: dict[str, int], wanted: dict[str, int]) -> list[dict[str, int]]:
    """Batches of moves that end at `wanted`. After each batch, no two rules share a place."""
    current, batches = dict(current), []
    while moves := {rule: place for rule, place in wanted.items() if current[rule] != place}:
        batch = moves if len(moves) <= _BATCH else _unblocked(current, moves)
        batches.append(batch)
        current |= batch
    return batches


def _unblocked(current: dict[str, int], moves: dict[str, int]) -> dict[str, int]:
    batch: dict[str, int] = {}
    while len(batch) < _BATCH:
        taken = set((current | batch).values())
        if (rule := next((r for r, place in moves.items() if place not in taken), None)) is None:
            break
        batch[rule] = moves[rule]
    if batch:
        return batch
    # Only cycles are left: move one rule aside to open one.
    return {next(iter(moves)): next(p for p in range(MAX_PRIORITY, 0, -1) if p not in taken)}
