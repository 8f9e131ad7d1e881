"""Deleting a CRD deletes its objects, and is no order to destroy what they stand for."""

import uuid
from pathlib import Path

import pytest
import yaml

from app.api import Controller, Key, KindNotServed, crd_from_models
from app.kube.client import CRD, Kube
from tests.support.fleet import first_install
from tests.support.inline import Inline
from tests.support.waiting import until


@pytest.fixture
def api(sandbox, kube):
    """The API version of a new kind, Disk."""
    group = f"g{uuid.uuid4().hex[:8]}.example.org"
    crd = crd_from_models(f"{group}/v1", "Disk", "disks", spec=None, status=None)
    sandbox.wait_served(kube.create(crd))
    return f"{group}/v1"


@pytest.fixture
def no_rights(sandbox, tmp_path):
    config = yaml.safe_load(Path(sandbox.env["KUBECONFIG"]).read_text())
    until(lambda: Kube(sandbox.env["KUBECONFIG"]).get("v1", "ServiceAccount", "default", "default"))
    config["users"][0]["user"] = {"token": sandbox.kubectl("create", "token", "default").strip()}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    return Kube(str(tmp_path / "config"))


def test_cleanup_runs_for_a_deleted_object_but_not_for_a_deleted_crd(sandbox, kube, api, no_rights):
    first_install(sandbox)
    group, cleaned, disks = api.partition("/")[0], [], Controller(api, "Disk")
    disks.reconcile(lambda disk, ctx: None)
    disks.cleanup(lambda disk, ctx: cleaned.append(disk.name))
    inline = Inline(sandbox, [disks])

    def run(name):
        assert inline.run(Key(group, "Disk", "default", name)).error is None

    for name in ("unwanted", "precious"):
        metadata = {"namespace": "default", "name": name}
        kube.create({"apiVersion": api, "kind": "Disk", "metadata": metadata})
        run(name)
    kube.delete(api, "Disk", "default", "unwanted")
    run("unwanted")
    assert not no_rights.is_uninstalled(api, "Disk")

    kube.delete(*CRD, "", f"disks.{group}")
    until(lambda: "deletionTimestamp" in kube.get(api, "Disk", "default", "precious")["metadata"])
    until(lambda: no_rights.is_uninstalled(api, "Disk"))  # Discovery lags by a moment.
    run("precious")
    assert cleaned == ["unwanted"]
    until(lambda: kube.get(*CRD, "", f"disks.{group}") is None)
    until(lambda: group not in str(kube.transport.send("GET", "/apis")))
    assert kube.is_uninstalled(api, "Disk")
    assert no_rights.is_uninstalled(api, "Disk")


def test_the_key_of_a_kind_that_has_gone_is_retried_soon_and_then_forgotten(sandbox):
    first_install(sandbox)
    disks, key = (
        Controller("gone.example.org/v1", "Disk"),
        Key("gone.example.org", "Disk", "a", "b"),
    )
    disks.reconcile(lambda disk, ctx: None)
    inline = Inline(sandbox, [disks])
    *retried, last = (inline.run(key) for _ in range(10))
    assert all("does not serve Disk" in outcome.error for outcome in retried)
    assert retried[0].after_seconds < 1
    assert 60 < sum(outcome.after_seconds for outcome in retried) < 300
    assert (last.error, last.after_seconds) == (None, None)


def test_a_key_that_has_long_failed_gets_every_retry_when_its_kind_is_denied(
    sandbox, kube, api, monkeypatch
):
    def deny(*_):
        raise KindNotServed("The cluster does not serve Disk.", 404)

    first_install(sandbox)
    disks, key = Controller(api, "Disk"), Key(api.partition("/")[0], "Disk", "default", "broken")
    disks.reconcile(lambda disk, ctx: 1 / 0)
    metadata = {"namespace": "default", "name": "broken"}
    kube.create({"apiVersion": api, "kind": "Disk", "metadata": metadata})
    inline = Inline(sandbox, [disks])
    assert all("ZeroDivisionError" in inline.run(key).error for _ in range(10))
    with monkeypatch.context() as patched:
        patched.setattr(inline.fleet.kube, "get", deny)
        forgotten = [inline.run(key).after_seconds is None for _ in range(10)]
    assert forgotten == [False] * 9 + [True]


def test_a_built_in_kind_is_never_uninstalled(kube, no_rights):
    for client in (kube, no_rights):
        assert not client.is_uninstalled("v1", "Service")
        assert not client.is_uninstalled("networking.k8s.io/v1", "Ingress")
