"""Our part of `plan`. It imports what it needs as it runs."""

from typing import Any

import typer

from app.api import Runtime


def plans(runtime: Runtime) -> list[dict[str, Any]]:
    from dataclasses import asdict

    from tasks.lattice.read.cluster import ClusterReader
    from tasks.lattice.reconcile.plan import make_plans
    from tasks.lattice.settings import LatticeSettings

    settings = LatticeSettings.load()
    typer.echo("Comparing every object with AWS, at about seven reads for each route.", err=True)
    return [asdict(found) for found in make_plans(settings, ClusterReader(runtime.kube))]
