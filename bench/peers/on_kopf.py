"""The Widget controller on kopf, in its cheapest form.

An async `on.event` handler keeps no progress on the object, so it writes once. Events are not
posted, and kopf picks uvloop by itself.
"""

import asyncio
import os
from typing import Any

import kopf

_slots = asyncio.Semaphore(int(os.environ["CONCURRENCY"]))


@kopf.on.startup()
def tune(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False


@kopf.on.login()
def log_in(**kwargs: Any) -> kopf.ConnectionInfo | None:
    """Or kopf would load whichever Kubernetes library is installed, at a cost in memory."""
    return kopf.login_with_kubeconfig(**kwargs)


@kopf.on.event("bench.example.org", "v1", "widgets")
async def observe(body: kopf.Body, patch: kopf.Patch, **_: Any) -> None:
    wanted = {"observedGeneration": body.metadata["generation"], "pid": os.getpid()}
    if dict(body.status) == wanted:
        return
    if wait_ms := body.spec["waitMs"]:
        async with _slots:
            await asyncio.sleep(wait_ms / 1000)
    patch.status.update(wanted)
