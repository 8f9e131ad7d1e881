"""The plug-in that `CONTROLLERS=terraform` names.

Every command imports this module, so it loads the rest of the package only when that is needed.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from app.api import Controller, Key, Object, Plugin, Predecessor, Runtime
from tasks.terraform import commands
from tasks.terraform.model import kinds
from tasks.terraform.permissions import PERMISSIONS
from tasks.terraform.settings import TerraformSettings


def _provider(name: str) -> Predecessor:
    """A provider holds its Lease only with --leader-election, so its pod is looked for too."""
    namespaces = ["crossplane-system", "upbound-system"]
    return Predecessor(f"crossplane-leader-election-{name}", namespaces, image=name)


def _controllers() -> list[Controller]:
    from tasks.terraform.controllers import controllers

    return controllers()


plugin = Plugin(
    "terraform",
    _controllers,
    settings=TerraformSettings,
    permissions=PERMISSIONS,
    crds=Path(__file__).with_name("crds"),
    replaces={
        api.partition("/")[0]: _provider(
            "provider-opentofu" if api in kinds.TOFU_APIS else "provider-terraform"
        )
        for api in kinds.CONFIG_KINDS
    },
)
plugin.command(commands.unlock)
plugin.command(commands.state)


@plugin.on_start
def _start(runtime: Runtime) -> None:
    from tasks.terraform.controllers import start

    start(runtime)


@plugin.doctor
def _checks(runtime: Runtime) -> Iterable[tuple[str, str | None]]:
    from tasks.terraform.doctor import checks

    return checks(runtime)


@plugin.explain
def _obstacles(runtime: Runtime, found: Object) -> Iterable[str]:
    from tasks.terraform.explain import obstacles

    return obstacles(runtime, found) if _is_workspace(found) else ()


@plugin.logs
def _output(runtime: Runtime, found: Object) -> str:
    from tasks.terraform.act.history import read_logs
    from tasks.terraform.model.keys import key_of

    return read_logs(runtime, key_of(found)) if _is_workspace(found) else ""


@plugin.history
def _history(runtime: Runtime, key: Key) -> Iterable[dict[str, Any]]:
    from tasks.terraform.act.history import read_history

    groups = [api.partition("/")[0] for api in kinds.CONFIG_KINDS]
    return read_history(runtime, key) if key.kind == kinds.WORKSPACE and key.group in groups else ()


@plugin.plan_ref
def _plan_at(runtime: Runtime, found: Object, ref: str) -> dict[str, Any] | None:
    from tasks.terraform.model.workspace import Workspace
    from tasks.terraform.remote_plan import plan_in_fleet

    return plan_in_fleet(runtime, Workspace(found), ref) if _is_workspace(found) else None


@plugin.plan
def _plans(runtime: Runtime) -> Iterable[dict[str, Any]]:
    from tasks.terraform.reconcile.preview import preview_all

    return preview_all(runtime)


def _is_workspace(found: Object) -> bool:
    return found["kind"] == kinds.WORKSPACE and found["apiVersion"] in kinds.CONFIG_KINDS
