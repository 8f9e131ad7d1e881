import hashlib
import io
import json
import shutil
import socket
import subprocess
import sys
import tarfile

import pytest

from app.sandbox import binaries
from app.sandbox.errors import SandboxError


@pytest.fixture(autouse=True)
def channel(tmp_path, monkeypatch):
    """An empty cache, and a channel on disk whose only package is a pretend etcd."""
    folder = tmp_path / "channel" / "noarch"
    folder.mkdir(parents=True)
    index = {"name": "etcd", "version": binaries.PROGRAMS["etcd"].version, "build": "0"}
    index |= {"build_number": 0, "subdir": "noarch", "depends": []}
    paths = {"paths_version": 1, "paths": [{"_path": "bin/etcd", "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths)}
    archive = folder / f"etcd-{index['version']}-0.tar.bz2"
    with tarfile.open(archive, "w:bz2") as tar:
        for name, text in (files | {"bin/etcd": "pretend"}).items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    index["sha256"] = hashlib.sha256(archive.read_bytes()).hexdigest()
    (folder / "repodata.json").write_text(json.dumps({"packages": {archive.name: index}}))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("SANDBOX_BIN_DIR", raising=False)
    monkeypatch.setattr(binaries, "CHANNEL", folder.parent.as_uri())
    return folder.parent


def test_processes_that_start_together_download_once(channel):
    code = (
        "import sys; from app.sandbox import binaries; binaries.CHANNEL = sys.argv[1];"
        "print(binaries.tool('etcd').read_text())"
    )
    argv = [sys.executable, "-c", code, channel.as_uri()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    children = [subprocess.Popen(argv, **pipes) for _ in range(3)]
    outputs, progress = zip(*(child.communicate() for child in children), strict=True)
    assert outputs == ("pretend\n",) * 3
    assert "".join(progress).count("[1/1] etcd") == 1


def test_a_cached_program_needs_no_channel(channel):
    path = binaries.tool("etcd")
    shutil.rmtree(channel)
    assert binaries.tool("etcd") == path


def test_an_interrupted_download_is_done_again():
    leftover = binaries.PROGRAMS["etcd"].prefix / "bin" / "etcd"
    leftover.parent.mkdir(parents=True)
    leftover.write_text("pre")
    assert binaries.tool("etcd").read_text() == "pretend"


def test_a_supplied_program_wins_but_one_on_the_path_does_not(tmp_path, monkeypatch):
    mine = tmp_path / "etcd"
    mine.touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert binaries.tool("etcd") != mine
    monkeypatch.setenv("SANDBOX_BIN_DIR", str(tmp_path))
    assert binaries.tool("etcd") == mine


def test_a_mistyped_folder_of_programs_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDBOX_BIN_DIR", str(tmp_path / "typo"))
    with pytest.raises(SandboxError, match=r"SANDBOX_BIN_DIR=.*typo is not a folder"):
        binaries.tool("etcd")


def test_a_platform_with_no_build_is_told_what_to_supply():
    with pytest.raises(SandboxError, match=r"no build of opentofu.*put tofu .*SANDBOX_BIN_DIR"):
        binaries.tool("tofu")


def test_a_failed_download_says_what_to_do(monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setattr(binaries, "CHANNEL", f"http://127.0.0.1:{refusing.getsockname()[1]}/c")
        with pytest.raises(SandboxError, match=r"(?s)Could not download etcd.*Check the network"):
            binaries.tool("etcd")


def test_a_corrupt_download_is_not_kept(channel):
    next(channel.rglob("*.tar.bz2")).write_bytes(b"garbage")
    with pytest.raises(SandboxError, match="Could not download etcd"):
        binaries.tool("etcd")
    assert not binaries.PROGRAMS["etcd"].marker.exists()


def test_an_unwritable_cache_names_the_setting(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(SandboxError, match="Set XDG_CACHE_HOME"):
        binaries.tool("etcd")
