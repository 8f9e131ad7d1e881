"""Read the blocks of an HCL file, and the attributes that are plain strings."""

import json
from dataclasses import dataclass

import tree_sitter_hcl
from tree_sitter import Language, Node, Parser

_HCL = Language(tree_sitter_hcl.language())


@dataclass(frozen=True)
class Block:
    _node: Node

    @property
    def text(self) -> str:
        return _text(self._node)

    @property
    def type(self) -> str:
        return _text(self._node.children[0])

    @property
    def labels(self) -> list[str]:
        words = [node for node in self._node.children if node.type in ("identifier", "string_lit")]
        return [_text(word).strip('"') for word in words[1:]]

    @property
    def blocks(self) -> list["Block"]:
        return [Block(node) for node in _members(self._node, "block")]

    def expression(self, name: str) -> str | None:
        """Return an attribute's value as it is written."""
        for attribute in _members(self._node, "attribute"):
            if _text(attribute.children[0]) == name:
                return _text(attribute.children[-1])
        return None

    def string(self, name: str) -> str | None:
        """Return an attribute's value, if that is a quoted string."""
        try:
            value = json.loads(self.expression(name) or "")
        except ValueError:
            return None
        return value if isinstance(value, str) else None


def is_valid(data: bytes) -> bool:
    return not Parser(_HCL).parse(data).root_node.has_error


def blocks(data: bytes) -> list[Block]:
    """Return a file's top-level blocks. What does not parse is left out, for the CLI to report."""
    return Block(Parser(_HCL).parse(data).root_node).blocks


def _members(parent: Node, type: str) -> list[Node]:
    bodies = (child for child in parent.children if child.type == "body")
    return [node for body in bodies for node in body.children if node.type == type]


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
