"""What the Fleet page works out before it draws."""

from app.api import Controller
from app.api.permissions import guess_plural
from app.core.keys import Kind
from app.dashboard.charts import charts
from app.dashboard.history import Sample
from app.dashboard.objects import all_rows, listing
from app.dashboard.permissions import flower_needs
from app.dashboard.shards import deal_badges, lanes
from app.fleet.placement import Placement


def test_an_outage_and_a_flush_are_gaps_in_a_chart_and_not_dips():
    runs = [0, 10, None, 30, 50, 4, 10]
    samples = [Sample(2 * n, None if r is None else 1500, r) for n, r in enumerate(runs)]
    depth, speed, rates = charts(samples)
    assert (depth.top, depth.lines[0].latest) == ("2,000", "1,500")
    assert list(map(len, depth.lines[0].stretches)) == [2, 4]
    assert (speed.top, speed.lines[0].latest) == ("10", "3")
    assert list(map(len, speed.lines[0].stretches)) == [1, 1, 1]
    assert rates.lines == []


def test_a_replica_keeps_its_letter_while_others_come_and_go():
    first = deal_badges(["a", "b", "c"], {})
    later = deal_badges(["b", "c", "d", "e"], first)
    assert [badge.letter for badge in later.values()] == ["B", "C", "A", "D"]
    assert len({b.letter for b in deal_badges(list(map(str, range(64))), {}).values()}) == 64


def test_an_unsharded_lane_has_its_whole_backlog_on_shard_0():
    kind = Kind("example.org", "Thing")
    status = {"replicas": [{"name": "w", "shards": {"thing": [1]}}]}
    waiting = [kind.key("", str(number)) for number in range(5)]
    [lane] = lanes(status, {kind: Placement("thing", "thing", sharded=False)}, waiting)
    assert [cell.description for cell in lane.cells if cell.used] == [
        "Shard 0: no owner, 5 waiting"
    ]


def test_an_object_that_fails_and_is_being_retried_has_one_row():
    key = Kind("example.org", "Thing").key("team", "a")
    status = {
        "approvals": [],
        "failing": [{"key": str(key), "failures": 2, "error": "No.", "retry_seconds": 0}],
        "stalled": [],
        "running": [{"key": str(key), "replica": "w", "seconds": 3, "overdue": False}],
    }
    [row] = all_rows(status, [key], [key])
    assert (row.state, row.note) == ("failing", "2 attempts, running on w for 3.0 s")


def test_the_pages_of_a_namespace_hold_each_of_its_objects_once():
    keys = [Kind("", "Thing").key(team, f"t-{n}") for team in ("a", "ab", "") for n in range(250)]
    rows = all_rows(dict.fromkeys(("approvals", "failing", "stalled", "running"), ()), [], keys)
    pages = [listing(rows, "", "a", page) for page in (1, 2, 3)]
    assert sorted(row.key for page in pages for row in page.rows) == sorted(keys[:250])
    assert listing(rows, "", "a", 9) == pages[2]
    assert {row.key.namespace for row in listing(rows, "t-1", "-", 1).rows} == {""}


def test_flower_gets_no_right_to_secrets_even_if_they_have_a_controller():
    found = [Controller("v1", kind)._definition for kind in ("Secret", "Service")]
    needs = flower_needs({definition.type: definition for definition in found}, guess_plural)
    assert [need.resource for need in needs] == ["services"]
