"""Render and install the Helm chart."""

import json
import subprocess
from pathlib import Path

import yaml

from app.sandbox.binaries import tool

K8S = Path(__file__).parents[2] / "k8s"
LATTICE = {"awsRegion": "us-west-2", "clusterName": "sandbox"}
LATTICE |= {"clusterVpcId": "vpc-0123456789abcdef0"}


class HelmError(Exception):
    pass


def helm(command, values, *flags, env=None, release="reconfleet", chart=K8S / "chart"):
    """Run a command on a release in the namespace `fleet`."""
    source = [] if command == "uninstall" else [chart, "--values=-"]
    argv = [tool("helm"), command, release, *source, "--namespace=fleet"]
    done = subprocess.run(
        [*argv, *flags], input=json.dumps(LATTICE | values), capture_output=True, text=True, env=env
    )
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


def render(**values):
    """The chart's objects, by kind and by name less its usual prefix."""
    objects = list(filter(None, yaml.load_all(helm("template", values), yaml.CSafeLoader)))
    named = {(o["kind"], _short_name(**o["metadata"])): o for o in objects}
    assert len(named) == len(objects)
    return named


def _short_name(name, namespace="fleet", **_):
    return ("" if namespace == "fleet" else f"{namespace}/") + name.removeprefix("reconfleet-")
