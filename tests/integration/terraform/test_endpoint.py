"""The state's endpoint and its store, as a CLI of either make drives them."""

import base64
import gzip
import json
import random

import pytest
import requests

from app.api import KubeError, Runtime
from tasks.terraform.act.state.backend import supplied_secret
from tasks.terraform.act.state.endpoint import serve_state
from tasks.terraform.act.state.store import StateStore
from tasks.terraform.cluster import Cluster
from tasks.terraform.model import limits
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.kinds import LOCK_INFO


@pytest.fixture
def store(project, replica):
    """Makes a store of one state, as each run does."""
    runtime = Runtime(replica.fleet)
    place = supplied_secret("team/app", project.namespace, "app")
    return lambda: StateStore(Cluster(runtime.kube, runtime), place)


def document(serial, noise=0):
    padding = random.Random(serial).randbytes(noise).hex()
    resource = {"mode": "managed", "type": "a", "name": "b", "instances": [{"private": padding}]}
    state = {"version": 4, "lineage": "one", "serial": serial, "resources": [resource]}
    return json.dumps(state).encode()


def encoded(content):
    return {"tfstate": base64.b64encode(content).decode()}


def mebibytes(content):
    packed = gzip.compress(content)
    return [packed[at : at + limits.MIB] for at in range(0, len(packed), limits.MIB)]


def send(url, method, resource, name, body=None):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, f"{url}/api/v1/namespaces/any/{resource}/{name}", json=body)


def put(url, place, content):
    """Write a state as Terraform does, a part at a time. Return the last answer."""
    for index, part in enumerate(mebibytes(content)):
        name = place.name + f"-part-{index}" * bool(index)
        answer = send(url, "PUT", "secrets", name, {"type": "chosen", "data": encoded(part)})
    return answer


def lock(url, place, holder):
    send(url, "GET", "leases", place.lock.name)
    metadata = {"annotations": {LOCK_INFO: json.dumps({"Operation": "OperationTypeApply"})}}
    lease = {"metadata": metadata, "spec": {"holderIdentity": holder}}
    assert send(url, "PUT", "leases", place.lock.name, lease).ok


def test_a_password_opens_one_state_for_one_run(project, store):
    project.add_secret("other", key="theirs")
    place = store().place
    with serve_state(store(), "worker") as (url, password):
        assert (
            send(url.replace(password, "0" * 32), "GET", "secrets", place.name).status_code == 403
        )
        for method in ("GET", "PUT", "DELETE"):
            assert send(url, method, "secrets", "other").status_code == 403
        assert send(url, "PUT", "secrets", place.name, {"data": encoded(b"no")}).status_code == 400
        assert put(url, place, document(1)).ok
    assert send(url, "GET", "secrets", place.name).status_code == 403
    assert project.state_secret()["type"] == "Opaque"
    with serve_state(store(), None) as (url, _):
        assert "a preview may not" in put(url, place, document(2)).text
    assert store().document == document(1)


def test_a_run_whose_lock_was_forced_cannot_overwrite_its_successor(store):
    place = store().place
    store().save(document(1), "first")
    with serve_state(store(), "slow") as (slow, _), serve_state(store(), "next") as (next_, _):
        lock(slow, place, "slow")
        lock(next_, place, "next")
        assert "has lost the state's lock" in put(slow, place, document(2)).text
        assert put(next_, place, document(3)).ok
        lock(next_, place, None)
        assert "someone else has written" in put(slow, place, document(2)).text
    assert store().document == document(3)
    assert [version.serial for version in store().versions()] == [1, 3]


def test_ten_versions_are_kept_and_a_run_adds_only_one(project, store):
    for serial in range(11):
        store().save(document(serial), "worker")
    one_run = store()
    for serial in (11, 12, 13):
        one_run.save(document(serial), "worker")
    assert [version.serial for version in store().versions()] == [*range(2, 11), 13]
    assert len(project.names("v1", "Secret")) == 11


def test_a_split_save_that_fails_keeps_the_old_state_and_piles_up_nothing(
    project, store, monkeypatch
):
    def create(cluster, key, metadata, **fields):
        if key.name.endswith("-0"):
            raise KubeError("etcd is full", 500)
        return real(cluster, key, metadata, **fields)

    store().save(document(1), "worker")
    real, counts = Cluster.create, []
    monkeypatch.setattr(Cluster, "create", create)
    for _ in range(2):
        with pytest.raises(KubeError):
            store().save(document(2, noise=limits.MIB), "worker")
        counts.append(len(project.names("v1", "Secret")))
    assert (store().document, counts) == (document(1), [3, 3])


def test_a_state_that_terraform_split_opens_and_becomes_the_first_version(project, store):
    place, old, new = store().place, document(1, noise=limits.MIB), document(2, noise=limits.MIB)
    for index, part in enumerate(mebibytes(old)):
        name = place.name + f"-part-{index}" * bool(index)
        project.add("v1", "Secret", name, metadata={"labels": place.labels}, data=encoded(part))
    with serve_state(store(), "worker") as (url, _):
        assert put(url, place, new).ok
    assert (store().read_version(1), store().document) == (old, new)
    assert project.state_secret()["metadata"]["name"] == place.name

    project.remove("v1", "Secret", f"reconfleet-version-{place.suffix}-2-1")
    with pytest.raises(Halted, match="-2-1 is missing or damaged"):
        _ = store().document
    store().save(old, "restored")
    assert store().document == old


@pytest.mark.slow
def test_the_limit_is_64_mib(store):
    place, spare = store().place, 64 * limits.MIB - len(document(1))
    with serve_state(store(), "worker") as (url, _):
        assert put(url, place, document(1) + b" " * spare).ok
        assert "over the limit of 64 MiB" in put(url, place, document(2) + b" " * (spare + 1)).text
    assert len(store().document) == 64 * limits.MIB
