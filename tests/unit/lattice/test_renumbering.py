from hypothesis import given, settings
from hypothesis import strategies as st

from tasks.lattice.decide.rule_steps import renumbering

PLACES = st.permutations(range(1, 31))


@settings(derandomize=True, deadline=None, database=None)
@given(PLACES, PLACES, st.integers(0, 30))
def test_batches_reach_the_wanted_order_without_two_rules_in_one_place(before, after, count):
    current = {f"rule-{i}": before[i] for i in range(count)}
    wanted = {f"rule-{i}": after[i] for i in range(count)}
    for batch in renumbering(current, wanted):
        current |= batch
        assert 1 <= len(batch) <= 10
        assert len(set(current.values())) == count
    assert current == wanted
