"""The Widget controller with an `async def` reconciler."""

import asyncio
import os

from app.api import AsyncContext, Controller, Object

widgets = Controller("bench.example.org/v1", "Widget", concurrency=int(os.environ["CONCURRENCY"]))


@widgets.reconcile
async def observe(widget: Object, ctx: AsyncContext) -> None:
    await asyncio.sleep(widget.spec["waitMs"] / 1000)
    await ctx.set_status(observedGeneration=widget.metadata["generation"], pid=os.getpid())
