"""The how-tos, in the order of one fleet's life. They share the fleet that the install leaves."""

import shlex
import subprocess

import pytest
import yaml

from app.sandbox.binaries import tool
from tests.integration.terraform.servers import Files, Repository, serving
from tests.manual.cluster import new_cluster
from tests.manual.reader import Reader, Terminal, make_checkout
from tests.support.load import TERRAFORM_API
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)

DATABASE = """
variable "engine" {}
resource "terraform_data" "db" { triggers_replace = var.engine }
output "id" { value = terraform_data.db.id }
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with new_cluster(folder / "cluster", make_checkout(folder / "checkout")) as cluster:
        cluster.kubectl("delete", "crds", "--all")
        with cluster.terminal() as terminal, Reader("howto/install.md", terminal):
            pass
        declare_database(cluster, "mysql")
        until(lambda: database_id(cluster))
        yield cluster


@pytest.fixture
def terminal(fleet):
    with fleet.terminal() as opened:
        yield opened


def declare_database(cluster, engine):
    spec = {"forProvider": {"source": "Inline", "module": DATABASE, "varmap": {"engine": engine}}}
    metadata = {"namespace": "default", "name": "db"}
    head = {"apiVersion": TERRAFORM_API, "kind": "Workspace", "metadata": metadata}
    cluster.kube.apply(head | {"spec": spec})


def database_id(cluster):
    found = cluster.kube.get(TERRAFORM_API, "Workspace", "default", "db")
    return found.get("status", {}).get("atProvider", {}).get("outputs", {}).get("id")


def worker_image(cluster):
    found = cluster.kube.get("apps/v1", "Deployment", "reconfleet", "reconfleet-worker")
    return found["spec"]["template"]["spec"]["containers"][0]["image"]


def test_the_install_ends_with_a_route_that_serves_the_vpc(fleet):
    until(fleet.serves)
    until(lambda: fleet.aws.state()["vpcAssociations"])


def test_traffic_shifts_to_green_and_outlives_a_rename(fleet, terminal):
    def shares():
        groups = fleet.aws.resolve("shop-default")["targetGroups"]
        return {group["name"].split("-")[2]: group["weight"] for group in groups}

    with Reader("howto/shift-traffic.md", terminal) as page:
        page.stop_before("create deployment green")
        fleet.aws.configure(healthy_seconds=10)
        page.stop_before("weight: 100")
        fleet.aws.configure(healthy_seconds=0)
        assert shares() == {"blue": 90, "green": 10}
    assert shares() == {"green": 1}
    terminal.run("kubectl delete httproute/store deployment/green service/green")
    until(lambda: len(fleet.aws.state()["targetGroups"]) == 1, 120)


def test_a_plan_is_applied_only_once_it_is_approved(fleet, terminal):
    before = database_id(fleet)
    with Reader("howto/approve.md", terminal) as page:
        page.stop_before("reconfleet explain")
        declare_database(fleet, "postgres")
        page.stop_before("reconfleet show")
        page.copy_approval_id()
        page.stop_before("reconfleet approve")
        assert database_id(fleet) == before
    assert database_id(fleet) not in (before, None)


def test_a_new_team_runs_confined_as_its_service_account(fleet, terminal):
    terminal.run("ROLE_ARN=arn:aws:iam::123456789012:role/shop-deployer")
    with Reader("howto/add-a-team.md", terminal):
        pass
    assert fleet.kube.list(TERRAFORM_API, "Workspace", "shop") == []


def test_outputs_reach_another_workspace_and_team(fleet, terminal):
    with Reader("howto/pass-outputs.md", terminal):
        pass
    fleet.kubectl("delete", "workspaces.tf.m.upbound.io", "--all", "--namespace=platform")


def test_a_resource_keeps_its_id_through_an_import_and_a_move(fleet, terminal):
    with Reader("howto/import-move-remove.md", terminal):
        pass
    fleet.kubectl("delete", "workspaces.tf.m.upbound.io", "legacy", "--namespace=default")


def test_a_pull_request_is_planned_and_its_merge_applied_by_the_jobs(fleet, terminal, tmp_path):
    def run_step(job, account):
        """Run the workflow's named step as GitHub would, with that account's token."""
        [step] = [
            s for s in yaml.safe_load(workflow.read_text())["jobs"][job]["steps"] if "name" in s
        ]
        token = fleet.kube.request_token("default", account, 600)
        env = {"CONFIG": fleet.sandbox.credentials.kubeconfig(fleet.kube.host, token)}
        env |= {"COMMIT": commit, "KUBECONFIG": "kubeconfig"}
        argv = ["env", *map("=".join, env.items()), "bash", "-ec", step["run"]]
        terminal.run(shlex.join(argv))

    repository, workflow = (
        Repository(tmp_path / "infra"),
        fleet.checkout / ".github/workflows/terraform.yml",
    )
    repository.commit({"vpc.tf": 'resource "terraform_data" "vpc" {}'})
    repository.git("checkout", "-b", "add-subnet")
    commit = repository.commit({"subnet.tf": 'resource "terraform_data" "subnet" {}'})
    repository.git("checkout", "main")
    with serving(Files.of(tmp_path)) as server:
        spec = {
            "forProvider": {"source": "Remote", "module": f"git::{server.url}/infra/.git?ref=main"}
        }
        metadata = {"namespace": "default", "name": "network"}
        head = {"apiVersion": TERRAFORM_API, "kind": "Workspace", "metadata": metadata}
        fleet.kube.apply(head | {"spec": spec})
        fleet.kubectl(
            "wait", "workspaces.tf.m.upbound.io/network", "--for=condition=Ready", "--timeout=2m"
        )
        with Reader("howto/pull-requests.md", terminal) as page:
            page.stop_before("reconfleet history")
            subprocess.run([tool("actionlint"), workflow], check=True)
            run_step("plan", "ci-plan")
            assert "create terraform_data.subnet" in (fleet.checkout / "plan.md").read_text()
            repository.git("merge", "add-subnet")
            repository.git("update-server-info")
            run_step("apply", "ci-merge")
        fleet.kubectl("delete", "workspaces.tf.m.upbound.io/network")


def test_troubleshooting_finds_a_healthy_fleet_healthy(terminal):
    with Reader("howto/troubleshoot.md", terminal) as page:
        page.stop_before("doctor")
        assert "Problem" not in page.output


def test_scaling_deals_the_shards_out_again(fleet, terminal):
    with Reader("howto/scale.md", terminal):
        pass
    # The later rollouts are quicker with few pods.
    terminal.run(
        "helm upgrade reconfleet k8s/chart -n reconfleet --reuse-values --wait"
        " --set worker.replicas=1,watcher.replicas=1,flower.enabled=false"
    )
    assert fleet.serves()


def test_an_upgrade_and_its_rollback_write_nothing_to_aws(fleet, terminal):
    before, last_call = worker_image(fleet), fleet.aws.log()[-1]["seq"]
    with Reader("howto/upgrade.md", terminal) as page:
        page.stop_before("helm rollback")
        assert worker_image(fleet) != before
    assert worker_image(fleet) == before
    assert [call for call in fleet.aws.log(last_call) if call["write"]] == []


def test_a_controller_runs_in_the_sandbox_and_then_in_the_cluster(fleet, terminal):
    with Terminal(fleet.checkout) as local, Reader("howto/write-a-controller.md", local) as page:
        page.stop_before("reconfleet rbac")
        page.terminal = terminal
    assert fleet.kube.get("v1", "ConfigMap", "default", "copy")["data"] == {"colour": "green"}


def test_a_restored_cluster_keeps_its_services_and_its_state(fleet, terminal, tmp_path):
    services, database = fleet.aws.state()["services"], database_id(fleet)
    with (
        new_cluster(tmp_path / "new", fleet.checkout, in_account_of=fleet) as new,
        new.terminal() as new_terminal,
    ):
        with Reader("howto/restore.md", terminal) as page:
            page.stop_before("create namespace")
            with Reader("howto/uninstall.md", terminal):
                pass
            assert "reconfleet" not in fleet.kubectl("get", "clusterroles,clusterrolebindings")
            new.kubectl("create", "deployment", "takes-the-first-address", "--image=any")
            new.start_web_server()
            page.terminal = new_terminal
        until(new.serves)
        assert until(lambda: database_id(new)) == database
        assert [s["arn"] for s in new.aws.state()["services"]] == [s["arn"] for s in services]
