"""A user's own controller, for the chart to run: it copies a ConfigMap's `value` to a label."""

import time

from app.api import Controller

stamps = Controller("v1", "ConfigMap", concurrency=4)


@stamps.reconcile
def stamp(found, ctx):
    if value := found.get("data", {}).get("value"):
        time.sleep(0.3)  # Long enough for runs to be in progress whenever a shard moves.
        ctx.apply("v1", "ConfigMap", found.name, metadata={"labels": {"stamp": value}})
