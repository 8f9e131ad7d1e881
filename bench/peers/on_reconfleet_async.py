"""The Widget controller with an `async def` reconciler."""

import asyncio
import os

from app.api import Context, Controller, Object

widgets = Controller("bench.example.org/v1", "Widget", concurrency=int(os.environ["CONCURRENCY"]))


@widgets.reconcile
async def observe(widget: Object, ctx: Context) -> None:
    await asyncio.sleep(widget.spec["waitMs"] / 1000)
    ctx.set_status(observedGeneration=widget.metadata["generation"], pid=os.getpid())
