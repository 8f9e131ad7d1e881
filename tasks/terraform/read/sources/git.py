"""Fetch one commit with git. An unchanged branch or tag costs one request, a commit none."""

import base64
import binascii
import re
import shlex

from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.inputs import Revision
from tasks.terraform.read.sources.address import ModuleAddress
from tasks.terraform.read.sources.fetcher import Fetched, Fetcher

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_ABBREVIATED = re.compile(r"[0-9a-f]{4,39}")


def fetch_git(address: ModuleAddress, fetcher: Fetcher) -> Fetched:
    ref = address.options.get("ref") or "HEAD"
    env = _ssh_environment(address, fetcher)
    checkout = fetcher.scratch / "checkout"
    checkout.mkdir()

    def git(*arguments: str) -> str:
        try:
            return fetcher.run(["git", *arguments], checkout, env)
        except CommandFailed as failure:
            if "Host key verification failed" not in failure.text:
                raise
            raise WorkspaceError(
                "the git host's SSH key is unknown, or has changed. Check it, and put it in a "
                "credential named known_hosts in the ProviderConfig."
            ) from failure

    name, commit = None, ref
    if not _COMMIT.fullmatch(ref):
        listing = git("ls-remote", "--", address.location, ref, f"{ref}^{{}}")
        name, commit = _resolve(ref, listing)
    if fetcher.known.id.startswith(commit):
        return Fetched(fetcher.known)

    git("init", "--quiet")
    git("remote", "add", "origin", "--", address.location)
    try:
        git("fetch", "--quiet", "--depth=1", "origin", name or ref)
        commit = "FETCH_HEAD"
    except CommandFailed:
        # A short commit ID needs the history, and some servers refuse a shallow fetch.
        git("fetch", "--quiet", "--tags", "origin", *([name] if name else []))
    git("checkout", "--quiet", "--detach", commit, "--")
    if (checkout / ".gitmodules").exists():
        git("submodule", "update", "--quiet", "--init", "--recursive")
    return Fetched(Revision(git("rev-parse", "HEAD").strip()), checkout, address.subdirectory)


def _resolve(ref: str, listing: str) -> tuple[str | None, str]:
    """Return the full name of `ref` and its commit; a short commit has no name."""
    rows = (line.partition("\t") for line in listing.splitlines())
    commits = {name: commit for commit, _, name in rows}
    for name in (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if name in commits:
            return name, commits.get(f"{name}^{{}}", commits[name])
    if _ABBREVIATED.fullmatch(ref):
        return None, ref
    raise WorkspaceError(
        f"the repository has no branch or tag {ref!r}. Correct ?ref= in spec.forProvider.module."
    )


def _ssh_environment(address: ModuleAddress, fetcher: Fetcher) -> dict[str, str]:
    if "sshkey" not in address.options:
        return {}
    try:
        key = base64.b64decode(address.options["sshkey"], validate=True)
    except (binascii.Error, ValueError) as error:
        raise WorkspaceError(
            "sshkey in spec.forProvider.module is not base64. Encode the whole private key."
        ) from error
    key_file = fetcher.scratch / "sshkey"
    key_file.touch(mode=0o600, exist_ok=False)
    key_file.write_bytes(key)
    ssh = fetcher.launcher.env.get("GIT_SSH_COMMAND", "ssh")
    return {"GIT_SSH_COMMAND": f"{ssh} -i {shlex.quote(str(key_file))}"}
