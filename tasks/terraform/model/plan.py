"""Read a saved plan, as `show -json` prints it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tasks.terraform.model.errors import WorkspaceError

Path = tuple[str | int, ...]

DEPOSED = "left over from an earlier replacement"

_ACTIONS = {
    ("create",): "create",
    ("update",): "change",
    ("delete",): "delete",
    ("delete", "create"): "replace",
    ("create", "delete"): "replace",
}
_REASONS = {
    "replace_because_cannot_update": "it cannot be changed in place",
    "replace_because_tainted": "it is tainted",
    "replace_by_request": "as requested",
    "replace_by_triggers": "by its replace_triggered_by",
    "delete_because_no_resource_config": "it is no longer in the module",
    "delete_because_no_module": "its module is gone",
    "delete_because_count_index": "its index is past count",
    "delete_because_each_key": "its key is not in for_each",
}


@dataclass(frozen=True)
class Difference:
    """One value that a plan changes."""

    path: Path
    before: Any = field(default=None, repr=False)
    after: Any = field(default=None, repr=False)
    unknown: bool = False
    """Only the apply will tell. `before` is then left out, since it may be a reading that moves."""
    sensitive: bool = False
    forces_replacement: bool = False


@dataclass(frozen=True)
class ResourceChange:
    action: str
    address: str
    destructive: bool = False
    id: str = field(default="", repr=False)
    remarks: tuple[str, ...] = field(default=(), repr=False)
    differences: tuple[Difference, ...] = ()


@dataclass(frozen=True)
class PlanContent:
    changes: list[ResourceChange]
    """To resources, then the actions that it invokes, then to outputs."""
    configuration: Any = field(repr=False)
    """It holds what no difference shows, such as a provisioner's command."""
    variables: dict[str, Any] = field(repr=False)
    """They may choose a provider's account. Sensitive ones are left out, since tokens rotate."""
    sensitive_values: list[Any] = field(repr=False)

    @property
    def destructive(self) -> bool:
        return any(change.destructive for change in self.changes)


def parse_plan(document: bytes) -> PlanContent:
    try:
        plan = json.loads(document)
        if not plan["format_version"].startswith("1."):
            raise ValueError(plan["format_version"])
        changes = list(filter(None, map(_resource_change, plan.get("resource_changes") or [])))
        changes += map(_invocation, plan.get("action_invocations") or [])
        changes += [
            ResourceChange(_ACTIONS[tuple(change["actions"])], f"output.{name}")
            for name, change in sorted((plan.get("output_changes") or {}).items())
            if change["actions"] != ["no-op"]
        ]
        variables = _variables(plan, sensitive=False)
        sensitive = list(_sensitive_values(plan))
        return PlanContent(changes, plan.get("configuration"), variables, sensitive)
    except (ValueError, KeyError, TypeError):
        raise WorkspaceError(
            "`show -json` printed a plan in a format that we do not know. Check TERRAFORM_BINARY."
        ) from None


def _resource_change(found: dict[str, Any]) -> ResourceChange | None:
    change, remarks = found["change"], []
    actions = tuple(change["actions"])
    if found.get("previous_address"):
        remarks.append(f"moved from {found['previous_address']}")
    if change.get("importing"):
        remarks.append(f"imported from {change['importing'].get('id', 'its identity')}")
    if actions in (("no-op",), ("read",)):
        if not remarks:
            return None
        actions = ("update",)
    if actions == ("create", "delete"):
        remarks.append("created before it is deleted")
    if found.get("deposed"):
        remarks.append(DEPOSED)
    if reason := found.get("action_reason"):
        remarks.append(_REASONS.get(reason, reason.replace("_", " ")))
    return ResourceChange(
        action=_ACTIONS.get(actions, " and ".join(actions)),
        address=found["address"],
        destructive=not {"delete", "forget"}.isdisjoint(actions),
        id=str((change.get("before") or {}).get("id") or ""),
        remarks=tuple(remarks),
        differences=() if change.get("after") is None else tuple(_differences(change)),
    )


def _invocation(found: dict[str, Any]) -> ResourceChange:
    """An action may do anything, such as stop a server, so it counts as destructive."""
    trigger = found.get("lifecycle_action_trigger")
    cause = "{action_trigger_event} of {triggering_resource_address}"
    return ResourceChange(
        action="invoke",
        address=found["address"],
        destructive=True,
        remarks=(cause.format_map(trigger),) if trigger else (),
        differences=tuple(_differences(_as_change(found))),
    )


def _as_change(invocation: dict[str, Any]) -> dict[str, Any]:
    return {
        "after": invocation.get("config_values") or {},
        "after_unknown": invocation.get("config_unknown"),
        "after_sensitive": invocation.get("config_sensitive"),
    }


def _differences(change: dict[str, Any]) -> Iterator[Difference]:
    forcing = [tuple(path) for path in change.get("replace_paths") or []]

    def walk(
        path: Path, before: Any, after: Any, unknown: Any, *marks: Any
    ) -> Iterator[Difference]:
        forces = bool(path) and any(path[: len(f)] == f[: len(path)] for f in forcing)
        sensitive = any(mark is True for mark in marks)
        if unknown is True:
            yield Difference(path, unknown=True, forces_replacement=forces)
        elif not sensitive and (steps := _steps(before, after, unknown)):
            for step in steps:
                parts = (_child(value, step) for value in (before, after, unknown, *marks))
                yield from walk((*path, step), *parts)
        elif before != after:
            sensitive = any(any(_marked(mark, mark)) for mark in marks)
            yield Difference(path, before, after, False, sensitive, forces)

    names = ("before", "after", "after_unknown", "before_sensitive", "after_sensitive")
    return walk((), *map(change.get, names))


def _steps(before: Any, after: Any, unknown: Any) -> list[Any]:
    """Return the keys or indexes under two values, if both are of one shape or absent."""
    values = [value for value in (before, after, unknown or None) if value is not None]
    if all(isinstance(value, dict) for value in values):
        return sorted({key for value in values for key in value})
    if all(isinstance(value, list) for value in values):
        return list(range(max(map(len, values))))
    return []


def _child(value: Any, step: Any) -> Any:
    if isinstance(value, list) and isinstance(step, int):
        return value[step] if step < len(value) else None
    return value.get(step) if isinstance(value, dict) else None


def _marked(value: Any, marks: Any) -> Iterator[Any]:
    """Yield the parts of `value` that are true in `marks`, which has the same shape."""
    if marks is True:
        yield value
    elif marks:
        for step in marks if isinstance(marks, dict) else range(len(marks)):
            yield from _marked(_child(value, step), marks[step])


def _sensitive_values(plan: dict[str, Any]) -> Iterator[Any]:
    resources = (found["change"] for found in plan.get("resource_changes") or [])
    invocations = map(_as_change, plan.get("action_invocations") or [])
    for change in (*resources, *invocations, *(plan.get("output_changes") or {}).values()):
        for side in ("before", "after"):
            yield from _marked(change.get(side), change.get(f"{side}_sensitive"))
    yield from _variables(plan, sensitive=True).values()


def _variables(plan: dict[str, Any], *, sensitive: bool) -> dict[str, Any]:
    declared = plan.get("configuration", {}).get("root_module", {}).get("variables") or {}
    return {
        name: variable.get("value")
        for name, variable in (plan.get("variables") or {}).items()
        if declared.get(name, {}).get("sensitive", False) == sensitive
    }
