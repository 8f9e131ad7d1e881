"""What an approval shows of a plan, and what makes it another plan."""

import json

import pytest

from tasks.terraform.decide import approval
from tasks.terraform.decide.arguments import split_arguments
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.model.cli_output import ValueFilter, creations
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.kinds import NAMESPACED_API
from tasks.terraform.model.plan import parse_plan
from tasks.terraform.model.state import TerraformState
from tasks.terraform.model.workspace import Workspace

METADATA = {"namespace": "shop", "name": "db", "uid": "1"}
WORKSPACE = Workspace({"apiVersion": NAMESPACED_API, "kind": "Workspace", "metadata": METADATA})
BEFORE = {"id": "db-1", "zone": "a", "restorable": "10:00", "login": [{"key": "old-key"}]}
AFTER = {"zone": "b", "login": [{"key": "new-key"}]}


def plan(before=None, after=None, actions=("delete", "create"), count=1, command="", **variables):
    change = {
        "actions": actions,
        "before": BEFORE | (before or {}),
        "after": AFTER | (after or {}),
        "after_unknown": {"id": True, "restorable": True, "login": [{}]},
        "after_sensitive": {"login": [{"key": True}]},
        "replace_paths": [["zone"]],
    }
    changes = [{"address": f"aws_db.main[{n}]", "change": change} for n in range(count)]
    document = {"format_version": "1.2", "resource_changes": changes}
    root = {"run": command, "variables": {"token": {"sensitive": True}}}
    document["variables"] = {name: {"value": value} for name, value in variables.items()}
    return parse_plan(json.dumps(document | {"configuration": {"root_module": root}}).encode())


def fingerprint(content, serial=1):
    return approval.fingerprint(WORKSPACE, TerraformState("L", serial, [{}]), content, None, b"key")


def shown(content, *secrets):
    redact = Redactor()
    redact.add_json([*secrets, *content.sensitive_values])
    return approval.as_change(WORKSPACE, content, "f", redact).details


def test_a_plan_is_shown_without_a_secret_or_the_value_that_it_replaces():
    content = plan({"token": "rotated-out"}, {"token": "rotated-in", "copy": "is new-key"})
    assert shown(content, "rotated-in").splitlines() == [
        "replace aws_db.main[0] (ID db-1)",
        '    copy: "is [redacted]"',
        "    login[0].key: (sensitive value)",
        '    token: [redacted] -> "[redacted]"',
        '    zone: "a" -> "b"  # forces replacement',
    ]


def test_a_rotated_secret_that_sorts_to_another_place_in_a_set_is_not_shown():
    content = plan({"set": ["middle", "rotated-out"]}, {"set": ["fresh-secret", "middle"]})
    assert shown(content, "fresh-secret").splitlines()[2:] == [
        '    set[0]: [redacted] -> "[redacted]"',
        '    set[1]: [redacted] -> "middle"',
        '    zone: "a" -> "b"  # forces replacement',
    ]


def test_a_variable_may_aim_a_provider_elsewhere_so_only_a_sensitive_one_can_change():
    approved = fingerprint(plan(account="staging", token="first"))
    assert fingerprint(plan(account="production", token="first")) != approved
    assert fingerprint(plan(account="staging", token="second")) == approved


@pytest.mark.parametrize("key", ["approve", "approvals", "Approval", "aproval"])
def test_a_mode_under_a_mistyped_name_stops_the_workspace(key):
    metadata = METADATA | {"annotations": {f"reconfleet.io/{key}": "destructive"}}
    with pytest.raises(WorkspaceError, match=f"{key} .* Rename it to reconfleet.io/approval"):
        approval.mode_of(Workspace(WORKSPACE.raw | {"metadata": metadata}), "never")


def test_a_reading_that_moves_by_itself_asks_for_no_new_approval():
    moved = plan({"restorable": "10:05"})
    assert (fingerprint(moved), shown(moved)) == (fingerprint(plan()), shown(plan()))


def test_anything_else_is_another_plan_even_if_it_reads_the_same():
    others = [plan(after={"login": [{"key": "third"}]}), plan(command="rm"), plan({"id": "db-2"})]
    found = [*map(fingerprint, [plan(), *others]), fingerprint(plan(), serial=2)]
    assert len(set(found)) == len(found)


@pytest.mark.parametrize(
    ("actions", "destructive"),
    [(["create", "delete"], True), (["delete"], True), (["update"], False), (["forget"], True)],
)
def test_whatever_deletes_or_forgets_is_destructive(actions, destructive):
    assert approval.needs_approval("destructive", plan(actions=actions)) is destructive


def test_a_plan_too_large_to_show_whole_still_names_every_resource():
    lines = shown(plan(after={"text": "x" * 900}, count=700)).splitlines()
    assert (lines[0], len(lines)) == ("Too large to show the attributes.", 701)


def test_arguments_that_shape_a_plan_go_to_the_plan():
    given = ["-var", "-a=1", "-parallelism", "2", "--target=x", "-refresh=false", "-lock=false"]
    assert split_arguments(given) == (
        ["-var", "-a=1", "--target=x", "-refresh=false"],
        ["-parallelism", "2", "-lock=false"],
    )


def test_a_log_keeps_no_value_and_a_provisioner_cannot_pass_for_a_resource():
    printed = [
        '      ~ input = "old" -> "new" # forces replacement',
        '          - "old" = 1',
        "a.b: Still destroying... [id=old, 10s elapsed]",
        "a.b (local-exec): c.d: Creating...",
        "a.b: Creation complete after 1m2s [id=new]",
        "Outputs:",
        'name = "new"',
    ]
    assert list(ValueFilter()(printed)) == [
        "      ~ input # forces replacement",
        "a.b: Still destroying... [10s elapsed]",
        "a.b (local-exec): c.d: Creating...",
        "a.b: Creation complete after 1m2s",
    ]
    assert list(creations(printed)) == [("a.b", "new")]
