"""What Argo CD, Flux and Prometheus make of a Workspace."""

import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from tests.integration.terraform.project import DATABASE, annotated
from tests.support.fleet import scrape
from tests.support.waiting import until

GVK = "tf.m.upbound.io/v1beta1, Kind=Workspace"
HEALTHY, FAILED = ("Healthy", "Current"), ("Degraded", "Failed")
WAITING = ("Progressing", "InProgress")
FILE = 'resource "local_file" "note" {\nfilename = "note"\ncontent = "ours"\n}'


def argo_cd(found):
    """Its check for Upbound's kinds, in the version that stops at the first match."""
    verdicts = {("Synced", "False"): "Degraded", ("Ready", "True"): "Healthy"}
    if "status" not in found:
        return "Healthy"
    pairs = ((c["type"], c["status"]) for c in found["status"].get("conditions", []))
    return next(filter(None, map(verdicts.get, pairs)), "Progressing")


def kstatus(found):
    status, generation = found.get("status", {}), found["metadata"]["generation"]
    if status.get("observedGeneration", generation) != generation:
        return "InProgress"
    verdicts = {("Reconciling", "True"): "InProgress", ("Stalled", "True"): "Failed"}
    pairs = ((c["type"], c["status"]) for c in status.get("conditions", []))
    return next(filter(None, map(verdicts.get, pairs)), "Current")


def test_argo_cd_and_flux_see_what_is_ready_failing_waiting_and_paused(project, replica):
    workspace = project.add_workspace(DATABASE, metadata=annotated(depends_on="absent"))

    def after_a_run(**annotations):
        workspace.patch({"metadata": {"annotations": annotations}})
        replica.attempt(workspace)
        found = workspace.read()
        return argo_cd(found), kstatus(found)

    pause, resume = ({"crossplane.io/paused": value} for value in ("true", None))
    assert (argo_cd(workspace.read()), kstatus(workspace.read())) == WAITING
    assert after_a_run() == WAITING
    assert after_a_run(**{"reconfleet.io/depends-on": None}) == HEALTHY
    assert after_a_run(**pause) == HEALTHY
    assert after_a_run(**resume, **{"reconfleet.io/poll-interval": "never"}) == FAILED
    assert workspace.condition("UpToDate")["status"] == "Unknown"
    assert after_a_run(**pause) == WAITING
    assert after_a_run(**resume, **{"reconfleet.io/poll-interval": None}) == HEALTHY
    assert workspace.condition("UpToDate")["status"] == "True"
    workspace.set_vars(engine="v2")
    assert after_a_run(**{"reconfleet.io/approval": "always"}) == WAITING
    waiting = workspace.read()
    assert (after_a_run(), workspace.read()) == (WAITING, waiting)
    assert after_a_run(**{"reconfleet.io/approve": workspace.awaited}) == HEALTHY


def test_drift_is_named_whether_it_is_reverted_or_left_alone(project, replica):
    workspace = project.add_workspace(FILE)
    replica.converge(workspace)
    note = project.work_directory(workspace) / "note"
    note.write_text("theirs")
    replica.converge(workspace)
    assert note.read_text() == "ours"
    assert workspace.events["DriftReverted"] == "Undid outside changes to local_file.note."
    assert workspace.condition("UpToDate")["reason"] == "DriftReverted"
    labels = {"object_namespace": project.namespace}
    assert REGISTRY.get_sample_value("reconfleet_workspace_drift_reverted_total", labels) == 1

    workspace.patch({"spec": {"managementPolicies": ["Observe"]}})
    note.write_text("theirs")
    replica.converge(workspace)
    assert "local_file.note will be created" in workspace.events["DriftDetected"]


@pytest.mark.slow
def test_the_fleet_exports_each_teams_trouble_and_the_providers_metrics(project, start_fleet):
    fleet = start_fleet()
    ready = project.add_workspace(DATABASE, "ready")
    drifted = project.add_workspace(DATABASE, "drifted")
    project.add_workspace("not terraform", "failing")
    project.add_workspace(DATABASE, "waiting", metadata=annotated(depends_on="absent"))
    drifted.wait_ready()
    edit = {"managementPolicies": ["Observe"], "forProvider": {"varmap": {"engine": "v2"}}}
    drifted.patch({"spec": edit})

    def exported(process, **labels):
        families = text_string_to_metric_families(scrape(process))
        samples = (s for family in families for s in family.samples)
        return {s.name: s.value for s in samples if labels.items() <= s.labels.items()}

    trouble = ("failing_keys", "stalled_keys", "workspaces_drifted", "workspaces_waiting")
    wanted = {f"reconfleet_{name}": 1 for name in trouble}
    until(lambda: exported(fleet.watchers[0], object_namespace=project.namespace) == wanted)
    counts = {"exists": 4, "ready": 2, "synced": 2}
    wanted = {f"crossplane_managed_resource_{name}": n for name, n in counts.items()}
    assert exported(fleet.watchers[0], gvk=GVK) == wanted
    ready.delete()
    counts = {"first_time_to_reconcile": 4, "first_time_to_readiness": 2, "deletion": 1}
    wanted = {f"crossplane_managed_resource_{n}_seconds_count": c for n, c in counts.items()}
    until(lambda: wanted.items() <= exported(fleet.workers[0], gvk=GVK).items())
    until(lambda: exported(fleet.watchers[0], gvk=GVK)["crossplane_managed_resource_exists"] == 3)
