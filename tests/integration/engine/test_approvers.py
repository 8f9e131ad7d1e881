"""Who may read and approve a request, as the API server's RBAC and the chart's policy decide."""

import pytest

from app.api import Change, Controller, KubeError
from app.core.approvals import Approval, key_label, request_name
from app.core.keys import Kind
from app.kube.approvals import APPROVAL
from app.reports.approvals import given_approval
from tests.integration.engine.conftest import Probes
from tests.support import probes as probe_kinds
from tests.support.fleet import first_install
from tests.support.inline import Inline
from tests.support.teams import Person, admission_policy

BY, SECONDED = "reconfleet.io/approved-by", "reconfleet.io/seconded-by"


class Asker:
    """An object whose run asks for one change."""

    def __init__(self, sandbox, probes):
        first_install(sandbox)
        self.uid = probes.put("a")["metadata"]["uid"]
        self.key = Kind.of(probe_kinds.API, "Probe").key(probes.namespace, "a")
        controller = Controller(probe_kinds.API, "Probe")
        controller.reconcile(self._reconcile)
        self.inline, self._changes, self._requests = Inline(sandbox, [controller]), [], []

    def _reconcile(self, _, ctx):
        self._requests = ctx.ask_approval(self._changes)

    def run(self, *changes):
        self._changes = changes
        return self.inline.run(self.key).error

    def ask(self, **rule):
        assert self.run(Change("Melt it", "for good", **rule)) is None
        return self._requests[0]


@pytest.fixture
def asker(sandbox, probes):
    yield (made := Asker(sandbox, probes))
    made.run()


@pytest.fixture
def person(sandbox, probes):
    return lambda name, *roles: Person(sandbox, probes.namespace, name, *roles)


def id_of(request):
    return Approval([request]).id


def test_without_the_policy_a_name_is_unverified_and_no_second_person_can_be_had(asker, person):
    bob = person("bob", "approver")
    assert bob.run("approve", id_of(asker.ask(team=True))).code == 0
    assert asker.ask(team=True).approved_by == f"{bob.name} (unverified)"
    error = asker.run(Change("Melt it", team=True, second_person=True))
    assert "admission policy that vouches for who approves is not in force" in error
    assert asker.inline.fleet.approvals.requests(asker.key) == []


@pytest.mark.parametrize("is_approved", [False, True])
def test_a_request_that_the_last_release_stored_opens_whole(asker, kube, is_approved):
    name = request_name(asker.key, asker.uid, Change("Melt it", "for good"))
    notes = {"key": str(asker.key), "summary": "Melt it", "batch": ""}
    notes["asked-at"] = "2026-01-02T03:04:05+00:00"
    metadata = {"namespace": "default", "name": name}
    metadata["labels"] = {"reconfleet.io/approval-for": key_label(asker.key)}
    metadata["annotations"] = {f"reconfleet.io/{k}": v for k, v in notes.items()}
    body = {"metadata": metadata, "immutable": True}
    body["data"] = {"summary": "Melt it", "details": "for good"}
    uid = kube.create({"apiVersion": "v1", "kind": "ConfigMap", **body})["metadata"]["uid"]
    if is_approved:
        approval = {"metadata": {"annotations": {"reconfleet.io/approved": uid}}}
        kube.patch("v1", "ConfigMap", "default", name, approval)
    request = asker.ask(team=True)
    assert (request.uid, request.approved) == (uid, is_approved)
    assert asker.inline.fleet.approvals.change(request).details == "for good"


@pytest.mark.parametrize("rule", [{}, {"team": True, "second_person": True}])
def test_a_team_that_may_create_approvals_cannot_stand_in_for_a_stricter_one(asker, kube, rule):
    change, store = Change("Melt it", "for good", **rule), asker.inline.fleet.approvals
    genuine = kube.get(*APPROVAL, asker.key.namespace, asker.ask(team=True).name)
    metadata = {part: genuine["metadata"][part] for part in ("namespace", "labels", "annotations")}
    metadata["name"] = request_name(asker.key, asker.uid, change)
    asker.run()
    kube.create(genuine | {"metadata": metadata})
    with admission_policy(kube):
        assert store.approve(*store.requests(asker.key)).approved
        assert not asker.ask(**rule).approved


