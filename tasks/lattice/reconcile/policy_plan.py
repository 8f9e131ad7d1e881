"""The dry-run steps of `reconfleet plan` for networks and policies."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from app.api import Key
from tasks.lattice.act import networks
from tasks.lattice.act.policy_handler import PolicyHandler
from tasks.lattice.act.policy_kinds import HANDLERS
from tasks.lattice.act.session import SyncSession
from tasks.lattice.model.base import KubeObject, Metadata
from tasks.lattice.model.names import AWS_API, owner_key
from tasks.lattice.model.policies import AttachedPolicy, P
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.policies import read_policies
from tasks.lattice.reconcile.policies import remove_network
from tasks.lattice.reconcile.policy_lifecycle import Lifecycle

Steps = Iterator[tuple[Key, Callable[[SyncSession], None]]]
"""A step may raise Pending or Refusal."""


class _DryRunPolicyWriter:
    """A plan writes nothing to Kubernetes."""

    def add_finalizer(self) -> None:
        return

    def record(self, annotations: Mapping[str, str | None], settled: Collection[str]) -> None:
        return

    def hand_over(self, successor: AttachedPolicy, id_: str) -> None:
        return


def network_steps(cluster: ClusterReader) -> Steps:
    for found in cluster.list(AWS_API, networks.KIND):
        meta = KubeObject.model_validate(found).metadata
        yield owner_key(networks.KIND, "", meta.name), partial(_network, cluster, meta)


def policy_steps(cluster: ClusterReader) -> Steps:
    for handler in HANDLERS:
        for policy in read_policies(cluster, handler.model):
            owner = owner_key(handler.kind, policy.metadata.namespace, policy.metadata.name)
            yield owner, partial(_policy, cluster, handler, policy)


def _network(cluster: ClusterReader, meta: Metadata, session: SyncSession) -> None:
    if not meta.deletion_timestamp:
        networks.ensure_network(session, meta)
    elif networks.FINALIZER in meta.finalizers:
        remove_network(session, cluster, meta.name)


def _policy(
    cluster: ClusterReader, handler: PolicyHandler[P], policy: P, session: SyncSession
) -> None:
    Lifecycle(handler, policy, session, cluster, _DryRunPolicyWriter()).converge()
