"""The plug-in that `CONTROLLERS=terraform` names.

Every command imports this module, so it loads the rest of the package only when that is needed.
"""

from collections.abc import Iterable
from pathlib import Path

from app.api import Controller, Object, Plugin, Runtime
from tasks.terraform import commands
from tasks.terraform.model import kinds
from tasks.terraform.permissions import PERMISSIONS
from tasks.terraform.settings import TerraformSettings

UPSTREAM_LEASE = "crossplane-leader-election-provider-terraform"


def _controllers() -> list[Controller]:
    from tasks.terraform.controllers import controllers

    return controllers()


plugin = Plugin(
    "terraform",
    _controllers,
    settings=TerraformSettings,
    permissions=PERMISSIONS,
    crds=Path(__file__).with_name("crds"),
    replaces=UPSTREAM_LEASE,
)
plugin.command(commands.unlock)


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

    is_ours = found["kind"] == kinds.WORKSPACE and found["apiVersion"] in kinds.CONFIG_KINDS
    return obstacles(runtime, found) if is_ours else ()
