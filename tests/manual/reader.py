"""Follow a page as its reader would: type each block into a shell, and look at what it prints."""

import itertools
import os
import re
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from app.sandbox.process import Process
from tests.manual.pages import DOCS, blocks
from tests.support.waiting import until

_SHELL = """
set -o pipefail
trap 'echo "$? $BASH_COMMAND" >> "$_step.failed"' ERR
for ((_n = 0; ; _n++)); do
  _step=$0/$_n
  until [ -e "$_step.sh" ]; do sleep 0.1; done
  . "$_step.sh" >> "$_step.out" 2>&1
  touch "$_step.done"
done
"""
_PLAN_HAS_CHANGES = r"2 .*reconfleet plan( .*)?"
_ONLY_LOOKS = r"reconfleet (status|explain|history) ?|kubectl .*\bget "
_PATIENCE_SECONDS = 60


def make_checkout(folder):
    """The parts of a checkout that the pages use, in a folder that they may write to."""
    folder.mkdir()
    (folder / ".venv").symlink_to(sys.prefix)
    for name in ("k8s", "tasks"):
        (folder / name).symlink_to(DOCS.parent / name)
    shutil.copytree(DOCS.parent / "examples", folder / "examples")
    return folder


class Terminal:
    """One bash in the checkout. It has none of the user's own configuration or credentials."""

    def __init__(self, checkout, **env):
        self.checkout = checkout
        self._home = Path(tempfile.mkdtemp(prefix="terminal-", dir=checkout.parent))
        self._steps = itertools.count()
        base = {"HOME": str(self._home), "TMPDIR": str(self._home), "PATH": os.environ["PATH"]}
        base["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
        base |= {"COLUMNS": "200", "AWS_EC2_METADATA_DISABLED": "true"}
        if supplied := os.environ.get("SANDBOX_BIN_DIR"):
            base["SANDBOX_BIN_DIR"] = supplied
        argv = ["bash", "-c", _SHELL, self._home]
        self._shell = Process("bash", argv, base | env, self._home / "log", cwd=checkout)

    def __enter__(self):
        self._shell.start()
        return self

    def __exit__(self, *_):
        self._shell.kill()

    def start(self, commands):
        step = self._home / str(next(self._steps))
        for suffix in (".out", ".failed"):
            step.with_suffix(suffix).touch()
        # The last line keeps a failure from being reported again, as that of the whole file.
        step.write_text(f"{commands}\n:\n")
        step.rename(step.with_suffix(".sh"))
        return step

    def run(self, commands):
        """Return what the commands printed. Each of them must succeed."""
        step = self.start(commands)
        until(step.with_suffix(".done").exists, 300, commands)
        output = step.with_suffix(".out").read_text()
        failed = step.with_suffix(".failed").read_text().splitlines()
        failed = [line for line in failed if not re.fullmatch(_PLAN_HAS_CHANGES, line)]
        assert not failed, f"These failed: {failed}\n{output}"
        return output


class Reader:
    """Leaving the `with` runs the blocks that remain, so a test cannot pass one over."""

    def __init__(self, page, terminal):
        self.terminal = terminal
        self.output = ""
        """What the last block printed."""
        self._blocks = [block for block in blocks((DOCS / page).read_text()) if not block.needs]
        self._other_terminals = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        with self._other_terminals:
            while self._blocks and not error:
                self._follow(self._blocks.pop(0))

    def stop_before(self, words):
        """Follow the page up to the next block that has these words."""
        while words not in self._blocks[0].commands:
            self._follow(self._blocks.pop(0))

    def copy_approval_id(self):
        listed = re.findall(r"^([0-9a-f]+) .* Apply Workspace ", self.output, re.MULTILINE)
        [found] = {*listed, *re.findall(r"`reconfleet show ([0-9a-f]+)", self.output)}
        self.terminal.run(f"ID={found}")

    def _follow(self, block):
        began = time.monotonic()
        self.output = self._leave_running(block) if block.stays_running else self._run(block)
        print(f"$ {block.commands}{self.output}({time.monotonic() - began:.0f} s)\n", flush=True)
        missing = block.missing_from(self.output)
        assert missing is None, f"The page promises {missing!r} from:\n{block.commands}"

    def _run(self, block):
        """A last command that only looks is repeated, as the fleet may not have acted yet."""
        output = first = self.terminal.run(block.commands)
        last, deadline = block.commands.splitlines()[-1], time.monotonic() + _PATIENCE_SECONDS
        while re.search(_ONLY_LOOKS, last) and block.missing_from(output):
            if time.monotonic() > deadline:
                break
            output = first + self.terminal.run(last)
        return output

    def _leave_running(self, block):
        terminal = self._other_terminals.enter_context(Terminal(self.terminal.checkout))
        step = terminal.start(block.commands)
        printed, ended = step.with_suffix(".out").read_text, step.with_suffix(".done").exists
        until(lambda: ended() or not block.missing_from(printed()), 400, block.commands)
        assert not ended(), printed()
        return printed()
