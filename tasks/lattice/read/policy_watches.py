"""Say which changes concern which policies, and which policies concern a route. No I/O."""

from functools import partial

from app.api import Controller, Object
from tasks.lattice.decide.targeting import GATEWAY, TARGETS
from tasks.lattice.model import names
from tasks.lattice.model.gateway import is_our_entry
from tasks.lattice.model.policies import DNS_API, DNS_KIND

# Gateways of any name and namespace can stand for one network, so all their policies are rivals.
_ALL_GATEWAYS = f"*/{GATEWAY}"


def watch_policy_inputs(policies: Controller, kind: str) -> None:
    for target_kind, api_version in TARGETS[kind].items():
        target = partial(_target, kind=target_kind)
        policies.depends_on(api_version, target_kind, view=_as_target)(target)
    policies.depends_on(names.AWS_API, kind, view=_as_rival, known_as=_contest)(_contest)


def watch_route_attachments(routes: Controller, kind: str) -> None:
    target = partial(_target, kind=kind)
    routes.triggered_by(names.AWS_API, "IAMAuthPolicy", view=_is_programmed)(target)
    routes.depends_on(DNS_API, DNS_KIND, view=lambda endpoint: endpoint.spec)(
        lambda route: [names.dns_endpoint_name(route.name)] if route.spec.get("hostnames") else []
    )


def watch_network_users(networks: Controller) -> None:
    networks.triggered_by(names.GATEWAY_API, GATEWAY, view=lambda gateway: True)(
        lambda gateway: [gateway.name]
    )


def watch_networks(gateways: Controller) -> None:
    gateways.depends_on(names.AWS_API, "ServiceNetwork", view=_network_id)(
        lambda gateway: [gateway.name]
    )


def _target(policy: Object, kind: str) -> list[str]:
    ref = policy.spec.get("targetRef", {})
    return [ref["name"]] if ref.get("kind") == kind else []


def _contest(policy: Object) -> list[str]:
    ref = policy.spec.get("targetRef", {})
    return [_ALL_GATEWAYS if ref.get("kind") == GATEWAY else f"{ref.get('kind')}:{ref.get('name')}"]


def _as_target(found: Object) -> object:
    """A target's own `Programmed` conditions change when its service or network appears."""
    parents = filter(is_our_entry, found.status.get("parents") or [])
    conditions = [c for part in (found.status, *parents) for c in part.get("conditions") or []]
    progress = [(c["reason"], c["message"]) for c in conditions if c["type"] == "Programmed"]
    return found.metadata["uid"], found.annotations.get(names.SERVICE_ARN), progress


def _as_rival(policy: Object) -> object:
    conditions = policy.status.get("conditions") or []
    reasons = [(c["type"], c["reason"]) for c in conditions]
    return policy.metadata["uid"], policy.metadata["generation"], reasons


def _is_programmed(policy: Object) -> object:
    conditions = policy.status.get("conditions") or []
    return any((c["type"], c["status"]) == ("Programmed", "True") for c in conditions)


def _network_id(network: Object) -> object:
    return network.status.get("serviceNetworkID")
