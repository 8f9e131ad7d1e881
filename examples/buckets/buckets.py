"""Keep a bucket for each Bucket object, behind an HTTP API that allows few calls a second."""

from pathlib import Path

import urllib3

from app.api import Context, Controller, EnvSettings, Job, Object, Pending, Permission, Plugin


class StorageSettings(EnvSettings):
    storage_url: str = "http://127.0.0.1:8900"
    storage_calls_per_second: float = 5
    storage_sweep_seconds: float = 60


API = "example.org/v1"
settings = StorageSettings.load()
buckets = Controller(API, "Bucket", concurrency=8, finalizer="example.org/bucket")
buckets.owns("v1", "ConfigMap")


def call(ctx: Context, method: str, path: str, body: object = None) -> urllib3.BaseHTTPResponse:
    """Make one call, within a budget that all replicas share."""
    ctx.rate_limit("storage", settings.storage_calls_per_second)
    answer = urllib3.request(method, settings.storage_url + path, json=body, timeout=10)
    if answer.status == 429:
        ctx.throttled("storage")
        raise Pending("The storage API is busy.")
    if answer.status >= 400 and (method, answer.status) != ("DELETE", 404):
        raise RuntimeError(f"{method} {path} was answered with {answer.status}.")
    return answer


def bucket_id(bucket: Object) -> str:
    return f"{bucket.namespace}.{bucket.name}"


@buckets.reconcile
def create(bucket: Object, ctx: Context) -> None:
    # Many runs share the lock. It only keeps them apart from the sweep.
    with ctx.lock("buckets", shared=True):
        made = call(ctx, "PUT", f"/buckets/{bucket_id(bucket)}", bucket.spec).json()
    ctx.apply("v1", "ConfigMap", bucket.name, owned=True, data={"url": made["url"]})
    ctx.set_condition("Ready", True, "Created")


@buckets.cleanup
def delete(bucket: Object, ctx: Context) -> None:
    call(ctx, "DELETE", f"/buckets/{bucket_id(bucket)}")


def orphans(ctx: Context, ids: list[str]) -> list[str]:
    wanted = {bucket_id(bucket) for bucket in ctx.list(API, "Bucket", namespace="")}
    return [found for found in ids if found not in wanted]


def sweep(ctx: Context) -> None:
    """Delete the buckets of objects that went without their cleanup."""
    for found in orphans(ctx, call(ctx, "GET", "/buckets").json()):
        with ctx.lock("buckets"):
            # Its object may have been made again since. Under the lock, no run can use it yet.
            if orphans(ctx, [found]):
                call(ctx, "DELETE", f"/buckets/{found}")


plugin = Plugin(
    "buckets",
    [buckets, Job("BucketSweep", sweep, every=settings.storage_sweep_seconds)],
    settings=StorageSettings,
    crds=Path(__file__).with_name("crd.yaml"),
    permissions=[
        Permission("example.org", "buckets", ["list"]),
        Permission("example.org", "buckets/status", ["patch"]),
        Permission("", "configmaps", ["get", "create", "patch"]),
    ],
)
