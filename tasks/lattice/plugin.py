"""The plug-in that `CONTROLLERS=lattice` names.

Every command imports this module, so it loads the rest of the package only when that is needed.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from app.api import Controller, FleetError, Job, Object, Plugin, Predecessor, Runtime
from tasks.lattice import commands
from tasks.lattice.model import names
from tasks.lattice.permissions import PERMISSIONS
from tasks.lattice.settings import LatticeSettings


def _controllers() -> list[Controller | Job]:
    from tasks.lattice.controllers import controllers

    if Runtime.load().watched_namespaces:
        raise FleetError(
            "The lattice controller cannot keep to WATCH_NAMESPACES: a Gateway's network serves "
            "routes of every namespace, and all of a cluster's resources in AWS have one owner. "
            "Take lattice out of CONTROLLERS, and run it in a fleet for the whole cluster."
        )
    return controllers()


plugin = Plugin(
    "lattice",
    _controllers,
    settings=LatticeSettings,
    permissions=PERMISSIONS,
    crds=Path(__file__).with_name("crds"),
    replaces=Predecessor(names.OLD_CONTROLLER_LEASE, ["aws-application-networking-system"]),
)
plugin.plan(commands.plans)


@plugin.admission("/mutate-pod")
def _gate(runtime: Runtime, request: dict[str, Any]) -> dict[str, Any]:
    from tasks.lattice.webhook import review_pod

    return review_pod(runtime.kube, request)


@plugin.on_start
def _warm_up(runtime: Runtime) -> None:
    from tasks.lattice.aws import sdk
    from tasks.lattice.decide import bounds

    bounds.warm_up()
    sdk.warm_up(LatticeSettings.load())


@plugin.describe
def _describe(runtime: Runtime, found: Object) -> Iterable[tuple[str, str]]:
    from tasks.lattice.report.description import describe

    return describe(found)


@plugin.doctor
def _checks(runtime: Runtime) -> Iterable[tuple[str, str | None]]:
    from tasks.lattice.doctor import checks

    return checks(runtime)
