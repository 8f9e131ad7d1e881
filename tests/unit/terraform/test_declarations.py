import pytest

from app.api import Object
from app.api.loading import load_controllers
from app.core.errors import FleetError
from app.core.keys import Kind
from app.watcher.index import Index
from tasks.terraform import schema
from tasks.terraform.model.kinds import FINALIZER, NAMESPACED_API
from tasks.terraform.settings import TerraformSettings

WORKSPACES, CONFIGS, USAGES = (
    Kind.of(NAMESPACED_API, kind)
    for kind in ("Workspace", "ClusterProviderConfig", "ProviderConfigUsage")
)
APP = WORKSPACES.key("team", "app")


def test_the_crds_are_current():
    assert {file.name: file.read_text() for file in schema.FOLDER.iterdir()} == schema.files()


def test_durations_are_read_as_upstreams_flags_are(monkeypatch):
    monkeypatch.setenv("WORKSPACE_POLL", "1h30m")
    monkeypatch.setenv("WORKSPACE_POLL_JITTER", "0")
    settings = TerraformSettings.load()
    assert (settings.workspace_poll, settings.workspace_poll_jitter) == (5400, 0)


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("WORKSPACE_POLL", "600", "a duration of at least 1s"),
        ("WORKSPACE_TIMEOUT", "0s", "a duration of at least 1s"),
        ("WORKSPACE_POLL_JITTER", "-1m", "a duration such as"),
        ("WORKSPACE_MAX_CONCURRENT_RECONCILES", "2.5", "a whole number"),
        ("WORKSPACE_STATE_NAMESPACE", "Team_A", "a namespace's name"),
        ("WORKSPACE_ALLOW_LOCAL_STATE", "maybe", "true or false"),
    ],
)
def test_a_bad_setting_is_named_with_what_is_allowed(monkeypatch, name, value, allowed):
    monkeypatch.setenv(name, value)
    with pytest.raises(FleetError, match=f"{name}='{value}' is not allowed. Set it to {allowed}"):
        TerraformSettings.load()


def workspace(**metadata):
    metadata = {"namespace": "team", "name": "app", "uid": "1", "generation": 1, **metadata}
    spec = {"forProvider": {"source": "Inline", "module": ""}}
    return Object(apiVersion=NAMESPACED_API, kind="Workspace", metadata=metadata, spec=spec)


@pytest.fixture
def index():
    made = Index(load_controllers("terraform"))
    config = Object(apiVersion=NAMESPACED_API, kind=CONFIGS.name)
    config["metadata"] = {"name": "default", "uid": "2"}
    made.update(CONFIGS, ("", "default"), config)
    made.update(WORKSPACES, ("team", "app"), workspace())
    return made


def test_only_a_persons_annotations_earn_a_run(index):
    ours = {"crossplane.io/external-name": "app", "reconfleet.io/applied-by": "worker"}
    written = workspace(annotations=ours, finalizers=[FINALIZER])
    assert index.update(WORKSPACES, ("team", "app"), written) == set()
    edited = workspace(annotations=ours | {"reconfleet.io/poll-interval": "1h"})
    assert index.update(WORKSPACES, ("team", "app"), edited) == {APP}


def test_a_new_usage_runs_its_config_and_none_of_its_workspaces(index):
    usage = Object(metadata={"namespace": "other", "name": "3", "resourceVersion": "1"})
    usage["apiVersion"] = NAMESPACED_API
    usage["providerConfigRef"] = {"kind": CONFIGS.name, "name": "default"}
    assert index.update(USAGES, ("other", "3"), usage) == {CONFIGS.key("", "default")}
