"""Have a sandbox's API server ask a local webhook about objects, as the chart has a cluster's."""

import base64
import shutil
from collections.abc import Iterable

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from app.api.client import Json
from app.api.definition import Definition
from app.kube.client import Kube
from app.kube.errors import KubeError
from app.sandbox.errors import SandboxError
from app.sandbox.fleet import LocalFleet
from app.sandbox.ports import LOOPBACK
from app.sandbox.world import Sandbox
from app.webhook.validation import PATH

_MAP = ("v1", "ConfigMap")
_PROBE = "reconfleet-webhook-probe"


def validate_at_admission(
    world: Sandbox, fleet: LocalFleet, definitions: Iterable[Definition]
) -> None:
    """Start a webhook for these controllers' kinds, and wait until the API server uses it."""
    folder, port = world.directory / "webhook", world.free_port()
    folder.mkdir(mode=0o700, exist_ok=True)
    shutil.copy(world.credentials.certificate, folder / "tls.crt")
    shutil.copy(world.credentials.key, folder / "tls.key")
    fleet.add_webhook(port, folder).wait_ready()
    kube = Kube(world.env["KUBECONFIG"])
    client = {
        "url": f"https://{LOOPBACK}:{port}{PATH}",
        "caBundle": base64.b64encode(world.credentials.certificate.read_bytes()).decode(),
    }
    rules = [_rule(kube, d.api_version, d.kind) for d in definitions]
    # The API server takes a moment to use a new configuration, and reports that nowhere. The probe
    # has a path that the webhook lacks, so its ConfigMap is refused from that moment on.
    probe = _webhook("probe", client | {"url": f"{client['url']}/probe"}, [_rule(kube, *_MAP)])
    probe["objectSelector"] = {"matchLabels": {_PROBE: ""}}
    kube.create(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "reconfleet"},
            "webhooks": [_webhook("validate", client, rules), probe],
        }
    )
    retried = retry_if_exception_type(SandboxError)
    waiting = Retrying(
        retry=retried, wait=wait_fixed(0.05), stop=stop_after_delay(30), reraise=True
    )
    waiting(_require_refusal, kube)


def _require_refusal(kube: Kube) -> None:
    body = {"metadata": {"name": _PROBE, "labels": {_PROBE: ""}}}
    path = kube.resource(*_MAP).path("default")
    try:
        kube.transport.send("POST", path, query={"dryRun": "All"}, body=body)
    except KubeError:
        return
    raise SandboxError("The API server does not call the webhook. See its log in the sandbox.")


def _webhook(name: str, client: Json, rules: list[Json]) -> Json:
    fixed = {"admissionReviewVersions": ["v1"], "sideEffects": "None"}
    return fixed | {"name": f"{name}.reconfleet.io", "clientConfig": client, "rules": rules}


def _rule(kube: Kube, api_version: str, kind: str) -> Json:
    resource = kube.resource(api_version, kind)
    group, _, version = resource.api_version.rpartition("/")
    place = {"apiGroups": [group], "apiVersions": [version], "resources": [resource.plural]}
    return place | {"operations": ["CREATE", "UPDATE"]}
