"""Write a controller. These names and `app.testing` are the whole public Python surface.

The built-in controllers use nothing else. docs/reference/api*.md give an example of each.
"""

from app.api.async_context import AsyncContext
from app.api.client import KubeClient
from app.api.context import Context
from app.api.controller import Controller, Job
from app.api.definition import Permission
from app.api.objects import Object
from app.api.plugin import Plugin
from app.api.resource import Resource
from app.api.results import Pending, PermanentError, Requeue
from app.api.runtime import Runtime
from app.api.store import Store
from app.api.views import user_edits
from app.core.approvals import ApprovalRequest, Change
from app.core.errors import FleetError
from app.core.keys import Key, Kind
from app.core.predecessor import Predecessor
from app.fleet.rwlock import LockBusy
from app.kube.conditions import Condition, with_conditions
from app.kube.crd import crd_from_models
from app.kube.errors import Conflict, Forbidden, KindNotServed, KubeError, NotFound
from app.settings import Concurrency, EnvSettings, Switch, WholeNumber

__all__ = [
    "ApprovalRequest",
    "AsyncContext",
    "Change",
    "Concurrency",
    "Condition",
    "Conflict",
    "Context",
    "Controller",
    "EnvSettings",
    "FleetError",
    "Forbidden",
    "Job",
    "Key",
    "Kind",
    "KindNotServed",
    "KubeClient",
    "KubeError",
    "LockBusy",
    "NotFound",
    "Object",
    "Pending",
    "PermanentError",
    "Permission",
    "Plugin",
    "Predecessor",
    "Requeue",
    "Resource",
    "Runtime",
    "Store",
    "Switch",
    "WholeNumber",
    "crd_from_models",
    "user_edits",
    "with_conditions",
]
