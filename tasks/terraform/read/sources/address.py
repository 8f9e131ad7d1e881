"""Read a Remote module's address, in the syntax of Terraform's own module sources."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import quote, unquote, unquote_plus

from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.workspace import Workspace

_FORCED = re.compile(r"([A-Za-z0-9]+)::(.+)", re.DOTALL)
_FORGE = re.compile(r"((?:github\.com|gitlab\.com|bitbucket\.org)/[^/]+/[^/]+)(?:/(.*))?")
_SCP = re.compile(r"\w[\w.-]*@[\w.-]+:.+")
_BUCKET = re.compile(r"[^/]*(\.amazonaws\.com|googleapis\.com)/.+")
_OPTIONS = {"git": {"ref", "depth", "sshkey"}, "http": {"archive", "checksum"}}


@dataclass(frozen=True)
class ModuleAddress:
    kind: Literal["git", "http", "local", "cli"]
    """How it is fetched. `cli` is whatever only Terraform can: S3, GCS and Mercurial."""
    location: str = field(repr=False)
    subdirectory: str = ""
    options: dict[str, str] = field(default_factory=dict, repr=False)


def followed_by(workspace: Workspace) -> object:
    """Return what is equal for Workspaces that get the same revisions, as on one git branch."""
    with suppress(WorkspaceError):
        parameters = workspace.spec.for_provider
        if parameters.source == "Flux":
            return workspace.flux_key
        if parameters.source == "Remote":
            address = parse_address(parameters.module)
            return address.location.removesuffix(".git"), address.options.get("ref")
    return workspace.uid


def parse_address(text: str) -> ModuleAddress:
    text = text.strip()
    forced = _FORCED.fullmatch(text)
    getter, rest = (forced[1].lower(), forced[2]) if forced else ("", text)
    rest, _, query = rest.partition("?")
    location, subdirectory = _split_subdirectory(rest)
    if getter in ("", "git") and (forge := _FORGE.fullmatch(location)):
        getter, location = "git", f"https://{forge[1].removesuffix('.git')}.git"
        subdirectory = "/".join(filter(None, (forge[2], subdirectory)))
    subdirectory = _inside(subdirectory)
    if getter == "git" or (not getter and _is_git(location)):
        return _git(location, subdirectory, _split_query(query, "git")[0])
    if getter in ("", "http", "https") and location.startswith(("http://", "https://")):
        options, kept = _split_query(query, "http")
        return ModuleAddress("http", location + kept, subdirectory, options)
    if getter in ("", "file") and location.startswith(("/", "file:///")):
        path = unquote(location[7:]) if location.startswith("file:") else location
        return ModuleAddress("local", path, subdirectory)
    if getter in ("s3", "gcs", "hg") or (not getter and _BUCKET.fullmatch(location)):
        prefix = f"{getter}::" if getter else ""
        return ModuleAddress(
            "cli", prefix + location + (f"?{query}" if query else ""), subdirectory
        )
    raise WorkspaceError(
        f"spec.forProvider.module {text[:200]!r} is not a Remote address. Use git::URL, an http(s) "
        "archive, s3::, gcs::, hg:: or an absolute path. To use a registry module, call it from "
        "an Inline one."
    )


def at_ref(source: str, module: str, ref: str) -> str:
    """Return a git address with another ref in place of its own."""
    if source != "Remote" or parse_address(module).kind != "git":
        raise WorkspaceError("spec.forProvider.module is not a git address. Leave out --ref.")
    location, _, query = module.strip().partition("?")
    kept = [pair for pair in query.split("&") if pair and not pair.startswith("ref=")]
    return f"{location}?{'&'.join([*kept, f'ref={quote(ref)}'])}"


def _is_git(location: str) -> bool:
    return location.startswith(("git://", "ssh://")) or bool(_SCP.fullmatch(location))


def _git(location: str, subdirectory: str, options: dict[str, str]) -> ModuleAddress:
    ref = options.get("ref", "")
    if location.startswith("-") or re.search(r"^[-+]|[\s:*?\[\\]", ref):
        raise WorkspaceError(
            "spec.forProvider.module has a repository or ref that git would misread. Give a URL, "
            "and a branch, tag or commit as ?ref=."
        )
    return ModuleAddress("git", location, subdirectory, options)


def _split_subdirectory(text: str) -> tuple[str, str]:
    start = text.find("://") + 3 if "://" in text else 0
    path, _, subdirectory = text[start:].partition("//")
    return text[:start] + path, subdirectory


def _split_query(query: str, kind: str) -> tuple[dict[str, str], str]:
    """Take our options out, and leave the rest byte for byte, as a signed URL needs."""
    options, kept = {}, []
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name in _OPTIONS[kind]:
            options[name] = unquote(value) if name == "sshkey" else unquote_plus(value)
        else:
            kept.append(pair)
    return options, "?" + "&".join(kept) if kept else ""


def _inside(subdirectory: str) -> str:
    parts = PurePosixPath(subdirectory.strip("/")).parts
    if ".." in parts:
        raise WorkspaceError(
            f"the subdirectory {subdirectory!r} in spec.forProvider.module leaves the source. "
            "Remove the '..'."
        )
    return "/".join(parts)
