"""Workspaces under a real watcher and real Celery workers."""

from app.sandbox.fleet import replica_name
from tests.support.waiting import until


def test_a_workspace_is_applied_once_and_destroyed(project, start_fleet):
    fleet = start_fleet()
    workspace = project.add_workspace()
    workspace.wait_ready()
    assert workspace.outputs == {"greeting": "Hello, world"}
    assert workspace.annotations["reconfleet.io/applied-by"] == replica_name(fleet.workers[0])
    until(lambda: project.config.status.get("users") == 1)
    workspace.delete()
    until(lambda: workspace.read() is None)
    until(lambda: project.config.status["users"] == 0)
    assert project.launched() == ["init", "apply", "destroy", "workspace delete"]
