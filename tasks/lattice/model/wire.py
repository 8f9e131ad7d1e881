"""Spell matches and actions as Lattice's API does, and read them back."""

from tasks.lattice.model.actual import Action, Actual, Rule, forward, id_in
from tasks.lattice.model.desired import Json, Match


def match_json(match: Match) -> Json:
    path = {"match": {"exact" if match.exact else "prefix": match.path}, "caseSensitive": True}
    headers = [
        {"name": name, "match": {"exact": value}, "caseSensitive": match.case_sensitive_headers}
        for name, value in match.headers
    ]
    parts = {"pathMatch": path, "method": match.method, "headerMatches": headers}
    return {"httpMatch": {key: value for key, value in parts.items() if value}}


def action_json(action: Action, actual: Actual) -> Json:
    if isinstance(action, int):
        return {"fixedResponse": {"statusCode": action}}
    shares = [{"targetGroupIdentifier": actual.group_id(key), "weight": w} for key, w in action]
    return {"forward": {"targetGroups": shares}}


def parse_action(action: Json) -> Action:
    if "forward" not in action:
        return int(action.get("fixedResponse", {}).get("statusCode", 0))
    shares = action["forward"]["targetGroups"]
    return forward({id_in(s["targetGroupIdentifier"]): s.get("weight", 100) for s in shares})


def parse_rule(rule: Json) -> Rule:
    http = rule["match"].get("httpMatch", {})
    path, headers = http.get("pathMatch", {}), http.get("headerMatches", [])
    [(how, text)] = path.get("match", {"prefix": "/"}).items()
    cases = {bool(header.get("caseSensitive")) for header in headers}
    values = tuple((header["name"], next(iter(header["match"].values()))) for header in headers)
    match = Match(text, how == "exact", http.get("method") or None, values, True in cases)
    is_foreign = (
        not path.get("caseSensitive")
        or len(cases) > 1
        or any("exact" not in header["match"] for header in headers)
    )
    action = parse_action(rule["action"])
    return Rule(rule["priority"], match, action, rule["name"], rule["arn"], is_foreign)
