"""Name an object, whatever its API version, and find its shard."""

import hashlib
from typing import NamedTuple, Self

SHARDS = 64


class Kind(NamedTuple):
    group: str
    name: str

    @classmethod
    def of(cls, api_version: str, kind: str) -> Self:
        return cls(api_version.rpartition("/")[0], kind)

    def key(self, namespace: str, name: str) -> "Key":
        return Key(self.group, self.name, namespace, name)

    @property
    def is_custom(self) -> bool:
        """Whether the kind is a third party's, and not one that the Kubernetes project defines."""
        return "." in self.group and not self.group.endswith(".k8s.io")

    @property
    def label(self) -> str:
        """How people write it: `Workspace.tf.upbound.io`."""
        return f"{self.name}.{self.group}" if self.group else self.name

    def __str__(self) -> str:
        return f"{self.group}/{self.name}"


class Key(NamedTuple):
    """Names one object. A core kind has no group, and a cluster-scoped one no namespace."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = text.split("/", 3)
        if len(parts) != 4 or not (parts[1] and parts[3]):
            raise ValueError(f"{text!r} is not a key. A key is group/kind/namespace/name.")
        return cls(*parts)

    @property
    def type(self) -> Kind:
        return Kind(self.group, self.kind)

    @property
    def shard(self) -> int:
        """The key's shard, which is the same in every process and release, unlike `hash`."""
        digest = hashlib.blake2b(str(self).encode(), digest_size=8).digest()
        return int.from_bytes(digest) % SHARDS

    @property
    def label(self) -> str:
        """How people write it: `HTTPRoute shop/cart`."""
        path = f"{self.namespace}/{self.name}" if self.namespace else self.name
        return f"{self.kind} {path}"

    def __str__(self) -> str:
        return "/".join(self)
