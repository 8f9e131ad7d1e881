"""Order the steps that turn a listener's rules into others. A rule is known by its match.

After each step, a request goes where the old rules or the new ones send it. Only a change of more
rules than one batch holds breaks that.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tasks.lattice.decide.matches import describe
from tasks.lattice.decide.rules import MAX_PRIORITY
from tasks.lattice.model.actual import Listener, Rule, Tags, weights
from tasks.lattice.model.desired import Port
from tasks.lattice.model.steps import (
    CLAIM,
    CreateRule,
    DeleteRule,
    Step,
    UpdateListener,
    UpdateRule,
    UpdateRules,
)

_BATCH = 10


def rule_steps(old: Listener, new: Listener, tags: Tags, quota: int, now: int) -> Iterator[Step]:
    """`quota` is how many rules a listener may have. New rules are named after the time, `now`."""
    port, rules = old.port, {rule.name: rule for rule in old.rules}
    if old.default != new.default:
        what, needs = f"default action of {old}", needed_by([new.table[-1]])
        yield UpdateListener(what=what, port=port, default=new.default, needs=needs)
    by_match = {r.match.key: r for r in reversed(old.table[:-1]) if not r.is_foreign}
    pairs = [(want, rules.get(want.name) or by_match.get(want.match.key)) for want in new.rules]
    stale = [rule for rule in old.table[:-1] if all(rule is not found for _, found in pairs)]
    goals, in_place = {}, True
    for want, found in pairs:
        if found is None and stale and len(rules) >= quota:
            # Deleting a rule to make room would leave a gap, so the batch rewrites it instead.
            found, in_place = stale.pop(), False
        elif found is None:
            taken = {rule.priority for rule in rules.values()}
            fits = in_place and want.priority not in taken
            priority = want.priority if fits else next(_priorities_after(taken))
            names = (f"k8s-{second}-rule-{priority}" for second in itertools.count(now))
            found = replace(want, priority=priority, name=next(n for n in names if n not in rules))
            rules[found.name] = found
            what, needs = _label(found, port), needed_by([found])
            yield CreateRule(what=what, port=port, rule=found, tags=tags, needs=needs)
        in_place = in_place and found.priority == want.priority
        goals[found.name] = replace(want, name=found.name, arn=found.arn)
    order = ", ".join(describe(rule.match) for rule in goals.values())
    if not in_place:
        behind = _priorities_after({rule.priority for rule in goals.values()})
        goals |= {rule.name: replace(rule, priority=next(behind)) for rule in stale}
    for batch in _batches(rules, goals):
        needs = needed_by(batch)
        if in_place and len(batch) == 1:
            yield UpdateRule(what=_label(batch[0], port), port=port, rules=batch, needs=needs)
        else:
            what = f"rules on port {port.number}, to be tried in this order: {order}"
            yield UpdateRules(what=what, port=port, rules=batch, needs=needs)
    # They go from the back, so that none uncovers another.
    for rule in reversed(stale):
        yield DeleteRule(what=_label(rule, port), port=port, name=rule.name)


def needed_by(rules: Sequence[Rule]) -> frozenset[str]:
    return frozenset({CLAIM}).union(*(weights(rule.action) for rule in rules))


def _label(rule: Rule, port: Port) -> str:
    case = " (case-sensitive)" if rule.match.headers and rule.match.case_sensitive_headers else ""
    return f"rule {describe(rule.match)}{case} on port {port.number}"


def _batches(rules: Mapping[str, Rule], goals: Mapping[str, Rule]) -> Iterator[tuple[Rule, ...]]:
    """Change as much as possible in one call.

    Otherwise a rule would move up with its old action, or a group that passes from one rule to
    another would be in neither for a moment, and be probed afresh.
    """
    outdated = [
        name
        for name, goal in goals.items()
        if (goal.match.key, goal.action, goal.is_foreign)
        != (rules[name].match.key, rules[name].action, rules[name].is_foreign)
    ]
    current = {name: rule.priority for name, rule in rules.items()}
    moves = renumbering(current, {name: goal.priority for name, goal in goals.items()})
    while moves or outdated:
        current |= (moved := moves.pop(0) if moves else {})
        names = list(dict.fromkeys([*moved, *outdated]))[:_BATCH]
        outdated = [name for name in outdated if name not in names]
        yield tuple(replace(goals[name], priority=current[name]) for name in names)


def _priorities_after(taken: set[int]) -> Iterator[int]:
    """The free priorities after the last one taken, and then whichever others are free."""
    last = max(taken, default=0)
    yield from range(last + 1, MAX_PRIORITY + 1)
    yield from (priority for priority in range(last, 0, -1) if priority not in taken)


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
