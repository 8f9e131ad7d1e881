"""The demo's objects."""

import copy
from collections.abc import Iterator, Mapping
from importlib import resources

import boto3
import yaml
from botocore.config import Config

from app.kube.client import Kube
from app.kube.transport import Json

_ROUTES = 50
_TEAMS = {"team-a": (1, 2, 3), "team-b": (4, 5, 6)}


def samples() -> Iterator[Json]:
    for sample in yaml.safe_load_all((resources.files(__package__) / "samples.yaml").read_text()):
        if sample["kind"] == "HTTPRoute":
            yield from (_copy(sample, "default", f"web-{n + 1}") for n in range(_ROUTES))
            continue
        yield sample
        if sample["kind"] == "Workspace":
            namespaced = sample | {"apiVersion": "tf.m.upbound.io/v1beta1"}
            for team, numbers in _TEAMS.items():
                yield from (_copy(namespaced, team, f"app-{number}") for number in numbers)


def apply_samples(env: Mapping[str, str]) -> None:
    """Apply the samples to the sandbox that `env` describes, and make their service network."""
    lattice = boto3.client(
        "vpc-lattice",
        endpoint_url=env["LATTICE_ENDPOINT"],
        region_name=env["REGION"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        config=Config(proxies={}),
    )
    lattice.create_service_network(name="demo")
    kube = Kube(env["KUBECONFIG"])
    for sample in samples():
        kube.apply(sample)


def _copy(sample: Json, namespace: str, name: str) -> Json:
    twin: Json = copy.deepcopy(sample) | {"metadata": {"namespace": namespace, "name": name}}
    for variable in twin["spec"].get("forProvider", {}).get("vars", []):
        variable["value"] = name
    return twin
