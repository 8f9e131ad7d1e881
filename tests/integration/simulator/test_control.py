import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError, ReadTimeoutError

from app.sandbox.simulator.config import Config, Fault, Quotas
from app.sandbox.simulator.control import RUN_HEADER
from app.sandbox.simulator.faults import TokenBucket


def service_names(simulator):
    return [service["name"] for service in simulator.state()["services"]]


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"latency": 5}, "latency is not a known key. Use one of: latency_ms"),
        ({"quotas": {"rules": 5}}, "quotas.rules is not a known key.*rules_per_listener"),
        ({"drain_seconds": -1}, "drain_seconds cannot be -1"),
        ({"faults": [{"operation": "CreateServise"}]}, "cannot strike 'CreateServise'"),
        ({"faults": [{"operation": "GetService", "effect": "unsuccessful"}]}, "RegisterTargets"),
    ],
)
def test_bad_configuration_is_explained_and_changes_nothing(simulator, changes, saying):
    before = simulator.configure()
    with pytest.raises(ValueError, match=saying):
        simulator.configure(page_size=1, **changes)
    assert simulator.configure() == before


def test_configuration_keeps_what_a_change_leaves_out(simulator):
    simulator.configure(page_size=3, quotas={"services": 1})
    config = simulator.configure(quotas={"target_groups": 2})
    assert (config["page_size"], config["quotas"]["services"]) == (3, 1)


def test_the_manual_names_every_key():
    manual = (Path(__file__).parents[3] / "docs/reference/simulator.md").read_text()
    keys = {key for section in (Config, Quotas, Fault) for key in section.model_fields}
    assert keys <= set(re.findall(r"`(\w+)`", manual))


def test_each_api_is_throttled_on_its_own(lattice, tagging, make, refused, simulator):
    simulator.configure(calls_per_second=0.001)
    lattice.list_services()
    with refused("Throttling"):
        make.service()
    tagging.get_resources()
    with refused("Throttled"):
        tagging.get_resources()
    simulator.configure(tagging_calls_per_second=0)
    tagging.get_resources()
    assert service_names(simulator) == []
    assert simulator.calls() == {
        "ListServices": {"calls": 1, "throttled": 0},
        "CreateService": {"calls": 1, "throttled": 1},
        "GetResources": {"calls": 3, "throttled": 1},
    }


def test_a_bucket_refills_at_its_rate_up_to_one_second():
    bucket = TokenBucket(10, now=0)
    admitted = [sum(bucket.admits(now) for _ in range(50)) for now in (0, 0.5, 100)]
    assert admitted == [10, 5, 10]


def test_latency_delays_a_reply(lattice, simulator):
    simulator.configure(latency_ms=100)
    started = time.monotonic()
    lattice.list_services()
    assert time.monotonic() - started >= 0.1


def test_a_delayed_reply_holds_up_no_other(client, make, simulator, eventually):
    impatient = client("vpc-lattice", read_timeout=3)
    simulator.configure(faults=[{"operation": "CreateService", "effect": "hang"}])
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(impatient.create_service, name="cart")
        eventually(lambda: service_names(simulator) == ["cart"])
        make.group()
        with pytest.raises(ReadTimeoutError):
            hung.result()


def test_a_dropped_connection_hides_a_write_that_landed(make, simulator):
    simulator.configure(faults=[{"effect": "drop", "count": 1}])
    with pytest.raises(ConnectionClosedError):
        make.service(clientToken="retried")
    assert service_names(simulator) == ["cart"]
    make.service(clientToken="retried")
    assert [(c["status"], c["fault"]) for c in simulator.log()] == [(201, "drop"), (201, None)]


def test_an_error_strikes_its_operation_and_resource_so_many_times(make, refused, simulator):
    fault = {"operation": "CreateService", "resource": "cart", "count": 2, "message": "Boom"}
    simulator.configure(faults=[fault])
    make.group("cart")
    make.service("shop")
    for _ in range(2):
        simulator.configure(page_size=5)
        with refused("InternalServer", "Boom"):
            make.service("cart")
    make.service("cart")
    assert service_names(simulator) == ["shop", "cart"]


def test_a_seed_repeats_its_faults(lattice, simulator):
    def statuses(seed):
        simulator.reset()
        fault = {"error": "ThrottlingException", "probability": 0.5, "seed": seed}
        simulator.configure(faults=[fault])
        for _ in range(16):
            with suppress(ClientError):
                lattice.list_services()
        return [call["status"] for call in simulator.log()]

    first = statuses(1)
    assert set(first) == {200, 429}
    assert first == statuses(1) != statuses(2)


def test_a_batch_can_be_made_to_fail_inside_a_200(lattice, make, simulator):
    simulator.configure(faults=[{"effect": "unsuccessful"}])
    group = make.group()
    reply = lattice.register_targets(**group, targets=[{"id": "10.0.0.1"}])
    assert [target["id"] for target in reply["unsuccessful"]] == ["10.0.0.1"]
    assert lattice.list_targets(**group)["items"] == []


def test_a_creation_can_be_made_to_fail(lattice, make, simulator):
    simulator.configure(faults=[{"effect": "create_failed", "count": 1, "message": "No room"}])
    service = make.service()
    failed = lattice.get_service(**service)
    assert (failed["status"], failed["failureMessage"]) == ("CREATE_FAILED", "No room")
    lattice.delete_service(**service)
    assert lattice.get_service(**make.service())["status"] == "ACTIVE"


def test_the_log_says_who_touched_what_and_when(client, make, refused, simulator):
    def name_the_run(request, **_):
        request.headers[RUN_HEADER] = "run-7"

    labelled = client("vpc-lattice", user_agent_extra="labelled")
    labelled.meta.events.register("before-sign", name_the_run)
    service_id = make.service()["serviceIdentifier"].rpartition("/")[2]
    started = time.time()
    labelled.delete_service(serviceIdentifier=service_id)
    with refused("ResourceNotFound"):
        labelled.get_service(serviceIdentifier=service_id)
    created, deleted, missed = simulator.log()
    assert (created["resources"], created["run"]) == ([service_id], None)
    assert created["time"] <= started <= deleted.pop("time") <= missed["time"]
    assert deleted == {
        "seq": 2,
        "api": "lattice",
        "operation": "DeleteService",
        "write": True,
        "resources": [service_id],
        "service": "cart",
        "status": 200,
        "error": None,
        "fault": None,
        "run": "run-7",
    }
    assert (missed["write"], missed["status"]) == (False, 404)
    assert simulator.log(since=2) == [missed]
    assert simulator.log(since=99) == []


def test_a_reset_forgets_everything(make, simulator):
    defaults = simulator.configure()
    make.service()
    simulator.configure(calls_per_second=1, faults=[{}])
    simulator.reset()
    assert (service_names(simulator), simulator.calls(), simulator.log()) == ([], {}, [])
    assert simulator.configure() == defaults
