"""Small builders for the objects that the Lattice tests apply."""

P = "application-networking.k8s.aws/"
GATEWAY_API = "gateway.networking.k8s.io/v1"
AWS_API = P + "v1alpha1"

HTTP = {"name": "http", "port": 80, "protocol": "HTTP"}
HTTPS = {
    "name": "https",
    "port": 443,
    "protocol": "HTTPS",
    "tls": {"mode": "Terminate", "certificateRefs": [{"name": "unused"}]},
}
TLS = {"name": "tls", "port": 8443, "protocol": "TLS", "tls": {"mode": "Passthrough"}}
UNSUPPORTED = {"filters": [{"type": "URLRewrite", "urlRewrite": {"hostname": "x.example.com"}}]}
"""A part of a rule for which a route is refused."""


def manifest(api_version, kind, name, namespace=None, annotations=None, **body):
    metadata = {"name": name, "annotations": {P + k: v for k, v in (annotations or {}).items()}}
    if namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def gateway_class(name="lattice", controller=P + "gateway-api-controller"):
    return manifest(GATEWAY_API, "GatewayClass", name, spec={"controllerName": controller})


def admitting(labels):
    """An HTTP listener for the routes of namespaces with these labels."""
    namespaces = {"from": "Selector", "selector": {"matchLabels": labels}}
    return HTTP | {"allowedRoutes": {"namespaces": namespaces}}


def gateway(name="mesh", listeners=(HTTP,), class_name="lattice", **metadata):
    spec = {"gatewayClassName": class_name, "listeners": list(listeners)}
    return manifest(GATEWAY_API, "Gateway", name, spec=spec, **metadata)


def service(name, ports=None, families=None, **metadata):
    listed = [{"name": n, "port": number} for n, number in (ports or {"web": 80}).items()]
    spec = {"ports": listed}
    if families:
        # The API server lets a headless Service have families that the cluster lacks.
        policy = "SingleStack" if len(families) == 1 else "RequireDualStack"
        spec |= {"ipFamilies": families, "ipFamilyPolicy": policy}
    spec |= {"clusterIP": "None", "ipFamilyPolicy": spec.get("ipFamilyPolicy", "SingleStack")}
    return manifest("v1", "Service", name, spec=spec, **metadata)


def endpoints(name, addresses, ports=None, conditions=None, namespace=None):
    """An EndpointSlice of Service `name`. `conditions` maps an address to its conditions."""
    found = manifest(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        name,
        namespace,
        addressType="IPv6" if any(":" in address for address in addresses) else "IPv4",
        ports=[{"name": n, "port": number} for n, number in (ports or {"web": 8080}).items()],
        endpoints=[
            {"addresses": [address], "conditions": (conditions or {}).get(address, {"ready": True})}
            for address in addresses
        ],
    )
    found["metadata"]["labels"] = {"kubernetes.io/service-name": name}
    return found


def backend(name, port=80, **more):
    return {"name": name, "port": port, **more}


def imported(name, **more):
    return {"group": P.rstrip("/"), "kind": "ServiceImport", "name": name, **more}


def prefix(path):
    return {"path": {"type": "PathPrefix", "value": path}}


def rule(*backends, path=None, matches=None, **more):
    refs = [backend(ref) if isinstance(ref, str) else ref for ref in backends]
    matches = [prefix(path)] if path else matches
    return {"backendRefs": refs, **({"matches": matches} if matches else {}), **more}


def route(name, *rules, kind="HTTPRoute", parents=("mesh",), hostnames=None, **metadata):
    spec = {
        "parentRefs": [{"name": ref} if isinstance(ref, str) else ref for ref in parents],
        "rules": list(rules),
        **({"hostnames": hostnames} if hostnames else {}),
    }
    return manifest(GATEWAY_API, kind, name, spec=spec, **metadata)


def grant(source_namespace, namespace, name=None, kind="HTTPRoute"):
    spec = {
        "from": [
            {"group": "gateway.networking.k8s.io", "kind": kind, "namespace": source_namespace}
        ],
        "to": [{"group": "", "kind": "Service", **({"name": name} if name else {})}],
    }
    return manifest(GATEWAY_API, "ReferenceGrant", "grant", namespace, spec=spec)


def group_policy(name, target, target_kind="Service", **spec):
    group = "" if target_kind == "Service" else P.rstrip("/")
    spec["targetRef"] = {"group": group, "kind": target_kind, "name": target}
    return manifest(AWS_API, "TargetGroupPolicy", name, spec=spec)


def export(name, ports=None, annotations=None):
    annotations = {"federation": "amazon-vpc-lattice"} | (annotations or {})
    listed = [{"port": port, "routeType": kind} for port, kind in (ports or {}).items()]
    spec = {"exportedPorts": listed} if listed else {}
    return manifest(AWS_API, "ServiceExport", name, annotations=annotations, spec=spec)


def service_import(name, **metadata):
    spec = {"type": "ClusterSetIP", "ports": [{"port": 80, "protocol": "TCP"}]}
    return manifest(AWS_API, "ServiceImport", name, spec=spec, **metadata)
