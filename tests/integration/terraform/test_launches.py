"""An edit costs an init only if it changes what init does, and a plan only if one is needed."""

import pytest

from tests.integration.terraform.project import GREETING
from tests.integration.terraform.servers import Repository


@pytest.mark.parametrize("declared", [False, True])
def test_an_edit_takes_one_launch_and_a_new_provider_an_init(project, replica, declared):
    module = GREETING + project.backend() * declared
    workspace = project.add_workspace(module)
    replica.converge(workspace)
    project.launched()
    more = 'resource "terraform_data" "more" {}\n'
    workspace.edit(module=module + more, env=[{"name": "TF_VAR_name", "value": "you"}])
    for expected in (["apply"], ["plan"]):
        replica.converge(workspace)
        assert project.launched() == expected
    assert (workspace.ready, workspace.outputs) == (True, {"greeting": "Hello, you"})

    workspace.edit(module=module + more + 'resource "null_resource" "a" {}')
    replica.converge(workspace)
    assert project.launched() == ["init", "apply"]


def test_a_commit_needs_an_init_only_if_a_module_that_is_called_needs_one(project, replica):
    repository = Repository(project.folder / "repository")
    repository.commit({"main.tf": 'module "a" { source = "./a" }', "a/main.tf": GREETING})
    workspace = project.add_workspace(f"git::file://{repository.folder}", source="Remote")
    replica.converge(workspace)
    project.launched()
    for kind, launches in (("terraform_data", []), ("null_resource", ["init"])):
        repository.commit({f"a/{kind}.tf": f'resource "{kind}" "more" {{}}'})
        replica.converge(workspace)
        assert project.launched() == [*launches, "plan", "apply"]
