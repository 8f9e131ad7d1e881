"""The published IAM policy allows every call that tasks/lattice can make, and no other."""

import ast
import json
from pathlib import Path

import botocore.session

ROOT = Path(__file__).parents[3]
IAM_PREFIXES = {"vpc-lattice": "vpc-lattice", "resourcegroupstaggingapi": "tag", "acm": "acm"}
AUTHORISED_AS = {"vpc-lattice:BatchUpdateRule": "vpc-lattice:UpdateRule"}
NEEDS_NO_PERMISSION = {"GetCallerIdentity"}


def nodes():
    for path in (ROOT / "tasks/lattice").rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text()))


def actions_by_operation():
    session, actions = botocore.session.get_session(), {}
    for api, prefix in reversed(IAM_PREFIXES.items()):
        for operation in session.get_service_model(api).operation_names:
            actions[operation] = AUTHORISED_AS.get(action := f"{prefix}:{operation}", action)
    return actions


def test_the_policy_allows_exactly_the_operations_named_in_the_code():
    actions = actions_by_operation()
    texts = {node.value for node in nodes() if isinstance(node, ast.Constant)}
    needed = {actions[text] for text in texts & actions.keys()}
    statements = json.loads((ROOT / "k8s/iam-policy.json").read_text())["Statement"]
    allowed = {statement["Sid"]: set(statement["Action"]) for statement in statements}
    reads = {action for action in needed if action.split(":")[1].startswith(("Get", "List"))}
    assert allowed["Read"] == reads
    assert allowed["Write"] == needed - reads


def test_no_call_builds_its_operations_name_or_uses_another_api():
    """Either would hide it from the test above."""
    known = actions_by_operation().keys() | NEEDS_NO_PERMISSION
    firsts = [
        node.args[0]
        for node in nodes()
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith(("aws.call", "aws.write", ".items", "Write"))
        and node.args
    ]
    assert len(firsts) > 20
    for first in firsts:
        is_passed_on = isinstance(first, ast.Name | ast.Attribute)
        assert is_passed_on or getattr(first, "value", None) in known, ast.unparse(first)
