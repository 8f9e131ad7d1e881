"""The command line learns of a user's plug-in from CONTROLLERS alone."""

import os
import subprocess

import yaml

from app.sandbox.fleet import RECONFLEET
from tests.support.chart import render
from tests.support.fleet import ROOT

GREETER = '''
from app.api import Job, Plugin

plugin = Plugin("greeter", [Job("Greet", print)])

@plugin.command
def greet(name: str) -> None:
    """Say hello."""
    print("hello", name)
'''


def reconfleet(*arguments, cwd, controllers):
    env = os.environ | {"CONTROLLERS": controllers}
    return subprocess.check_output([*RECONFLEET, *arguments], cwd=cwd, env=env, text=True)


def test_a_plugin_adds_its_command(tmp_path):
    (tmp_path / "greeter.py").write_text(GREETER)
    assert reconfleet("greet", "you", cwd=tmp_path, controllers="greeter:plugin") == "hello you\n"


def test_the_chart_takes_the_rules_that_rbac_prints():
    printed = reconfleet(
        "rbac", cwd=ROOT / "examples/buckets", controllers="lattice,buckets:plugin"
    )
    objects = render(controllers=["buckets:plugin"], **yaml.safe_load(printed))

    def granted(component):
        rules = objects["ClusterRole", f"{component}.fleet"]["rules"]
        return {name: sorted(rule["verbs"]) for rule in rules for name in rule["resources"]}

    watched = {name: ["list", "watch"] for name in ("approvals", "buckets", "configmaps")}
    assert granted("watcher") == watched | {"leases": ["create", "get", "update"]}
    assert granted("flower") == {"approvals": ["get", "list"], "buckets": ["get"]}
    assert granted("worker")["buckets"] == ["get", "list", "patch"]
    assert granted("worker")["buckets/status"] == ["patch"]
