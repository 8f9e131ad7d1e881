from collections import Counter
from itertools import combinations, pairwise

import pytest

from tasks.terraform.decide.continuity import check_continuity
from tasks.terraform.decide.policy import Permissions, permissions
from tasks.terraform.decide.schedule import seconds_until_poll
from tasks.terraform.model.durations import format_duration, parse_duration
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import History, StateRecord
from tasks.terraform.model.state import TerraformState

ACTIONS = {"O": "Observe", "C": "Create", "U": "Update", "D": "Delete", "L": "LateInitialize"}


@pytest.mark.parametrize(
    ("text", "seconds"), [("10m", 600), ("1h30m", 5400), ("1.5s", 1.5), ("250ms", 0.25), ("0", 0)]
)
def test_go_durations_are_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "m", "-1m", "1d", "1m ", "1e3s", "9" * 400 + "h"])
def test_other_text_is_not_a_duration(text):
    with pytest.raises(ValueError, match="such as 90s"):
        parse_duration(text)


def test_a_formatted_duration_reads_back():
    assert [parse_duration(format_duration(n)) for n in (0, 59, 60, 3661)] == [0, 59, 60, 3661]


def test_only_crossplanes_policy_combinations_are_accepted():
    accepted = set()
    for size in range(1, 6):
        for letters in combinations(ACTIONS, size):
            try:
                permissions([ACTIONS[letter] for letter in letters], "Delete")
            except WorkspaceError:
                continue
            accepted.add("".join(letters))
    creating = {"OC", "OCU", "OCD", "OCL", "OCUD", "OCUL", "OCDL", "OCUDL"}
    assert accepted == {"O", "OD", "OU", "OL", "OUL"} | creating


@pytest.mark.parametrize(
    ("management", "deletion", "expected"),
    [
        (["*"], "Delete", Permissions(True, True, True)),
        (["*"], "Orphan", Permissions(True, True, False)),
        (["Observe", "Delete"], "Orphan", Permissions(False, False, True)),
        (["Observe", "Create"], "Delete", Permissions(True, False, False)),
    ],
)
def test_a_named_delete_outranks_the_deletion_policy(management, deletion, expected):
    assert permissions(management, deletion) == expected


def test_workspaces_made_together_poll_over_the_whole_interval():
    waits = [seconds_until_poll(f"uid-{n}", 1e9, 3600, 300) for n in range(400)]
    per_tenth = Counter(int(wait % 3600 // 360) for wait in waits)
    assert len(per_tenth) == 10
    assert max(per_tenth.values()) < 60


def test_a_workspace_polls_once_per_interval_whatever_its_jitter():
    times = [1e9]
    for _ in range(200):
        ended = times[-1] + 2
        times.append(ended + seconds_until_poll("uid", ended, 600, 60))
    gaps = [later - earlier for earlier, later in pairwise(times[1:])]
    assert 480 <= min(gaps) < max(gaps) <= 720
    assert sum(gaps) / len(gaps) == pytest.approx(600, abs=1)


OURS = StateRecord(address="a", lineage="ours")
FULL, EMPTY = TerraformState("ours", 3, [{}]), TerraformState("ours", 4)
FOREIGN, MISSING = TerraformState("theirs", 1, [{}]), TerraformState("new", 1)


@pytest.mark.parametrize(
    ("history", "found", "deleting", "halt"),
    [
        (History(), MISSING, False, None),
        (History(), FOREIGN, False, None),
        (History(OURS), FULL, False, None),
        (History(OURS), MISSING, False, "missing or empty"),
        (History(OURS), TerraformState(), True, "is missing. "),
        (History(OURS), FOREIGN, False, "now holds theirs"),
        (History(OURS), FOREIGN, True, "now holds theirs"),
        (History(OURS, interrupted=True), MISSING, False, "missing or empty"),
        (History(OURS), EMPTY, False, "emptied"),
        (History(OURS), EMPTY, True, None),
        (History(OURS, interrupted=True), EMPTY, False, None),
        (History(OURS, forget="ours"), FOREIGN, False, None),
        (History(OURS, forget="older"), FOREIGN, False, "forget-state=ours"),
        (History(StateRecord(address="a"), applied=True), MISSING, False, None),
        (History(applied=True), FULL, False, None),
        (History(applied=True), MISSING, False, "forget-state=unrecorded"),
        (History(applied=True, forget="unrecorded"), MISSING, False, None),
    ],
)
def test_a_pass_goes_on_only_with_the_state_that_it_had(history, found, deleting, halt):
    if halt is None:
        assert check_continuity(history, found, deleting=deleting) is None
    else:
        with pytest.raises(WorkspaceError, match=halt):
            check_continuity(history, found, deleting=deleting)
