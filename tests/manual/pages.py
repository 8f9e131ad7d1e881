"""Read the commands of a page of the manual, and what it says that they print."""

import re
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
WALKTHROUGHS = ["tutorial.md", *sorted(f"howto/{page.name}" for page in DOCS.glob("howto/*.md"))]

_NEEDS = {"# Needs AWS.": {"AWS"}, "# Needs Docker.": {"Docker"}}
_NEEDS["# Needs AWS and Docker."] = {"AWS", "Docker"}


@dataclass
class Block:
    commands: str
    expected: str = ""

    @property
    def needs(self):
        return _NEEDS.get(self.commands.partition("\n")[0], set())

    @property
    def stays_running(self):
        return self.commands.startswith("# Leave this running.\n")

    def missing_from(self, output):
        """The first expected line that the output lacks, in order. `...` stands for any text."""
        lines = (" ".join(line.split()) for line in output.splitlines())
        for expected in self.expected.splitlines():
            pattern = ".*".join(map(re.escape, " ".join(expected.split()).split("...")))
            if not any(re.fullmatch(pattern, line) for line in lines):
                return expected
        return None


def fences(text):
    """Each fenced block's language and body."""
    found = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert text.count("```") + text.count("~~~") == 2 * len(found), "A fence would be overlooked."
    return found


def blocks(text):
    found = []
    for language, body in fences(text):
        if language == "sh":
            found.append(Block(body))
        elif language == "text":
            assert not found[-1].expected, f"Its command has an output already:\n{body}"
            assert not found[-1].needs, f"Nothing would check:\n{body}"
            found[-1].expected = body
        else:
            assert language == "python", f"Nothing would run:\n{body}"
    return found
