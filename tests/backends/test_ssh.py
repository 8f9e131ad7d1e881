"""Modules from git over SSH, with the key and the known hosts in a Secret."""

import pytest

from tests.backends.servers import ssh_key, sshd
from tests.integration.terraform.servers import Repository
from tests.integration.terraform.test_sources import calls, says


@pytest.fixture
def server(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as found:
        yield found


def test_the_key_and_the_known_hosts_come_from_a_secret(project, replica, server):
    url, key, known_host = server
    repository = Repository(project.folder / "repository")
    repository.commit({"main.tf": says("private")})
    impostor = f"{known_host.split()[0]} {ssh_key(project.folder / 'impostor')[1]}"
    secret = project.add_secret("ssh", deploy=key.strip().replace("\n", "\r\n"), known_hosts="")
    ref = {"namespace": project.namespace, "name": "ssh"}
    credentials = [
        {"filename": name, "source": "Secret", "secretRef": ref | {"key": name}}
        for name in ("deploy", "known_hosts")
    ]
    project.config.patch({"spec": {"credentials": credentials}})
    address = f"git::{url}{repository.folder}"
    remote = project.add_workspace(address, "remote", source="Remote")
    nested = project.add_workspace(calls(address), "nested")
    for hosts in ("", impostor):
        secret.patch({"stringData": {"known_hosts": hosts}})
        assert "a credential named known_hosts" in replica.fail(remote)
        assert "Host key verification failed" in " ".join(replica.fail(nested).split())
    secret.patch({"stringData": {"known_hosts": known_host}})
    for workspace in (remote, nested):
        replica.converge(workspace)
        assert workspace.outputs == {"word": "private"}
