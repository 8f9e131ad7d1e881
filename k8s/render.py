"""Write the files here that follow from others. Run `python k8s/render.py`.

chart/rules.yaml follows from what the controllers watch and say that they need, and install.yaml
from the chart.
"""

import os
import re
import subprocess
from pathlib import Path

import yaml

from app.api import Permission
from app.api.loading import installed_names, load_controllers
from app.api.permissions import LEASES, as_rules, guess_plural, watcher_needs, worker_needs
from app.dashboard.permissions import flower_needs
from app.kube.approvals import WORKER_VERBS
from app.sandbox.binaries import tool
from app.watcher.election import LEASE_NAME
from tasks.lattice.permissions import WEBHOOK_RULES

CHART = Path(__file__).parent / "chart"
RULES, INSTALL = CHART / "rules.yaml", CHART.with_name("install.yaml")
LATTICE_SETTINGS = {"REGION": "us-west-2", "CLUSTER_NAME": "any", "CLUSTER_VPC_ID": "vpc-01234567"}
"""The Lattice controller cannot be loaded without these. Its rules do not depend on them."""

_FOLLOW = ("get", "list", "watch")
_DEFAULTS = re.compile(r' *- name: "(CONTROLLERS|\w+_MAX_CONCURRENT_RECONCILES)"\n.*\n')
"""In a container's `env`, these would win over the ConfigMap's."""
_INSTALL_HEADER = """\
# Written by k8s/render.py from the chart. It holds no password, no CRD and no Namespace, so that
# `kubectl delete -f` loses no object and no saved Terraform state. An apply in progress would lose
# its own, so scale the workers to 0 and let them end before that.
# Make these first (docs/howto/install-without-helm.md):
#   the namespace reconfleet
#   the Secret reconfleet, with redis-password, redis-url and flower-basic-auth
#   the ConfigMap reconfleet, with REGION, CLUSTER_NAME, CLUSTER_VPC_ID and any other setting
"""


def rules_text() -> str:
    plugins = {name: load_controllers(name) for name in installed_names()}
    watcher = {
        name: as_rules(watcher_needs(found, guess_plural)) for name, found in plugins.items()
    }
    worker = {name: as_rules(worker_needs(found, guess_plural)) for name, found in plugins.items()}
    watcher["ownNamespace"] = as_rules(
        [
            Permission(*LEASES, ["create"]),  # A create request has no name for RBAC to match.
            Permission(*LEASES, ["get", "update"], LEASE_NAME),
            Permission("", "configmaps", ["list"]),
        ]
    )
    worker["always"] = as_rules([Permission("", "events", ["create", "get", "patch"])])
    worker["ownNamespace"] = as_rules(
        [
            Permission("", "pods", _FOLLOW),
            Permission("apps", "replicasets", _FOLLOW),
            Permission("", "configmaps", WORKER_VERBS),
            Permission(*LEASES, ["get"], LEASE_NAME),
        ]
    )
    flower = {name: as_rules(flower_needs(found, guess_plural)) for name, found in plugins.items()}
    # Explaining a Workspace reads its state's lock, the Workspace that holds it, and a run's pod.
    workspaces = [(kind.group, "workspaces") for kind in plugins["terraform"]]
    flower["terraform"] += as_rules(Permission(*each, ["list"]) for each in [LEASES, *workspaces])
    flower["ownNamespace"] = as_rules(
        [
            Permission("", "pods", ["get"]),
            Permission("", "configmaps", ["get", "list"]),
            Permission(*LEASES, ["get"], LEASE_NAME),
        ]
    )
    webhook = {"lattice": as_rules(Permission(*rule) for rule in WEBHOOK_RULES)}
    parts = {"watcher": watcher, "worker": worker, "webhook": webhook, "flower": flower}
    body = yaml.safe_dump(parts, default_flow_style=None, width=96)
    return f"# Written by k8s/render.py. All but ownNamespace hold in every namespace.\n{body}"


def install_text() -> str:
    argv = [str(tool("helm")), "template", "reconfleet", str(CHART), "--namespace=reconfleet"]
    argv += ["--set=existingSecret=reconfleet,envFrom[0].configMapRef.name=reconfleet"]
    return _INSTALL_HEADER + _DEFAULTS.sub("", subprocess.check_output(argv, text=True))


if __name__ == "__main__":
    os.environ.update(LATTICE_SETTINGS)
    RULES.write_text(rules_text())
    INSTALL.write_text(install_text())
