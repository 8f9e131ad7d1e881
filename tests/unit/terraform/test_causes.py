"""What caused a change, who may be called its author, and what a namespace requires."""

import pytest

from app.cli.plan import as_markdown
from tasks.terraform.decide.causes import author, causes
from tasks.terraform.decide.namespace_rule import NamespaceRule, rule_of
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.history import Basis
from tasks.terraform.model.kinds import EDITED_BY, NAMESPACED_API
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.read.sources.address import at_ref

SETTLED = Basis(generation=3, module="m", revision="c1", inputs={"Secret db": "1"})


def signed(ref="main", **metadata):
    spec = {"forProvider": {"source": "Remote", "module": f"git::https://x.test/r?ref={ref}"}}
    metadata["annotations"] = {EDITED_BY: "ann"}
    return Workspace({"apiVersion": NAMESPACED_API, "metadata": metadata, "spec": spec})


@pytest.mark.parametrize(
    ("workspace", "changed", "why", "who"),
    [
        (signed(), {}, ["drift"], ""),
        (signed(), {"generation": 4}, ["edit"], "ann"),
        (signed(), {"generation": 5}, ["edit"], ""),
        (signed(), {"revision": "c2"}, ["commit"], ""),
        (signed(), {"generation": 4, "revision": "c2"}, ["edit", "commit"], ""),
        (signed("v2"), {"generation": 4, "module": "n", "revision": "c2"}, ["edit", "commit"], ""),
        (signed("c2"), {"generation": 4, "module": "n", "revision": "c2"}, ["edit"], "ann"),
        (signed(), {"generation": 4, "inputs": {"Secret db": "2"}}, ["edit", "Secret db"], ""),
        (signed(), {"generation": 4, "inputs": {"Secret other": "9"}}, ["edit"], "ann"),
        (signed(deletionTimestamp="now"), {"generation": 4}, ["deletion"], ""),
    ],
)
def test_only_one_signed_edit_and_nothing_else_has_an_author(workspace, changed, why, who):
    now = SETTLED.model_copy(update=changed)
    assert (causes(workspace, SETTLED, now), author(workspace, SETTLED, now)) == (why, who)


def test_a_workspace_that_ran_before_there_was_a_history_has_no_author():
    assert (causes(signed(), None, SETTLED), author(signed(), None, SETTLED)) == (["unknown"], "")


def test_a_second_person_makes_every_plan_wait_unless_a_label_says_which():
    second = {"reconfleet.io/second-person": "True", "team": "a"}
    assert rule_of("a", second) == NamespaceRule("always", True, True)
    rule = rule_of("a", second | {"reconfleet.io/approval": "destructive"})
    assert (rule.tighten("never"), rule.tighten("always")) == ("destructive", "always")


@pytest.mark.parametrize(
    "labels",
    [
        {"reconfleet.io/second-person": "yes"},
        {"reconfleet.io/second_person": "true"},
        {"reconfleet.io/approvals": "always"},
        {"reconfleet.io/approval": ""},
    ],
)
def test_a_mistyped_label_stops_the_workspace(labels):
    with pytest.raises(Halted, match="Its administrator must set"):
        rule_of("a", labels)


def test_another_ref_keeps_the_rest_of_the_address():
    module = "git::ssh://git@x.test/r.git//net?ref=v1&sshkey=a%2Bb"
    assert at_ref("Remote", module, "fix/a+b") == module.replace("ref=v1&", "") + "&ref=fix/a%2Bb"


def test_a_modules_text_cannot_leave_the_comments_fence_or_overfill_it():
    plan = {"kind": "W", "namespace": "a", "name": "b", "changes": [], "notes": [], "error": None}
    comment = as_markdown(plan | {"details": "````\n@everyone" + "x" * 70_000})
    assert "\n`````text\n````\n@everyone" in comment
    assert comment.endswith("\n`````")
    assert len(comment) < 65_536
