"""The command that serves admission requests."""

import logging
import signal
import threading
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

log = logging.getLogger(__name__)


def webhook(
    cert_dir: Annotated[Path, typer.Option(help="The folder that holds tls.crt and tls.key.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 9443,
) -> None:
    """Run the admission webhook. It validates your controllers' objects, and gates pods."""
    from app.api import Runtime
    from app.api.loading import known_plugins, own_controllers
    from app.webhook import validation
    from app.webhook.server import Reviewer, ServingCertificate, Webhook

    runtime, certificate = Runtime.load(logs=True), ServingCertificate(cert_dir)
    controllers, address = runtime.settings["CONTROLLERS"], runtime.settings["BIND_ADDRESS"]
    reviewers: dict[str, Reviewer] = {
        path: partial(function, runtime)
        for plugin in known_plugins(controllers)
        for path, function in plugin.admissions.items()
    }
    reviewers[validation.PATH] = partial(validation.review, own_controllers(controllers))
    with Webhook(address, port, certificate, reviewers) as server:
        for number in (signal.SIGTERM, signal.SIGINT):
            # `shutdown` waits for the loop below, so it cannot be called on this thread.
            signal.signal(number, lambda *_: threading.Thread(target=server.shutdown).start())
        log.info("Serving the webhook", extra={"webhook_port": server.server_port})
        server.serve_forever()
