"""The controllers of the policies, of ServiceNetwork and of readiness gates."""

from functools import partial

from app.api import Controller, user_edits
from tasks.lattice.act import networks
from tasks.lattice.act.policy_kinds import HANDLERS
from tasks.lattice.lanes import controller
from tasks.lattice.model.names import AWS_API
from tasks.lattice.read import policy_watches as watches
from tasks.lattice.read.cluster import SLICE_API
from tasks.lattice.reconcile.policies import (
    reconcile_group_policy,
    reconcile_network,
    reconcile_policy,
)
from tasks.lattice.reconcile.readiness_gates import reconcile_gates, unready_pods
from tasks.lattice.settings import LatticeSettings


def controllers(settings: LatticeSettings) -> list[Controller]:
    kind = "TargetGroupPolicy"
    policies = {kind: controller(AWS_API, kind, settings, reconcile_group_policy)}
    for handler in HANDLERS:
        view = partial(user_edits, ignoring=handler.annotations)
        run = partial(reconcile_policy, handler)
        policies[handler.kind] = controller(AWS_API, handler.kind, settings, run, view)
    for kind, declared in policies.items():
        watches.watch_policy_inputs(declared, kind)
    network = controller(AWS_API, networks.KIND, settings, reconcile_network)
    watches.watch_network_users(network)
    gates = controller(SLICE_API, "EndpointSlice", settings, reconcile_gates, unready_pods)
    return [network, *policies.values(), gates]
