"""Tell whether a module declares a backend, without launching the CLI.

This is a scan, not a parser: python-hcl2 rejects modules that the CLI accepts, such as one with
`a = /* note */ 1` or a non-ASCII name. A mistake is safe either way, since init rejects a second
backend, and local state is refused after init.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*|//[^\n]*|/\*.*?(?:\*/|\Z))
      | <<-?(?P<heredoc>[\w-]+)\r?\n
      | [\w-]+ | [{}"=\n]""",
    re.VERBOSE | re.DOTALL,
)
_IN_STRING = re.compile(r'\\.|\$\$\{|%%\{|[$%]\{|"', re.DOTALL)


def declared_backend(directory: Path, *, tofu: bool) -> str | None:
    """Return the type of the backend that the files in `directory` declare, or `cloud`."""
    found = None
    for file in _configuration_files(directory, tofu):
        text = file.read_text(encoding="utf-8", errors="replace")
        if "backend" in text or "cloud" in text:
            found = (backend_in_json if file.suffix == ".json" else backend_in_hcl)(text) or found
    return found


def _configuration_files(directory: Path, tofu: bool) -> list[Path]:
    files = {file.name: file for file in sorted(directory.iterdir()) if file.is_file()}
    chosen = {name: file for name, file in files.items() if name.endswith((".tf", ".tf.json"))}
    if tofu:
        for name, file in files.items():
            if name.endswith((".tofu", ".tofu.json")):
                chosen[".tf".join(name.rsplit(".tofu", 1))] = file
    return [file for name, file in chosen.items() if not name.startswith(".")]


def backend_in_hcl(text: str) -> str | None:
    blocks: list[list[str]] = []
    header: list[str] = []
    for token in _tokens(text):
        if token == "{":
            if blocks == [["terraform"]]:
                if header == ["cloud"]:
                    return "cloud"
                if len(header) == 2 and header[0] == "backend" and header[1] != "=":
                    return header[1].strip('"')
            blocks.append(header)
        elif token == "}":
            del blocks[-1:]
        header = [] if token in ("{", "}", "\n") else [*header[-3:], token]
    return None


def _tokens(text: str) -> Iterator[str]:
    position = 0
    while match := _TOKEN.search(text, position):
        position = match.end()
        if match["heredoc"]:
            end = re.compile(rf"^[ \t]*{match['heredoc']}[ \t\r]*$", re.MULTILINE)
            closing = end.search(text, position)
            position = closing.end() if closing else len(text)
        elif match["comment"]:
            continue
        elif match[0] == '"':
            position = _end_of_string(text, position)
            yield text[match.start() : position]
        else:
            yield match[0]


def _end_of_string(text: str, position: int) -> int:
    """Skip a quoted template, whose interpolations may hold braces and further strings."""
    nesting = ['"']
    while nesting:
        pattern = _IN_STRING if nesting[-1] == '"' else _TOKEN
        match = pattern.search(text, position)
        if match is None:
            return len(text)
        position, token = match.end(), match[0]
        if token == ('"' if nesting[-1] == '"' else "}"):
            nesting.pop()
        elif token in ('"', "{", "${", "%{"):
            nesting.append(token)
    return position


def backend_in_json(text: str) -> str | None:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    for root in _objects(document):
        for settings in _objects(root.get("terraform")):
            if "cloud" in settings:
                return "cloud"
            for backend in _objects(settings.get("backend")):
                return next((name for name in backend if name != "//"), None)
    return None


def _objects(value: Any) -> list[dict[str, Any]]:
    """In Terraform's JSON, a block is an object or a list of them."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]
