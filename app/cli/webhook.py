"""The command that serves the admission webhook."""

import logging
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

log = logging.getLogger(__name__)


def webhook(
    cert_dir: Annotated[Path, typer.Option(help="The folder that holds tls.crt and tls.key.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 9443,
) -> None:
    """Run the readiness gate webhook. It gates the pods that are behind VPC Lattice."""
    from app import telemetry
    from app.kube.client import Kube
    from app.settings import Settings
    from tasks.lattice.policies.webhook import Certificate, Webhook

    settings = Settings.load()
    certificate, kube = Certificate(cert_dir), Kube(settings.kubeconfig)
    telemetry.set_up_logging(settings)
    with Webhook(settings.bind_address, port, certificate, kube) as server:
        for number in (signal.SIGTERM, signal.SIGINT):
            # `shutdown` waits for the loop below, so it cannot be called on this thread.
            signal.signal(number, lambda *_: threading.Thread(target=server.shutdown).start())
        log.info("Serving the webhook", extra={"webhook_port": server.server_port})
        server.serve_forever()
