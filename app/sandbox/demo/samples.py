"""The demo's objects."""

import copy
from collections.abc import Iterator, Mapping
from importlib import resources

import boto3
import yaml
from botocore.config import Config

from app.kube.client import Kube
from app.kube.transport import Json

COPIES = {"HTTPRoute": 50, "Workspace": 6}


def samples() -> Iterator[Json]:
    for sample in yaml.safe_load_all((resources.files(__package__) / "samples.yaml").read_text()):
        count = COPIES.get(sample["kind"])
        yield from (_numbered(sample, n + 1) for n in range(count)) if count else [sample]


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


def _numbered(sample: Json, number: int) -> Json:
    twin = copy.deepcopy(sample)
    name = twin["metadata"]["name"] = f"{sample['metadata']['name']}-{number}"
    for variable in twin["spec"].get("forProvider", {}).get("vars", []):
        variable["value"] = name
    return twin
