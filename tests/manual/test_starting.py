"""The pages that start from nothing."""

import re

import pytest

from tests.manual.reader import Reader, Terminal

pytestmark = pytest.mark.timeout(900)


def test_the_tutorial_goes_as_it_says(checkout):
    with Terminal(checkout) as terminal, Reader("tutorial.md", terminal) as page:
        page.stop_before("reconfleet status")
        terminal.run(re.search(r"set -a; .*", page.output)[0])
        page.stop_before("reconfleet show")
        page.copy_approval_id()


def test_the_fleet_installs_without_helm_and_is_removed(cluster):
    with cluster.terminal() as terminal, Reader("howto/install-without-helm.md", terminal) as page:
        page.stop_before("--replicas=0")
        terminal.run("kubectl -n reconfleet exec deploy/reconfleet-worker -- reconfleet status")
    assert cluster.kube.list("apps/v1", "Deployment", "reconfleet") == []
