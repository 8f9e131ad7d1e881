"""The kinds of policy that act on Lattice themselves."""

from typing import Any

from tasks.lattice.act.access_logs import AccessLogs
from tasks.lattice.act.auth import Auth
from tasks.lattice.act.policy_handler import Effect
from tasks.lattice.act.vpc import VpcAssociation

EFFECTS: tuple[Effect[Any], ...] = (Auth(), AccessLogs(), VpcAssociation())
