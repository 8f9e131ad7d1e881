from tests.chaos.vitals import grows


def test_a_pool_may_grow_to_its_bound_and_no_further():
    filling = [*range(10, 30), *[30] * 10]
    assert not grows(filling, allowed=20)
    assert grows(filling, allowed=19)
