"""The kinds of policy that act on Lattice themselves."""

from typing import Any

from tasks.lattice.policies.access_logs import AccessLogs
from tasks.lattice.policies.auth import Auth
from tasks.lattice.policies.effect import Effect
from tasks.lattice.policies.vpc import VpcAssociation

EFFECTS: tuple[Effect[Any], ...] = (Auth(), AccessLogs(), VpcAssociation())
