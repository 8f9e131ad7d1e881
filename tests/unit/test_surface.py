"""The public surface only grows.

A line of `surface.txt` is a promise to users: add lines, and never change or remove one.
"""

import inspect
import re
from pathlib import Path

import pytest
import typer
from prometheus_client import REGISTRY

import app.api
import app.testing
import app.watcher.metrics
import app.worker.replica
import tasks.lattice.aws.metrics
import tasks.lattice.report.metrics
import tasks.terraform.controllers
from app.api.loading import known_plugins
from app.cli import cli
from app.settings import Settings

MADE_BY_USERS = ("Change", "Condition", "Controller", "Harness", "Job", "Key", "Kind", "Pending")
MADE_BY_USERS += ("Permission", "Plugin", "Requeue")
INTERNAL = ("Key.shard", "Kind.is_custom", "EnvSettings.names")
INTERNAL += tuple(f"ApprovalRequest.{name}" for name in ("approved_as", "approvers", "author"))
INTERNAL += tuple(f"ApprovalRequest.{name}" for name in ("second_person", "team", "verified"))


def parameters(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def python_names():
    for module in (app.api, app.testing):
        for name in module.__all__:
            path, found = f"python {module.__name__}.{name}", getattr(module, name)
            if not inspect.isclass(found):
                yield path + (parameters(found) if inspect.isfunction(found) else "")
                continue
            yield path + (parameters(found) if name in MADE_BY_USERS else "")
            for member, value in vars(found).items():
                if not member.startswith(("_", "model_")) and f"{name}.{member}" not in INTERNAL:
                    value = getattr(value, "__func__", value)
                    yield f"{path}.{member}{parameters(value) if callable(value) else ''}"


def commands():
    for name, command in typer.main.get_command(cli).commands.items():
        yield f"command {name}"
        yield from (f"command {name} {flag}" for option in command.params for flag in option.opts)


def settings():
    for group in (Settings, *(plugin.settings for plugin in known_plugins())):
        for name, field in group.model_fields.items():
            yield f"setting {name.upper()}" + ("" if field.is_required() else f"={field.default}")


def metrics():
    """Every name and label that a scrape can have, with or without samples."""
    for collector in REGISTRY._collector_to_names:
        if labels := getattr(collector, "_type", None) and [*collector._labelnames, ""]:
            suffix = "_total" * (collector._type == "counter")
            yield f"metric {collector._name}{suffix} {' '.join(labels)}".strip()
    for family in app.watcher.metrics.QueueCollector(None, {}, bool).describe():
        yield f"metric {family.name}"
    for controller in tasks.terraform.controllers.controllers():
        yield from (f"metric {gauge.name}" for gauge in controller._definition.gauges)


def surface():
    return sorted({*python_names(), *commands(), *settings(), *metrics()})


PROMISED = Path(__file__).with_name("surface.txt").read_text().splitlines()


def is_kept(promise, current):
    """A signature may gain keyword-only parameters that have defaults, and nothing else."""
    name, _, old = promise.rstrip(")").partition("(")
    for line in current:
        if line.startswith(f"{name}(") and old:
            old_parts, new_parts = old.split(", "), line.rstrip(")").partition("(")[2].split(", ")
            added = [(place, part) for place, part in enumerate(new_parts) if part not in old_parts]
            named = [(place, part) for place, part in added if part != "*"]
            is_optional = all("=" in part and "*" in new_parts[:place] for place, part in named)
            return is_optional and [part for part in new_parts if part in old_parts] == old_parts
    return promise in current


def test_the_public_surface_is_the_promised_one():
    current = surface()
    assert [line for line in current if line not in PROMISED] == []
    assert [line for line in PROMISED if not is_kept(line, current)] == []


@pytest.mark.parametrize(
    "changed", ["f(a, *, c=1)", "f(a, z=0, *, b=1)", "f(a, *, b=1, c)", "g(a)"]
)
def test_a_signature_that_would_break_a_caller_is_noticed(changed):
    assert is_kept("f(a, *, b=1)", ["f(a, *, c=2, b=1)"])
    assert not is_kept("f(a, *, b=1)", [changed])
