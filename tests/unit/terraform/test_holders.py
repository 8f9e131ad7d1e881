from datetime import UTC, datetime, timedelta

import pytest

from tasks.terraform.decide.locks import Liveness, describe, judge
from tasks.terraform.model.diagnostics import CommandFailed, Finished, StateLock, parse_lock
from tasks.terraform.model.keys import workspace_key
from tasks.terraform.model.records import CommandRecord, PodRef, read_commands

START = datetime(2030, 1, 1, 12, 0, 0, 500_000, UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


RUN = CommandRecord(
    id="1",
    command="apply",
    replica="worker-0",
    who="app@worker-0",
    token="theirs",
    pod=PodRef(namespace="fleet", name="worker-0", uid="first"),
    started=START,
    renewed=START,
)


def lock(seconds, who=RUN.who):
    return StateLock("lock-id", who, "OperationTypeApply", at(seconds))


def exited(began, finished, reason="OOMKilled"):
    stamps = [f"{at(n):%Y-%m-%dT%H:%M:%SZ}" for n in (began, finished)]
    return {"terminated": {"startedAt": stamps[0], "finishedAt": stamps[1], "reason": reason}}


def pod(uid="first", name="worker", sidecar=False, **status):
    statuses = [{"name": name, **status}] + [{"name": "proxy"}] * sidecar
    return {"metadata": {"uid": uid}, "status": {"containerStatuses": statuses}}


@pytest.mark.parametrize(
    ("its_pod", "liveness"),
    [
        (pod(state=exited(-60, 5)), Liveness.DEAD),
        (pod(state={"running": {}}, lastState=exited(-60, 5), sidecar=True), Liveness.DEAD),
        (pod(state={"running": {}}, lastState=exited(20, 30)), Liveness.DEAD),
        (None, Liveness.UNKNOWN),
        (pod(uid="successor", state=exited(-60, 5)), Liveness.UNKNOWN),
        (pod(state={"running": {}}), Liveness.UNKNOWN),
        (pod(state=exited(-60, -3)), Liveness.UNKNOWN),
        (pod(state=exited(-60, 5, "ContainerStatusUnknown")), Liveness.UNKNOWN),
        (pod(name="logs", state=exited(-60, 5), sidecar=True), Liveness.UNKNOWN),
    ],
)
def test_only_the_end_of_its_own_container_proves_a_remote_run_dead(its_pod, liveness):
    assert judge(RUN, "ours", None, its_pod, at(86_400)).liveness is liveness


def test_a_run_that_still_renews_its_record_is_alive():
    assert judge(RUN.at(at(3600)), "ours", None, None, at(3630)).liveness is Liveness.ALIVE


def test_holding_the_runs_own_file_lock_proves_it_dead():
    assert judge(RUN, "theirs", None, None, at(1)).liveness is Liveness.DEAD


@pytest.mark.parametrize(
    ("held", "taken"),
    [(lock(1), True), (lock(-1), False), (lock(3), False), (lock(1, "ann@laptop"), False)],
)
def test_a_lock_is_a_runs_only_if_it_dates_from_the_runs_life(held, taken):
    assert judge(RUN, "theirs", at(2), None, at(10)).took(held) is taken


def test_a_lock_that_stays_is_described_by_holder_id_and_age():
    text = describe(
        lock(1), [judge(RUN, "ours", None, None, at(301))], at(301), workspace_key("a", "b")
    )
    for fact in (
        "app@worker-0",
        "ID lock-id",
        "age 5m",
        "Pod UID first",
        "reconfleet unlock workspace b -n a",
    ):
        assert fact in text


def test_the_lock_in_an_error_is_read_to_the_microsecond():
    text = (
        "Lock Info:\n  ID:        lock-id\n  Path:      \n  Operation: OperationTypeApply\n"
        "  Who:       app@worker-0\n  Created:   2030-01-01 13:00:01.500000123 +0100 CET\n"
    )
    assert parse_lock(text) == lock(1)


def test_a_run_survives_its_annotation():
    assert read_commands({RUN.key: RUN.annotation(), "other": "{"}) == [RUN]


@pytest.mark.parametrize("command", ["init", "plan"])
def test_a_run_that_needs_no_claim_does_not_answer_for_an_applys_lock(command):
    verdict = judge(RUN.model_copy(update={"command": command}), RUN.token, at(5), None, at(9))
    assert verdict.took(StateLock("lock-id", RUN.who, "init", at(1)))
    assert not verdict.took(lock(1))


@pytest.mark.parametrize(
    ("printed", "blocked"),
    [
        (b"Error: Error acquiring the state lock", True),
        (b"Error loading state: the state is already locked by another tofu client", True),
        (b"Error: the state is already locked by another terraform client", True),
        (b"Error: Error loading state error\n  with data.terraform_remote_state.vpc", False),
    ],
)
def test_only_a_command_that_never_reached_its_own_state_did_nothing(printed, blocked):
    assert CommandFailed("apply", Finished(1, b"", printed)).blocked is blocked
