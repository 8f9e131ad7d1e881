"""Fetch a module from any kind of source."""

import hashlib
import html
import json
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.inputs import (
    FluxSource,
    InlineSource,
    ModuleSource,
    RemoteSource,
    Revision,
)
from tasks.terraform.read.sources import archive, tree
from tasks.terraform.read.sources.address import ModuleAddress, parse_address
from tasks.terraform.read.sources.download import Download, download, verify
from tasks.terraform.read.sources.fetcher import Fetched, Fetcher
from tasks.terraform.read.sources.git import fetch_git

_ARCHIVE_NAME = re.compile(r"\.(zip|tar|tar\.(gz|bz2|xz)|tgz|tbz2|txz)$")
_META_TAG = re.compile(r"<meta\s+name=[\"']terraform-get[\"']\s+content=[\"']([^\"']+)", re.I)
_MOST_REDIRECTS = 5


def fetch_module(source: ModuleSource, fetcher: Fetcher) -> Fetched:
    """Fetch into the fetcher's scratch directory, unless it has the current revision already."""
    return fetcher.launcher.call(_fetch, source, fetcher)


def _fetch(source: ModuleSource, fetcher: Fetcher) -> Fetched:
    match source:
        case InlineSource():
            return _fetch_inline(source, fetcher)
        case FluxSource():
            return _fetch_flux(source, fetcher)
        case RemoteSource():
            return _fetch_remote(source, fetcher)


def _fetch_inline(source: InlineSource, fetcher: Fetcher) -> Fetched:
    revision = Revision(hashlib.sha256(source.text.encode()).hexdigest())
    if revision == fetcher.known:
        return Fetched(revision)
    (fetcher.scratch / source.filename).write_text(source.text, encoding="utf-8")
    return Fetched(revision, fetcher.scratch)


def _fetch_flux(source: FluxSource, fetcher: Fetcher) -> Fetched:
    if source.digest and fetcher.known.id == source.digest:
        return Fetched(fetcher.known)
    got = download(source.url, fetcher)
    assert got is not None  # We sent no ETag.
    if source.digest:
        verify(got.file, source.digest)
    fetched = _unpacked(got, "", fetcher)
    return replace(fetched, revision=Revision(source.digest or fetched.revision.id))


def _fetch_remote(source: RemoteSource, fetcher: Fetcher) -> Fetched:
    address = parse_address(source.address)
    for _ in range(_MOST_REDIRECTS):
        outcome = _FETCH[address.kind](address, fetcher)
        if isinstance(outcome, Fetched):
            return outcome
        address = outcome
    raise WorkspaceError("spec.forProvider.module redirects too often. Give the last address.")


def _fetch_http(address: ModuleAddress, fetcher: Fetcher) -> Fetched | ModuleAddress:
    url = address.location
    named = "archive" in address.options or _ARCHIVE_NAME.search(urlsplit(url).path)
    if not named:
        url += ("&" if "?" in url else "?") + "terraform-get=1"
    got = download(url, fetcher, fetcher.known.etag if named else "")
    if got is None:
        return Fetched(fetcher.known)
    if not named and (got.redirect or not archive.is_archive(got.file)):
        return _redirect(address, got)
    if "checksum" in address.options:
        verify(got.file, address.options["checksum"])
    return _unpacked(got, address.subdirectory, fetcher)


def _redirect(origin: ModuleAddress, got: Download) -> ModuleAddress:
    with got.file.open(errors="replace") as page:
        tag = _META_TAG.search(page.read(1024 * 1024))
    target = got.redirect or (html.unescape(tag[1]) if tag else "")
    if target.startswith(("/", "./", "../")):
        target = urljoin(origin.location, target)
    address = parse_address(target) if target else None
    if address is None or address.kind == "local":
        raise WorkspaceError(
            "spec.forProvider.module serves neither an archive nor an X-Terraform-Get redirect to "
            "a remote address. For a repository, put git:: before it."
        )
    subdirectory = "/".join(filter(None, (address.subdirectory, origin.subdirectory)))
    return replace(address, subdirectory=subdirectory)


def _unpacked(got: Download, subdirectory: str, fetcher: Fetcher) -> Fetched:
    root = fetcher.scratch / "unpacked"
    archive.unpack(got.file, root, fetcher.raise_if_stopped)
    fetched = _by_content(root, subdirectory)
    return replace(fetched, revision=Revision(fetched.revision.id, got.etag))


def _fetch_local(address: ModuleAddress, fetcher: Fetcher) -> Fetched:
    root = Path(address.location).resolve()
    if not root.exists() or fetcher.scratch.resolve().is_relative_to(root):
        raise WorkspaceError(
            f"{address.location} is missing on the worker, or holds the work directories. Give "
            "the path of a module in the worker's image or on a volume."
        )
    if root.is_file():
        return _unpacked(Download(root, "", ""), address.subdirectory, fetcher)
    return _by_content(root, address.subdirectory)


def _fetch_with_cli(address: ModuleAddress, fetcher: Fetcher) -> Fetched:
    """Have the CLI fetch the address as the only module of a stub."""
    stub = {"module": {"fetched": {"source": address.location.replace("${", "$${")}}}
    (fetcher.scratch / "main.tf.json").write_text(json.dumps(stub))
    fetcher.run([fetcher.binary, "get", "-no-color"], fetcher.scratch)
    return _by_content(fetcher.scratch / ".terraform/modules/fetched", address.subdirectory)


def _by_content(root: Path, subdirectory: str) -> Fetched:
    tree.select(root, subdirectory)
    return Fetched(Revision(tree.digest(root)), root, subdirectory)


_FETCH = {"git": fetch_git, "http": _fetch_http, "local": _fetch_local, "cli": _fetch_with_cli}
