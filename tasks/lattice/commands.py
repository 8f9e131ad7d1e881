"""Our part of `plan`, and the command `webhook`. Each imports what it needs as it runs."""

import logging
import signal
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from app.api import Runtime

log = logging.getLogger(__name__)


def plans(runtime: Runtime) -> list[dict[str, Any]]:
    from dataclasses import asdict

    from tasks.lattice.read.cluster import ClusterReader
    from tasks.lattice.reconcile.plan import make_plans
    from tasks.lattice.settings import LatticeSettings

    settings = LatticeSettings.load()
    typer.echo("Comparing every object with AWS, at about seven reads for each route.", err=True)
    return [asdict(found) for found in make_plans(settings, ClusterReader(runtime.kube))]


def webhook(
    cert_dir: Annotated[Path, typer.Option(help="The folder that holds tls.crt and tls.key.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 9443,
) -> None:
    """Run the readiness gate webhook. It gates the pods that are behind VPC Lattice."""
    from tasks.lattice.webhook import ServingCertificate, Webhook

    runtime, certificate = Runtime.load(logs=True), ServingCertificate(cert_dir)
    with Webhook(runtime.settings["BIND_ADDRESS"], port, certificate, runtime.kube) as server:
        for number in (signal.SIGTERM, signal.SIGINT):
            # `shutdown` waits for the loop below, so it cannot be called on this thread.
            signal.signal(number, lambda *_: threading.Thread(target=server.shutdown).start())
        log.info("Serving the webhook", extra={"webhook_port": server.server_port})
        server.serve_forever()
