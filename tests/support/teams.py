"""People with a token for one namespace, under the chart's roles and admission policy."""

import os
import subprocess
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple
from unittest import mock

from typer.testing import CliRunner

from app.cli import cli
from app.core.errors import FleetError
from app.kube.approvals import ApprovalStore
from app.kube.client import Kube
from app.sandbox.fleet import RECONFLEET
from tests.support.chart import render
from tests.support.waiting import until

RBAC = "rbac.authorization.k8s.io"
ROLES = ("viewer", "editor", "planner", "approver")

_chart = cache(render)


@contextmanager
def admission_policy(kube):
    parts = [found for (kind, _), found in _chart().items() if kind.startswith("ValidatingAdm")]
    is_in_force = ApprovalStore(kube, "default").is_vouched_for
    for part in parts:
        kube.apply(part)
    until(is_in_force)
    try:
        yield
    finally:
        for part in parts:
            kube.delete(part["apiVersion"], part["kind"], "", part["metadata"]["name"])
        until(lambda: not is_in_force())


class Done(NamedTuple):
    code: int
    text: str


class Person:
    """Has some of the chart's roles in one namespace, and a machine with no Redis."""

    def __init__(self, sandbox, namespace, name, *roles):
        admin = Kube(sandbox.env["KUBECONFIG"])
        metadata = {"namespace": namespace, "name": name}
        admin.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        for role in roles:
            admin.apply(granted := _chart()["ClusterRole", f"{role}.fleet"])
            reference = {"kind": "ClusterRole", "name": granted["metadata"]["name"]}
            binding = {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding"}
            binding |= {"metadata": metadata | {"name": f"{name}-{role}"}}
            binding |= {"roleRef": reference, "subjects": [metadata | {"kind": "ServiceAccount"}]}
            admin.create(binding)
        token = admin.request_token(namespace, name, 3600)
        config = sandbox.directory / f"{namespace}.{name}.kubeconfig"
        config.write_text(sandbox.credentials.kubeconfig(admin.host, token, namespace))
        self.name, self.kube = f"system:serviceaccount:{namespace}:{name}", Kube(str(config))
        no_redis = f"redis://127.0.0.1:{sandbox.free_port()}/0"
        self.env = {"KUBECONFIG": str(config), "REDIS_URL": no_redis, "COLUMNS": "200"}

    def start(self, *arguments):
        """Start `reconfleet` in another process."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*RECONFLEET, *arguments], env=self.env, **pipes)

    def run(self, *arguments, **env):
        """Run `reconfleet` in this process."""
        with mock.patch.dict(os.environ, self.env | env):
            try:
                done = CliRunner().invoke(cli, arguments, catch_exceptions=False)
            except FleetError as error:
                return Done(1, str(error))
        return Done(done.exit_code, done.output)
