"""Read what a module asks of init, without launching the CLI: its backend, providers and calls.

A mistake is safe. Init rejects a second backend, local state is refused after init, and the CLI
refuses to run if it needed an init that it did not get.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tasks.terraform.model import hcl

_USE_A_PROVIDER = ("resource", "data", "ephemeral", "action")
_EXPRESSION = re.compile(r"\b(var|local)\.")


@dataclass
class Declarations:
    """Those of one directory."""

    backend: str | None = None
    """The type of its backend, or `cloud`."""
    sources: set[str] = field(default_factory=set)
    requirements: set[str] = field(default_factory=set)
    """While these stay the same, so does all that init would do."""

    @property
    def local_sources(self) -> list[str]:
        return sorted(source for source in self.sources if source.startswith(("./", "../")))

    @property
    def uses_variables(self) -> bool:
        """Whether init itself needs values, which OpenTofu allows for a backend or a source."""
        return any(_EXPRESSION.search(text) for text in self.requirements)

    def add(self, name: str, content: bytes) -> None:
        if name.endswith(".json"):
            self._add_json(content)
            return
        if not hcl.is_valid(content):
            self.requirements.add(content.decode(errors="replace"))
        for block in hcl.blocks(content):
            self._add_block(block)

    def _add_block(self, block: hcl.Block) -> None:
        name = next(iter(block.labels), "")
        if block.type == "terraform":
            self.requirements.add(block.text)
            for inner in block.blocks:
                if inner.type in ("backend", "cloud"):
                    self.backend = next(iter(inner.labels), inner.type)
        elif block.type == "module":
            self._add_call(name, block.expression("source"), block.expression("version"))
            self.sources.add(block.string("source") or "")
        elif block.type in ("provider", *_USE_A_PROVIDER):
            self._add_provider(name, block.expression("provider"))
        elif block.type == "check":
            for inner in block.blocks:
                self._add_block(inner)

    def _add_json(self, content: bytes) -> None:
        try:
            roots = _objects(json.loads(content))
        except (ValueError, RecursionError):
            return  # The CLI reports it.
        for settings in _members(roots, "terraform"):
            self.requirements.add(json.dumps(settings))
            types = (name for name, _ in _labelled([settings], "backend"))
            self.backend = "cloud" if "cloud" in settings else next(types, self.backend)
        for name, calls in _labelled(roots, "module"):
            for call in calls:
                self._add_call(name, call.get("source"), call.get("version"))
                self.sources.add(str(call.get("source")))
        for type in ("provider", *_USE_A_PROVIDER):
            for name, _ in _labelled(roots, type):
                self._add_provider(name)

    def _add_call(self, name: str, source: object, version: object) -> None:
        self.requirements.add(f"module {name} {source} {version}")

    def _add_provider(self, type: str, chosen: str | None = None) -> None:
        """A resource's type starts with its provider's name, unless it has chosen another."""
        self.requirements.add(f"provider {chosen or type.partition('_')[0]}")


def configuration_files(names: Iterable[str], *, tofu: bool) -> list[str]:
    """Choose the files that the CLI reads. For OpenTofu, `a.tofu` takes the place of `a.tf`."""
    names = sorted(name for name in names if not name.startswith("."))
    chosen = {name: name for name in names if name.endswith((".tf", ".tf.json"))}
    for name in names if tofu else ():
        if name.endswith((".tofu", ".tofu.json")):
            chosen[".tf".join(name.rsplit(".tofu", 1))] = name
    return list(chosen.values())


def _objects(value: Any) -> list[dict[str, Any]]:
    """In Terraform's JSON, a block is an object or a list of them."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _members(parents: list[dict[str, Any]], type: str) -> list[dict[str, Any]]:
    return [block for parent in parents for block in _objects(parent.get(type))]


def _labelled(parents: list[dict[str, Any]], type: str) -> list[tuple[str, list[dict[str, Any]]]]:
    entries = (entry for block in _members(parents, type) for entry in block.items())
    return [(label, _objects(body)) for label, body in entries if label != "//"]
