"""A standby takes the Lease from a holder that is silent, but not for an outage of the server."""

from unittest import mock

import pytest

from app.kube.client import Kube
from app.kube.errors import KubeError
from app.kube.lease import LEASE, KubeLease
from tests.support.waiting import until


def test_only_time_in_which_the_server_answered_counts_against_the_holder(sandbox):
    kube = Kube(sandbox.env["KUBECONFIG"])
    leader, standby = (KubeLease(kube, "default", "outage", name, 5) for name in ("a", "b"))
    assert leader.hold()
    with mock.patch("app.kube.lease.time") as clock:
        clock.monotonic.return_value = 1
        assert not standby.hold()
        with (
            mock.patch.object(Kube, "get", side_effect=KubeError("No answer.")),
            pytest.raises(KubeError),
        ):
            standby.hold()
        for seconds in (60, 62, 64, 66):
            clock.monotonic.return_value = seconds
            assert standby.hold() == (seconds == 66)


def test_a_write_that_timed_out_and_lands_late_is_not_taken_for_a_rival(kube):
    leader = KubeLease(kube, "default", "late", "a", 5)
    assert leader.hold()
    with (
        mock.patch.object(Kube, "replace", side_effect=KubeError("No answer.")) as timed_out,
        pytest.raises(KubeError),
    ):
        leader.hold()
    late, get = [timed_out.call_args.args[0]], Kube.get

    def land_after_the_read(*arguments):
        found = get(*arguments)
        if late:
            kube.replace(late.pop())
        return found

    with mock.patch.object(Kube, "get", land_after_the_read):
        assert leader.hold()


def test_a_lease_that_is_no_longer_renewed_is_taken_over(kube):
    dead, next_one = (KubeLease(kube, "default", "lapsing", who, 1) for who in ("dead", "next"))
    assert dead.hold()
    assert not next_one.hold()
    until(next_one.hold)
    assert kube.get(*LEASE, "default", "lapsing")["spec"]["leaseTransitions"] == 1
