"""Fetch one commit with git. An unchanged branch or tag costs one request, a commit none."""

import base64
import binascii
import re
import shlex

from tasks.terraform.act.workdir import write_private
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.read.sources.address import Address
from tasks.terraform.read.sources.fetcher import Fetched, Fetcher, Revision

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_ABBREVIATED = re.compile(r"[0-9a-f]{4,39}")


def fetch_git(address: Address, fetcher: Fetcher) -> Fetched:
    ref = address.options.get("ref") or "HEAD"
    env = _ssh_environment(address, fetcher)
    checkout = fetcher.scratch / "checkout"
    checkout.mkdir()

    def git(*arguments: str) -> str:
        return fetcher.run(["git", *arguments], checkout, env)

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
        # Only history can expand a short commit, and not every server gives out less.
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


def _ssh_environment(address: Address, fetcher: Fetcher) -> dict[str, str]:
    if "sshkey" not in address.options:
        return {}
    try:
        key = base64.b64decode(address.options["sshkey"], validate=True)
    except (binascii.Error, ValueError) as error:
        raise WorkspaceError(
            "sshkey in spec.forProvider.module is not base64. Encode the whole private key."
        ) from error
    write_private(fetcher.scratch / "sshkey", key)
    ssh = fetcher.launcher.env.get("GIT_SSH_COMMAND", "ssh")
    return {"GIT_SSH_COMMAND": f"{ssh} -i {shlex.quote(str(fetcher.scratch / 'sshkey'))}"}
