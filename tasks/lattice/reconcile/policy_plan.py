"""The part of `reconfleet plan` for networks and policies: the writes of their runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from pydantic import ValidationError

from app.api import Key, Object, Pending
from tasks.lattice.act import networks
from tasks.lattice.act.account import Account
from tasks.lattice.act.policy_handler import PolicyHandler
from tasks.lattice.act.policy_kinds import HANDLERS
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.model.base import KubeObject, malformed
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.names import AWS_API, owner_key
from tasks.lattice.model.policies import P, TargetResource
from tasks.lattice.model.writes import Write
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.reconcile.networks import (
    default_association_diff,
    default_network_diff,
    network_diff,
)
from tasks.lattice.reconcile.policy_lifecycle import Diff, Lifecycle


@dataclass(frozen=True)
class PolicyPlan:
    """`notes` are what the object's status or Events would say, and `error` a failed read."""

    owner: Key
    writes: list[Write] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None


def policy_plans(aws: Aws, inventory: Inventory, cluster: ClusterReader) -> Iterator[PolicyPlan]:
    """Plan DEFAULT_SERVICE_NETWORK, each ServiceNetwork and each policy that acts on Lattice."""
    account = Account(aws, inventory)
    if name := aws.settings.default_service_network:
        owner = owner_key("DefaultServiceNetwork", "", name)
        yield _plan(owner, partial(_default_network_diff, account, cluster))
    for found in cluster.list(AWS_API, networks.KIND):
        meta = KubeObject.model_validate(found).metadata
        owner = owner_key(networks.KIND, "", meta.name)
        yield _plan(owner, partial(network_diff, account, cluster, meta))
    for handler in HANDLERS:
        for policy in map(Object, cluster.list(AWS_API, handler.kind)):
            owner = owner_key(handler.kind, policy.namespace, policy.name)
            yield _plan(owner, partial(_policy_diff, handler, policy, account, cluster))


def _default_network_diff(account: Account, cluster: ClusterReader) -> Diff:
    """A run joins the network as soon as it has created it, so a plan lists both."""
    diff = default_network_diff(account, cluster)
    if not any(write.operation == "CreateServiceNetwork" for write in diff.writes):
        return diff
    planned = TargetResource(account.settings.default_service_network)
    then = default_association_diff(account, cluster, planned)
    return Diff([*diff.writes, *then.writes], kept=then.kept)


def _policy_diff(
    handler: PolicyHandler[P], found: Json, account: Account, cluster: ClusterReader
) -> Diff:
    return Lifecycle(handler, handler.model.model_validate(found), account, cluster).diff()


def _plan(owner: Key, work_out: Callable[[], Diff]) -> PolicyPlan:
    try:
        diff = work_out()
    except (Pending, Refusal) as obstacle:
        return PolicyPlan(owner, notes=[str(obstacle)])
    except AwsError as error:
        return PolicyPlan(owner, error=str(error))
    except ValidationError as error:
        return PolicyPlan(owner, error=malformed(error))
    return PolicyPlan(owner, diff.writes, list(filter(None, [diff.wait, *diff.kept])))
