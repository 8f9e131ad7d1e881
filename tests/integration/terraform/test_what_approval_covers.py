"""An approval covers all that will run, including what a plan's JSON leaves out."""

import pytest

from app.sandbox import binaries
from tests.integration.terraform.project import annotated, command
from tests.integration.terraform.servers import Repository

ROLE = """
resource "terraform_data" "a" {}
resource "terraform_data" "b" { input = "%s-${terraform_data.a.id}" }
"""
MANIFEST = "metadata:\n  name: app\n"


def test_an_edit_inside_a_template_asks_again(project, replica):
    workspace = project.add_workspace(ROLE % "reader", metadata=annotated(approval="always"))
    replica.converge(workspace)
    workspace.annotate("reconfleet.io/approve", approved := workspace.awaited)
    workspace.edit(module=ROLE % "admin")
    replica.converge(workspace)
    assert workspace.awaited not in (None, approved)
    assert "apply" not in project.launched()


@pytest.mark.slow
def test_whatever_else_decides_the_apply_asks_again_and_the_approval_itself_does_not(
    project, new_replica
):
    nested, root = (Repository(project.folder / name) for name in ("nested", "root"))
    nested.commit({"main.tf": ROLE % "reader"})
    call = f'module "m" {{ source = "git::file://{nested.folder}" }}'
    root.commit({"main.tf": call, "script.sh": "true", "app.yaml": MANIFEST})
    workspace = project.add_workspace(
        f"git::file://{root.folder}", source="Remote", metadata=annotated(approval="always")
    )
    replica, asked = new_replica(), []
    for edit in (
        lambda: None,
        lambda: nested.commit({"main.tf": ROLE % "admin"}),
        lambda: root.commit({"script.sh": "false"}),
        lambda: project.config.patch({"spec": {"configuration": "locals { a = 1 }"}}),
        lambda: workspace.edit(env=[{"name": "AWS_PROFILE", "value": "production"}]),
    ):
        edit()
        replica.run(workspace.key, verify=True)
        asked.append(workspace.awaited)
    assert len(set(asked) - {None}) == len(asked)
    approval = f"  annotations:\n    reconfleet.io/approve: {asked[-1]}\n"
    root.commit({"app.yaml": MANIFEST + approval})
    workspace.annotate("reconfleet.io/approve", asked[-1])
    new_replica("another").converge(workspace)
    assert workspace.ready


def test_forgetting_a_resource_counts_as_destructive(project, replica):
    workspace = project.add_workspace('resource "terraform_data" "a" {}')
    replica.converge(workspace)
    workspace.annotate("reconfleet.io/approval", "destructive")
    workspace.edit(module="removed {\nfrom = terraform_data.a\nlifecycle { destroy = false }\n}")
    replica.converge(workspace)
    assert project.resources() == {"a": "ok"}
    assert "forget terraform_data.a" in command("show", workspace.awaited).stdout


def test_an_action_is_shown_and_counts_as_destructive(project, new_replica):
    module = """
        action "local_command" "restart" {
          config { command = "true" }
        }
        resource "terraform_data" "a" {
          lifecycle {
            action_trigger {
              events  = [after_create]
              actions = [action.local_command.restart]
            }
          }
        }
    """
    workspace = project.add_workspace(module, metadata=annotated(approval="destructive"))
    new_replica(TERRAFORM_BINARY=str(binaries.tool("terraform"))).converge(workspace)
    assert "1 to invoke" in workspace.condition("Synced")["message"]
    shown = command("show", workspace.awaited).stdout
    assert "invoke action.local_command.restart (AfterCreate of terraform_data.a)" in shown
    assert 'command: "true"' in shown
