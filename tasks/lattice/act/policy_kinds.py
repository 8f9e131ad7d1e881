"""The kinds of policy that act on Lattice themselves."""

from typing import Any

from tasks.lattice.act.access_logs import AccessLogHandler
from tasks.lattice.act.auth import AuthHandler
from tasks.lattice.act.policy_handler import PolicyHandler
from tasks.lattice.act.vpc import VpcAssociationHandler

HANDLERS: tuple[PolicyHandler[Any], ...] = (
    AuthHandler(),
    AccessLogHandler(),
    VpcAssociationHandler(),
)
