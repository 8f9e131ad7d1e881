"""A Kubernetes object."""

from typing import Any


class Object(dict[str, Any]):
    """The object's JSON as a dictionary, with shortcuts. A part that is absent reads as empty."""

    @property
    def metadata(self) -> dict[str, Any]:
        return self.get("metadata") or {}

    @property
    def name(self) -> str:
        return str(self.metadata.get("name", ""))

    @property
    def namespace(self) -> str:
        """Empty for a cluster-scoped object."""
        return str(self.metadata.get("namespace", ""))

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.get("labels") or {}

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.get("annotations") or {}

    @property
    def spec(self) -> dict[str, Any]:
        return self.get("spec") or {}

    @property
    def status(self) -> dict[str, Any]:
        return self.get("status") or {}
