"""Write to the simulator what the old controller leaves behind: its names, suffixes and tags."""

import random
import string
from dataclasses import dataclass

from tests.integration.lattice.manifests import P

VPC = "vpc-0123456789abcdef0"
_suffixes = random.Random(1)


@dataclass
class Layout:
    id: str
    managed_by: str
    groups: list[str]


def managed_by(cluster):
    return f"123456789012/{cluster}/{VPC}"


def prefixed(**tags):
    return {P + key: value for key, value in tags.items()}


def group(world, source, route, service, addresses, *, cluster="sandbox", port=8080, **config):
    protocol, version = {"GRPCRoute": ("HTTP", "GRPC"), "TLSRoute": ("TCP", "")}.get(
        source, ("HTTP", "HTTP1")
    )
    config = {"port": 80, "protocol": protocol, "vpcIdentifier": VPC} | config
    if version:
        config["protocolVersion"] = version
    config.setdefault("healthCheck", {"enabled": version == "HTTP1"})
    tags = prefixed(
        ManagedBy=managed_by(cluster),
        ClusterName=cluster,
        ServiceName=service,
        ServiceNamespace=world.namespace,
        SourceTypeKey=source,
        ProtocolVersion=version,
        **({"RouteName": route, "RouteNamespace": world.namespace} if route else {}),
    )
    suffix = "".join(_suffixes.choices(string.ascii_lowercase, k=10))
    made = world.aws.create_target_group(
        name=f"k8s-{world.namespace}-{service}-{suffix}",
        type="IP",
        config=config | {"ipAddressType": "IPV4"},
        tags=tags,
    )
    targets = [{"id": address, "port": port} for address in addresses]
    if targets:
        world.aws.register_targets(targetGroupIdentifier=made["id"], targets=targets)
    return made["id"]


def lay_out(world, route, paths, *, kind="HTTPRoute", cluster="sandbox", domain=None, **options):
    """One route whose path prefixes go, in order, to Services a, b, ... with these addresses."""
    aws, name = world.aws, f"{route}-{world.namespace}"
    mark = prefixed(ManagedBy=managed_by(cluster))
    short = kind.removesuffix("Route").lower()
    tags = mark | prefixed(RouteName=route, RouteNamespace=world.namespace, RouteType=short)
    extra = {"customDomainName": domain} if domain else {}
    service = aws.create_service(name=name, tags=tags, **extra)["id"]
    aws.create_service_network_service_association(
        serviceIdentifier=service, serviceNetworkIdentifier=world.network, tags=mark
    )
    groups = [
        group(world, kind, route, backend, addresses, cluster=cluster, **options)
        for backend, addresses in zip(string.ascii_lowercase, paths.values(), strict=False)
    ]
    actions = [
        {"forward": {"targetGroups": [{"targetGroupIdentifier": id_, "weight": 1}]}}
        for id_ in groups
    ]
    port, protocol, scheme = {
        "http": (80, "HTTP", "http"),
        "grpc": (443, "HTTPS", "https"),
        "tls": (8443, "TLS_PASSTHROUGH", "tls"),
    }[short]
    listener = aws.create_listener(
        serviceIdentifier=service,
        name=f"{name}-{port}-{scheme}",
        port=port,
        protocol=protocol,
        defaultAction=actions[0] if short == "tls" else {"fixedResponse": {"statusCode": 404}},
        tags=mark,
    )["id"]
    for index, path in enumerate(paths if short != "tls" else ()):
        match = {"pathMatch": {"match": {"prefix": path}, "caseSensitive": True}}
        aws.create_rule(
            serviceIdentifier=service,
            listenerIdentifier=listener,
            name=f"k8s-1700000000-rule-{index + 1}",
            priority=index + 1,
            match={"httpMatch": match | ({"method": "POST"} if short == "grpc" else {})},
            action=actions[index],
            tags=mark,
        )
    return Layout(service, managed_by(cluster), groups)


def foreign_groups(world):
    """Groups that look like garbage of ours, but for one detail each."""

    def stray(**options):
        return group(world, "HTTPRoute", "gone", "a", ["10.9.9.9"], **options)

    found = [stray(cluster="other"), stray(vpcIdentifier="vpc-0fffffffffffffff0")]
    for key in ("ManagedBy", "RouteName", "SourceTypeKey"):
        found.append(stray())
        arn = world.aws.get_target_group(targetGroupIdentifier=found[-1])["arn"]
        world.aws.untag_resource(resourceArn=arn, tagKeys=[P + key])
    return {*found, *lay_out(world, "theirs", {"/": ["10.9.9.9"]}, cluster="other").groups}
