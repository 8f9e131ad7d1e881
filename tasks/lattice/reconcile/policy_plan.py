"""The steps that `reconfleet plan` rehearses for networks and policies."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from tasks.lattice.act import networks
from tasks.lattice.act.policy_handler import Effect
from tasks.lattice.act.policy_kinds import EFFECTS
from tasks.lattice.act.policy_resources import P, policies
from tasks.lattice.act.session import Session
from tasks.lattice.model.base import Metadata, Resource
from tasks.lattice.model.names import AWS_API, Owner
from tasks.lattice.model.policies import Policy
from tasks.lattice.read.cluster import Cluster
from tasks.lattice.reconcile.policy_lifecycle import Lifecycle

Steps = Iterator[tuple[Owner, Callable[[Session], None]]]
"""A step may raise Pending or Refusal."""


class _NoLedger:
    """A plan writes nothing to Kubernetes."""

    def hold(self) -> None:
        return

    def record(self, annotations: Mapping[str, str | None], settled: Collection[str]) -> None:
        return

    def hand_over(self, heir: Policy, id_: str) -> None:
        return


def network_steps(cluster: Cluster) -> Steps:
    for found in cluster.list(AWS_API, networks.KIND):
        meta = Resource.model_validate(found).metadata
        yield Owner(networks.KIND, "", meta.name), partial(_network, cluster, meta)


def policy_steps(cluster: Cluster) -> Steps:
    for effect in EFFECTS:
        for policy in policies(cluster, effect.model):
            owner = Owner(effect.kind, policy.metadata.namespace, policy.metadata.name)
            yield owner, partial(_policy, cluster, effect, policy)


def _network(cluster: Cluster, meta: Metadata, session: Session) -> None:
    if not meta.deletion_timestamp:
        networks.ensure_network(session, meta)
    elif networks.FINALIZER in meta.finalizers:
        networks.remove_network(session, cluster, meta.name)


def _policy(cluster: Cluster, effect: Effect[P], policy: P, session: Session) -> None:
    Lifecycle(effect, policy, session, cluster, _NoLedger()).converge()
