"""Write the files here that follow from others. Run `python k8s/render.py`.

The chart's version follows from the package's, and chart/rules.yaml from what the controllers watch
and say that they need. install.yaml follows from the chart.
"""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import yaml

from app.api import Permission
from app.api.loading import installed_names, load_controllers
from app.api.permissions import LEASES, as_rules, guess_plural, watcher_needs, worker_needs
from app.dashboard.permissions import flower_needs
from app.kube.approvals import APPROVALS, WORKER_VERBS
from app.kube.lease import WATCHER_LEASE
from app.sandbox import definitions
from app.sandbox.binaries import tool
from tasks.lattice.permissions import WEBHOOK_RULES

CHART = Path(__file__).parent / "chart"
METADATA, RULES = CHART / "Chart.yaml", CHART / "rules.yaml"
INSTALL, GUARD = CHART.with_name("install.yaml"), CHART.with_name("install-guard.yaml")
CRDS = CHART / "crds.yaml"
VERSION = tomllib.loads((CHART.parents[1] / "pyproject.toml").read_text())["project"]["version"]
LATTICE_SETTINGS = {"REGION": "us-west-2", "CLUSTER_NAME": "any", "CLUSTER_VPC_ID": "vpc-01234567"}
"""The Lattice controller cannot be loaded without these. Its rules do not depend on them."""

_FOLLOW = ("get", "list", "watch")
_DEFAULTS = re.compile(r' *- name: "(CONTROLLERS|\w+_MAX_CONCURRENT_RECONCILES)"\n.*\n')
"""In a container's `env`, these would win over the ConfigMap's."""
_INSTALL_HEADER = """\
# Written by k8s/render.py from the chart. It holds no password, no CRD and no Namespace, so that
# `kubectl delete -f` loses no object and no Terraform state.
# Make these first (docs/howto/install-without-helm.md):
#   the namespace reconfleet
#   the Secret reconfleet, with redis-password, redis-url and flower-basic-auth
#   the ConfigMap reconfleet, with REGION, CLUSTER_NAME, CLUSTER_VPC_ID and any other setting
# Apply chart/crds.yaml too, for approvals by teams and for the history of Workspaces.
"""


def metadata_text() -> str:
    return re.sub(r"(?m)^(version|appVersion): .*", rf"\1: {VERSION}", METADATA.read_text())


def rules_text() -> str:
    plugins = {name: load_controllers(name) for name in installed_names()}
    watcher = {
        name: as_rules(watcher_needs(found, guess_plural)) for name, found in plugins.items()
    }
    worker = {name: as_rules(worker_needs(found, guess_plural)) for name, found in plugins.items()}
    watcher["ownNamespace"] = as_rules(
        [
            Permission(*LEASES, ["create"]),  # A create request has no name for RBAC to match.
            Permission(*LEASES, ["get", "update"], WATCHER_LEASE),
            Permission("", "configmaps", ["list", "watch"]),
        ]
    )
    crds = Permission("apiextensions.k8s.io", "customresourcedefinitions", ["get"])
    events = Permission("", "events", ["create", "get", "patch"])
    worker["always"] = as_rules([events, crds, Permission(*APPROVALS, WORKER_VERBS)])
    watcher["always"] = as_rules([Permission(*APPROVALS, ["list", "watch"])])
    worker["ownNamespace"] = as_rules(
        [
            Permission("", "pods", _FOLLOW),
            Permission("apps", "replicasets", _FOLLOW),
            Permission("", "configmaps", WORKER_VERBS),
            Permission(*LEASES, ["get"], WATCHER_LEASE),
        ]
    )
    flower = {name: as_rules(flower_needs(found, guess_plural)) for name, found in plugins.items()}
    # Explaining a Workspace reads its state's lock, the Workspace that holds it, and a run's pod.
    workspaces = [
        (kind.group, "workspaces") for kind in plugins["terraform"] if kind.name == "Workspace"
    ]
    flower["terraform"] += as_rules(Permission(*each, ["list"]) for each in [LEASES, *workspaces])
    flower["terraform"] += as_rules([Permission("reconfleet.io", "workspaceruns", ["get"])])
    flower["always"] = as_rules([Permission(*APPROVALS, ["get", "list"])])
    flower["ownNamespace"] = as_rules(
        [
            Permission("", "pods", ["get"]),
            Permission("", "configmaps", ["get", "list"]),
            Permission(*LEASES, ["get"], WATCHER_LEASE),
        ]
    )
    webhook = {"lattice": as_rules(Permission(*rule) for rule in WEBHOOK_RULES)}
    parts = {"watcher": watcher, "worker": worker, "webhook": webhook, "flower": flower}
    body = yaml.safe_dump(parts, default_flow_style=None, width=96)
    return f"# Written by k8s/render.py. All but ownNamespace hold in every namespace.\n{body}"


def crds_text() -> str:
    """The CRDs of our own API group. Those of the controllers that we replace are the user's."""
    ours = [crd for crd in definitions.gather([]) if crd["spec"]["group"] == APPROVALS[0]]
    return "# Written by k8s/render.py.\n" + yaml.safe_dump_all(ours, sort_keys=False)


def install_text() -> str:
    """The chart with its defaults. The guard comes last, so that kubectl deletes it last."""
    argv = [str(tool("helm")), "template", "reconfleet", str(CHART), "--namespace=reconfleet"]
    argv += ["--set=existingSecret=reconfleet,envFrom[0].configMapRef.name=reconfleet"]
    documents = re.split(r"(?m)^(?=---$)", subprocess.check_output(argv, text=True))
    chart = "".join(text for text in documents if "kind: CustomResourceDefinition" not in text)
    return _INSTALL_HEADER + _DEFAULTS.sub("", chart) + GUARD.read_text()


if __name__ == "__main__":
    os.environ.update(LATTICE_SETTINGS)
    METADATA.write_text(metadata_text())
    RULES.write_text(rules_text())
    CRDS.write_text(crds_text())
    INSTALL.write_text(install_text())
