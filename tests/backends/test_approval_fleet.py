"""Approvals and logs as a user meets them: real workers, and the commands in other processes."""

import base64
import json
import re
import subprocess
import threading
from contextlib import closing, contextmanager

import redis

from app.sandbox.fleet import RECONFLEET
from app.sandbox.ports import Ports
from app.sandbox.process import Process
from tests.integration.terraform.project import DATABASE, annotated
from tests.support.waiting import until

SECRETIVE = """
variable "password" {}
resource "random_string" "token" {
  length  = 20
  special = false
  keepers = { password = var.password }
}
resource "terraform_data" "login" {
  input            = "${var.password} ${random_string.token.result}"
  triggers_replace = var.password
  provisioner "local-exec" { command = "echo using ${var.password}; sleep 2" }
}
output "token" {
  value     = random_string.token.result
  sensitive = true
}
"""


def reconfleet(fleet, *arguments):
    argv = [*RECONFLEET, *arguments]
    return subprocess.run(argv, env=fleet.env, capture_output=True, text=True, check=False).stdout


def applies(project):
    return [launch.command for launch in project.launches].count("apply")


def test_a_replacement_is_applied_once_with_the_replica_killed_between_each_step(
    project, start_fleet
):
    def plans():
        return [launch.command for launch in project.launches].count("show")

    def replace_replica():
        """The new one has other work directories. Wait until it has planned for itself."""
        before = plans()
        fleet.workers[-1].kill()
        fleet.add_worker()
        reconfleet(fleet, "requeue", *names)
        until(lambda: plans() > before and "resting" in reconfleet(fleet, "explain", *names))

    fleet, names = start_fleet(), ["workspace", "app", "-n", project.namespace]
    workspace = project.add_workspace(DATABASE, metadata=annotated(approval="destructive"))
    workspace.wait_ready()
    before = workspace.outputs
    fleet.workers[-1].kill()
    workspace.set_vars(engine="v2")
    fleet.add_worker()
    id_ = until(lambda: workspace.awaited)
    assert id_ in reconfleet(fleet, "status")
    replace_replica()
    assert '"v1" -> "v2"  # forces replacement' in reconfleet(fleet, "show", id_)
    replace_replica()
    assert (workspace.awaited, workspace.outputs, applies(project)) == (id_, before, 1)

    fleet.workers[-1].kill()
    assert "Approved: Apply Workspace" in reconfleet(fleet, "approve", id_)
    fleet.add_worker()
    workspace.wait_ready()
    after, launched = workspace.outputs, len(project.launches)
    fleet.workers[-1].kill()
    fleet.add_worker()
    reconfleet(fleet, "requeue", *names)
    until(lambda: "No changes." in reconfleet(fleet, "logs", *names))
    assert [launch.command for launch in project.launches[launched:]] == ["init", "plan"]
    assert (workspace.outputs, applies(project)) == (after, 2)
    assert after != before


@contextmanager
def monitoring(url):
    """Yield a list of all that Redis is sent, with Celery's messages and task events decoded."""
    sent = []

    def record(monitor):
        for entry in monitor.listen():
            sent.append(entry["command"])
            if entry["command"] == "ECHO end":
                return
            bodies = re.findall(r'"body": ?"([\w+/=]+)"', entry["command"])
            sent.extend(base64.b64decode(body).decode(errors="replace") for body in bodies)

    with redis.Redis.from_url(url, socket_timeout=None) as client, client.monitor() as monitor:
        recorder = threading.Thread(target=record, args=(monitor,), daemon=True)
        recorder.start()
        try:
            yield sent
        finally:
            client.echo("end")
            recorder.join()


def test_no_secret_reaches_a_shown_plan_a_log_redis_or_flower(project, start_fleet):
    passwords = ["first-hunter2", "second-hunter3"]
    secret = project.add_secret("db", password=passwords[0])
    fleet, names = start_fleet(), ["workspace", "app", "-n", project.namespace]
    argv, log = [*RECONFLEET, "logs", *names, "-f"], project.folder / "followed"
    with monitoring(fleet.env["REDIS_URL"]) as sent, closing(Ports()) as ports:
        fleet.add_flower(ports.reserve()).wait_ready()
        workspace = project.add_workspace(
            SECRETIVE,
            metadata=annotated(approval="always"),
            spec={"writeConnectionSecretToRef": {"name": "out"}},
            env=[{"name": "TF_VAR_password", "secretKeyRef": {"name": "db", "key": "password"}}],
            enableTerraformCLILogging=True,
        )
        shown, tokens = [], []
        with Process("logs", argv, fleet.env, log) as follower:
            for password in passwords:
                secret.patch({"stringData": {"password": password}})
                id_ = until(lambda: workspace.awaited)
                shown += [reconfleet(fleet, "show", id_), reconfleet(fleet, "plan")]
                reconfleet(fleet, "approve", id_)
                workspace.wait_ready()
                tokens.append(project.secret("out")["token"])
            workspace.edit(module=SECRETIVE + 'output "n" { value = tonumber(var.password) }')
            until(lambda: 'cannot convert "[redacted]"' in " ".join(follower.log_text().split()))
        shown += [reconfleet(fleet, command, *names) for command in ("logs", "explain")]
    places = {
        "shown": "".join(shown),
        "followed": follower.log_text(),
        "log": "".join(file.read_text() for file in (project.folder / "logs").glob("*.log")),
        "redis": "\n".join(sent),
        "history": json.dumps(
            project.kube.list("reconfleet.io/v1", "WorkspaceRun", project.namespace)
        ),
        "object": json.dumps([workspace.read(), workspace.events]),
    }
    for place in ("shown", "followed", "log", "history"):
        assert "using [redacted]" in places[place], place
    assert places["followed"].count("Apply complete!") == 2
    assert re.search(r"task-(succeeded|failed)", places["redis"])
    leaks = [(p, s) for p, text in places.items() for s in (*passwords, *tokens) if s in text]
    assert leaks == []
