"""A resync reaches every key, evenly, and within its share of an API's budget."""

from app.api import Controller, Object
from app.core.keys import Kind
from app.watcher.index import Index
from app.watcher.resync import Rounds, periods

APP, NOTE, PLAIN = (Kind("example.org", name) for name in ("App", "Note", "Plain"))


def test_kinds_that_call_one_api_stretch_their_period_together():
    costs = {APP: ("cloud", lambda app: app.spec["rules"]), NOTE: ("cloud", 10), PLAIN: None}
    definitions = {
        kind: Controller("example.org/v1", kind.name, resync=60, resync_calls=cost)._definition
        for kind, cost in costs.items()
    }
    index = Index(definitions)

    def periods_after(kind, name, **spec):
        found = Object(metadata={"name": name}, spec=spec) if spec else None
        index.update(kind, ("", name), found)
        return list(periods(definitions, index.resync_calls, lambda api: 10).values())

    assert periods_after(NOTE, "a", rules=0) == [60, 60, 60]
    assert periods_after(APP, "a", rules=90) == [100, 100, 60]
    assert periods_after(APP, "a", rules=190) == [200, 200, 60]
    assert periods_after(APP, "malformed", other=1) == [201, 201, 60]
    assert periods_after(APP, "a") == [60, 60, 60]


def test_a_round_gives_each_key_one_turn():
    keys = [APP.key("", str(number)) for number in range(10)]
    rounds = Rounds(lambda: keys)
    turns = [list(rounds.advance(0.5)) for _ in range(20)]
    assert [len(turn) for turn in turns] == [0, 1] * 10
    assert sorted(key for turn in turns for key in turn) == keys
