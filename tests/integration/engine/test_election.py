"""A standby takes the Lease from a holder that is silent, but not for an outage of the server."""

import itertools
from unittest import mock

import pytest

from app.kube.client import Kube
from app.kube.errors import KubeError
from app.kube.lease import KubeLease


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
        clock.monotonic.side_effect = itertools.count(60, 2)
        assert [standby.hold() for _ in range(4)] == [False, False, False, True]
