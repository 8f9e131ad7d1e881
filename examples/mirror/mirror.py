"""Keep a copy of a ConfigMap, from any namespace, up to date."""

from app.api import Context, Controller, Object

mirrors = Controller("example.org/v1", "Mirror", concurrency=4)


@mirrors.depends_on("v1", "ConfigMap")
def source_and_copy(mirror: Object) -> list[str]:
    return [mirror.spec["source"], mirror.name]


@mirrors.reconcile
def copy(mirror: Object, ctx: Context) -> None:
    namespace, _, name = mirror.spec["source"].rpartition("/")
    source = ctx.get("v1", "ConfigMap", name, namespace=namespace or None)
    if source is None:
        ctx.set_condition("Ready", False, "SourceMissing", f"There is no ConfigMap {name}.")
        return
    ctx.apply("v1", "ConfigMap", mirror.name, owned=True, data=source.get("data", {}))
    ctx.set_condition("Ready", True, "Copied")
