"""Write the files here that follow from others. Run `python k8s/render.py`.

chart/rules.yaml follows from what the controllers watch and say that they need, and install.yaml
from the chart.
"""

import importlib
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import yaml

from app.api.loading import BUILT_IN, load_controllers
from app.kube.approvals import WORKER_VERBS
from app.sandbox.binaries import tool
from app.watcher.election import LEASE_NAME
from app.watcher.index import Index
from tasks.lattice.breaker import LEDGER
from tasks.lattice.policies.permissions import WEBHOOK_RULES

CHART = Path(__file__).parent / "chart"
RULES, INSTALL = CHART / "rules.yaml", CHART.with_name("install.yaml")
LATTICE_SETTINGS = {"REGION": "us-west-2", "CLUSTER_NAME": "any", "CLUSTER_VPC_ID": "vpc-01234567"}
"""The Lattice controller cannot be loaded without these. Its rules do not depend on them."""

Need = tuple[str, str, Iterable[str]]
"""An API group, a resource and verbs."""
Rule = dict[str, list[str]]

_LEASES = ("coordination.k8s.io", "leases")
_FOLLOW = ("get", "list", "watch")
_DEFAULTS = re.compile(r' *- name: "(CONTROLLERS|\w+_MAX_CONCURRENT_RECONCILES)"\n.*\n')
"""In a container's `env`, these would win over the ConfigMap's."""
_INSTALL_HEADER = """\
# Written by k8s/render.py from the chart. It holds no password, no CRD and no Namespace, so that
# `kubectl delete -f` loses no object and no saved Terraform state. An apply in progress would lose
# its own, so scale the workers to 0 and let them end before that.
# Make these first (docs/deploying.md):
#   the namespace reconfleet
#   the Secret reconfleet, with redis-password, redis-url and flower-basic-auth
#   the ConfigMap reconfleet, with REGION, CLUSTER_NAME, CLUSTER_VPC_ID and any other setting
"""


def rules_text() -> str:
    watcher = {name: _watcher_rules(name) for name in BUILT_IN}
    # A create request has no name for RBAC to match.
    watcher["ownNamespace"] = _rules([(*_LEASES, ["create"]), ("", "configmaps", ["list"])])
    watcher["ownNamespace"] += _named([LEASE_NAME], (*_LEASES, ["get", "update"]))
    worker = {
        name: _rules(importlib.import_module(f"{package}.permissions").RULES)
        for name, package in BUILT_IN.items()
    }
    worker["always"] = _rules([("", "events", ["create", "get", "patch"])])
    worker["ownNamespace"] = _rules([("", "pods", _FOLLOW), ("apps", "replicasets", _FOLLOW)])
    worker["ownNamespace"] += _rules([("", "configmaps", WORKER_VERBS)])
    worker["ownNamespace"] += _named([LEDGER], ("", "configmaps", ["update"]))
    worker["ownNamespace"] += _named([LEASE_NAME], (*_LEASES, ["get"]))  # For `explain`.
    parts = {"watcher": watcher, "worker": worker, "webhook": {"lattice": _rules(WEBHOOK_RULES)}}
    body = yaml.safe_dump(parts, default_flow_style=None, width=96)
    return f"# Written by k8s/render.py. All but ownNamespace hold in every namespace.\n{body}"


def install_text() -> str:
    argv = [str(tool("helm")), "template", "reconfleet", str(CHART), "--namespace=reconfleet"]
    argv += ["--set=existingSecret=reconfleet,envFrom[0].configMapRef.name=reconfleet"]
    return _INSTALL_HEADER + _DEFAULTS.sub("", subprocess.check_output(argv, text=True))


def _watcher_rules(controller: str) -> list[Rule]:
    definitions = load_controllers(controller)
    kinds = Index(definitions).watched
    rules = _rules((kind.group, _plural(kind.name), ["list", "watch"]) for kind in kinds)
    replaced = {definition.replaces for definition in definitions.values()} - {""}
    return rules + _named(replaced, (*_LEASES, ["get", "list", "update"]))


def _rules(needs: Iterable[Need]) -> list[Rule]:
    """One rule for all the resources of a group that need the same verbs."""
    verbs: dict[tuple[str, str], set[str]] = defaultdict(set)
    for group, resource, some in needs:
        verbs[group, resource].update(some)
    resources: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource), all_verbs in sorted(verbs.items()):
        resources[group, tuple(sorted(all_verbs))].append(resource)
    return [
        {"apiGroups": [group], "resources": names, "verbs": list(shared)}
        for (group, shared), names in resources.items()
    ]


def _named(names: Iterable[str], need: Need) -> list[Rule]:
    return [rule | {"resourceNames": [name]} for name in sorted(names) for rule in _rules([need])]


def _plural(kind: str) -> str:
    word = kind.lower()
    if word.endswith("y") and word[-2] not in "aeiou":
        return f"{word[:-1]}ies"
    return f"{word}es" if word.endswith("s") else f"{word}s"


if __name__ == "__main__":
    os.environ.update(LATTICE_SETTINGS)
    RULES.write_text(rules_text())
    INSTALL.write_text(install_text())
