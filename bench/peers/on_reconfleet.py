"""Wait as long as a Widget asks, then say in its status which process saw which generation."""

import os
import time

from app.api import Context, Controller, Object

widgets = Controller("bench.example.org/v1", "Widget", concurrency=int(os.environ["CONCURRENCY"]))
widgets.snapshot_if(lambda widget: True)  # The peers, too, act on what their watch delivered.


@widgets.reconcile
def observe(widget: Object, ctx: Context) -> None:
    if wait_ms := widget.spec["waitMs"]:
        time.sleep(wait_ms / 1000)
    ctx.set_status(observedGeneration=widget.metadata["generation"], pid=os.getpid())
