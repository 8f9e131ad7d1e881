import io
import tarfile
import zipfile

import pytest

from tasks.terraform.act.workdir import clean_entrypoint
from tasks.terraform.model import limits
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.read.sources import tree
from tasks.terraform.read.sources.address import ModuleAddress, parse_address
from tasks.terraform.read.sources.archive import unpack


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "git::https://example.test/r.git//a/b?ref=v1&depth=1",
            ModuleAddress("git", "https://example.test/r.git", "a/b", {"ref": "v1", "depth": "1"}),
        ),
        ("git@example.test:o/r.git//a", ModuleAddress("git", "git@example.test:o/r.git", "a")),
        ("github.com/o/r/a//b", ModuleAddress("git", "https://github.com/o/r.git", "a/b")),
        ("git::file:///srv/r//a", ModuleAddress("git", "file:///srv/r", "a")),
        (
            "https://example.test/m//a?sig=a%2Fb&archive=zip",
            ModuleAddress("http", "https://example.test/m?sig=a%2Fb", "a", {"archive": "zip"}),
        ),
        (
            "s3::https://example.test/b/k//a?v=1",
            ModuleAddress("cli", "s3::https://example.test/b/k?v=1", "a"),
        ),
        ("/modules/vpc", ModuleAddress("local", "/modules/vpc")),
    ],
)
def test_addresses_are_read_as_terraform_reads_them(text, expected):
    assert parse_address(text) == expected


@pytest.mark.parametrize(
    "text",
    ["hashicorp/consul/aws", "../up", "git::-x", "git::/r?ref=--all", "git::/r//a/../..", "x::y"],
)
def test_an_address_that_we_cannot_fetch_safely_is_refused(text):
    with pytest.raises(WorkspaceError, match=r"spec\.forProvider\.module"):
        parse_address(text)


@pytest.mark.parametrize(
    ("given", "kept"), [("..", ""), ("../a", "a"), ("/a/./b/..", "a/b"), ("....//a", "..../a")]
)
def test_an_entrypoint_stays_in_the_work_directory(given, kept):
    assert clean_entrypoint(given) == kept


def install(tmp_path, members, subdirectory=""):
    """Unpack and copy a tar whose members are bytes for a file, and text for a link."""
    with tarfile.open(tmp_path / "module.tgz", "w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    unpack(tmp_path / "module.tgz", tmp_path / "unpacked", lambda: None)
    (tmp_path / "work").mkdir()
    tree.copy(tmp_path / "unpacked", subdirectory, tmp_path / "work")
    return tmp_path / "work"


@pytest.mark.parametrize(
    "members",
    [
        {"../outside": b"x"},
        {"up": "..", "up/outside": b"x"},
        {"up": "..", "up/outside": "x"},
        {"main.tf": "../module.tgz"},
    ],
)
def test_an_archive_cannot_reach_out_of_its_directory(tmp_path, members):
    with pytest.raises(WorkspaceError, match=r"leads out|cannot unpack"):
        install(tmp_path, members)
    assert {path.name for path in tmp_path.iterdir()} <= {"module.tgz", "unpacked", "work"}


def test_a_zip_member_with_an_absolute_path_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "module.zip", "w") as bundle:
        bundle.writestr(zipfile.ZipInfo(str(tmp_path / "outside")), "x")
    with pytest.raises(WorkspaceError, match="leads out"):
        unpack(tmp_path / "module.zip", tmp_path / "unpacked", lambda: None)
    assert not (tmp_path / "outside").exists()


def test_a_subdirectory_keeps_the_files_that_it_links_to(tmp_path):
    members = {"r/shared.tf": b"s", "r/a/up.tf": "../shared.tf", "r/a/same.tf": "up.tf"}
    work = install(tmp_path, members, "*/a")
    assert {file.name: file.read_text() for file in work.iterdir()} == {
        "up.tf": "s",
        "same.tf": "s",
    }


def test_a_modules_own_errored_state_is_left_out(tmp_path):
    work = install(tmp_path, {"main.tf": b"", "errored.tfstate": b"{}"})
    assert [file.name for file in work.iterdir()] == ["main.tf"]


@pytest.mark.parametrize("members", [{"big": bytes(5000)}, dict.fromkeys("abcd", b"")])
def test_an_archive_is_refused_before_it_unpacks_past_the_limits(tmp_path, monkeypatch, members):
    monkeypatch.setattr(limits, "MODULE_BYTES", 4096)
    monkeypatch.setattr(limits, "MODULE_FILES", 3)
    with pytest.raises(WorkspaceError, match="over the limit of 4 KiB or 3 files"):
        install(tmp_path, members)
    assert sum(file.stat().st_size for file in (tmp_path / "unpacked").iterdir()) == 0
