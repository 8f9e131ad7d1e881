"""Ask the fleet for the plan of one Workspace, and wait for it."""

import sys
import time
from collections.abc import Callable

from app.api import FleetError, Forbidden, Runtime
from tasks.terraform.model.history import API, PLAN, PlanSpec, PlanStatus
from tasks.terraform.model.keys import Json
from tasks.terraform.model.workspace import Workspace

_EVERY_SECONDS, _PATIENCE_SECONDS, _LONGEST_SECONDS = 0.3, 120, 3600


def plan_in_fleet(runtime: Runtime, workspace: Workspace, ref: str) -> Json:
    key, kube = workspace.key, runtime.kube
    if not key.namespace:
        raise FleetError(
            f"{key.label} is cluster-scoped, so it runs as the worker and cannot be confined. "
            "Run `reconfleet plan` with no name to plan it on this machine."
        )
    if len(ref) > 250:
        raise FleetError("--ref is over 250 characters. Give a branch, a tag or a commit.")
    spec = PlanSpec(group=key.group, workspace=key.name, ref=ref.strip()).as_json()
    metadata = {"namespace": key.namespace, "generateName": f"{key.name[:50].rstrip('.-')}-"}
    try:
        made = kube.create({"apiVersion": API, "kind": PLAN, "metadata": metadata, "spec": spec})
    except Forbidden as refusal:
        raise FleetError(
            f"Having {key.label} planned takes the planner's role. {refusal}"
        ) from None
    where = (API, PLAN, key.namespace, made["metadata"]["name"])
    try:
        plan = _await_plan(lambda: kube.get(*where))
    finally:
        kube.delete(*where)
    return {"kind": key.kind, "namespace": key.namespace, "name": key.name} | plan


def _await_plan(read: Callable[[], Json | None]) -> Json:
    began, said = time.monotonic(), ""
    while (waited := time.monotonic() - began) < _LONGEST_SECONDS:
        if (found := read()) is None:
            raise FleetError("The request for the plan was deleted before it was answered.")
        status = PlanStatus.model_validate(found.get("status", {}))
        if status.plan is not None:
            return status.plan
        slow = "No plan yet. It may be large, or the fleet's slots busy, or the fleet down."
        if (news := status.waiting or (slow if waited > _PATIENCE_SECONDS else "")) != said:
            print(said := news, file=sys.stderr, flush=True)
        time.sleep(_EVERY_SECONDS + waited / 100)
    raise FleetError(f"No plan came in an hour. {said}")
