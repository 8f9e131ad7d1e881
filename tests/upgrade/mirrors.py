"""A user's controller, written against the last release: it applies a ConfigMap, and deletes it."""

from app.api import Controller

mirrors = Controller("example.org/v1", "Mirror")


@mirrors.depends_on("v1", "ConfigMap")
def source(mirror):
    return [mirror.spec["source"]]


@mirrors.reconcile
def copy(mirror, ctx):
    data = ctx.get("v1", "ConfigMap", mirror.spec["source"])["data"]
    ctx.apply("v1", "ConfigMap", mirror.name, data=data)


@mirrors.cleanup
def delete_copy(mirror, ctx):
    ctx.delete("v1", "ConfigMap", mirror.name)