def test_a_request_is_named_as_the_last_release_named_it():
    key = Kind("g", "K").key("n", "a")
    assert (
        request_name(key, "u", Change("s", "d", team=True))
        == "reconfleet-approval-7d684839db2bc92260b830bc"
    )


class TestWithThePolicy:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def policy(kube):
        with admission_policy(kube):
            yield

    def test_approving_is_a_right_of_its_own_in_one_namespace(self, sandbox, kube, asker, person):
        id_, namespace = id_of(asker.ask(team=True)), asker.key.namespace
        ann, bob = person("ann", "editor"), person("bob", "approver")
        eve = Person(sandbox, Probes(sandbox, kube).namespace, "eve", "approver")
        assert "for good" in ann.run("show", id_).text
        assert "may not approve this" in ann.run("approve", id_).text
        assert "on your own machine" in ann.run("approve", id_, POD_NAME="worker-0").text
        for command in ("show", "approve"):
            assert "No approval" in eve.run(command, id_).text
            assert "cannot list" in eve.run(command, id_, "-n", namespace).text
        assert not asker.ask(team=True).approved

        assert bob.run("approve", id_) == (0, "Approved: Melt it\n")
        assert f"was approved by {bob.name}." in ann.run("show", id_).text
        request = asker.ask(team=True)
        assert (request.approved, request.approved_by) == (True, bob.name)
        asker.run()
        assert given_approval(asker.inline.fleet, id_) == {asker.key: bob.name}

    def test_what_affects_other_teams_is_the_administrators(self, asker, person):
        request = asker.ask()
        assert "No approval" in person("bob", "approver").run("approve", id_of(request)).text
        asker.inline.fleet.approvals.approve(request)
        assert asker.ask().approved_by == "admin"

    def test_a_team_whose_namespace_is_being_deleted_asks_the_administrator(self, asker, kube):
        hold = {"metadata": {"finalizers": ["test.reconfleet.io/hold"]}}
        kube.patch(probe_kinds.API, *asker.key[1:], hold)
        kube.delete("v1", "Namespace", "", asker.key.namespace)
        assert not asker.ask(team=True).team

    def test_the_author_is_refused_and_anyone_else_suffices(self, asker, person):
        ann, bob = person("ann", "approver"), person("bob", "approver")
        rule = {"team": True, "second_person": True, "author": ann.name}
        id_ = id_of(asker.ask(**rule))
        assert f"Refused: {ann.name} made the edit" in ann.run("approve", id_).text
        bob.run("approve", id_)
        assert asker.ask(**rule).approved

    def test_a_change_with_no_known_author_takes_two_people(self, asker, person):
        ann, bob = person("ann", "approver"), person("bob", "approver")
        rule = {"team": True, "second_person": True}
        id_ = id_of(asker.ask(**rule))
        assert ann.run("approve", id_) == (0, "Waits for a second person: Melt it\n")
        assert "Refused" in ann.run("approve", id_).text
        assert not asker.ask(**rule).approved
        bob.run("approve", id_)
        request = asker.ask(**rule)
        assert (request.approved, request.approved_by) == (True, f"{ann.name} and {bob.name}")

    def test_kubectl_can_do_no_more_than_the_command(self, asker, person):
        ann, bob = person("ann", "approver"), person("bob", "approver")
        request = asker.ask(team=True, second_person=True, author=ann.name)
        yes = {"reconfleet.io/approved": request.uid}
        refused = [
            (ann, "annotations", yes, "your own name"),
            (ann, "annotations", yes | {BY: bob.name}, "your own name"),
            (ann, "annotations", yes | {BY: ann.name}, "A second person"),
            (bob, "annotations", yes | {BY: bob.name, SECONDED: bob.name}, "A second person"),
            (ann, "annotations", {"reconfleet.io/author": ""}, "cannot be edited"),
            (ann, "annotations", {"reconfleet.io/second-person": None}, "cannot be edited"),
            (ann, "labels", {"reconfleet.io/approval-for": None}, "cannot be edited"),
        ]
        where = (*APPROVAL, asker.key.namespace, request.name)
        for who, part, values, why in refused:
            with pytest.raises(KubeError, match=why):
                who.kube.patch(*where, {"metadata": {part: values}})
        with pytest.raises(KubeError, match="cannot be edited"):
            ann.kube.patch(*where, {"data": {"details": "harmless"}})
