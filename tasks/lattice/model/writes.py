"""The calls that make AWS match a policy or a network. A run makes them, a plan prints them."""

from collections.abc import Mapping
from dataclasses import dataclass

from tasks.lattice.model import names
from tasks.lattice.model.desired import Json


@dataclass(frozen=True)
class Write:
    """One call that changes AWS. `what` names its subject in a plan and in Events."""

    operation: str
    what: str
    params: Json


def tagging(arn: str, what: str, has: Mapping[str, str], wanted: Mapping[str, str]) -> list[Write]:
    """Add the wanted tags, and leave the others."""
    missing = dict(wanted.items() - has.items())
    keys = ", ".join(sorted(key.removeprefix(names.PREFIX) for key in missing))
    write = Write("TagResource", f"tags of {what}: {keys}", {"resourceArn": arn, "tags": missing})
    return [write] if missing else []


def untagging(arn: str, what: str, keys: list[str]) -> list[Write]:
    label = f"tags of {what}: without {', '.join(key.removeprefix(names.PREFIX) for key in keys)}"
    return [Write("UntagResource", label, {"resourceArn": arn, "tagKeys": keys})] if keys else []


def retagging(
    arn: str, what: str, has: Mapping[str, str], wanted: Mapping[str, str]
) -> list[Write]:
    """Add the wanted tags, and remove the others that are outside the reserved prefixes."""
    extra = sorted(key for key in has if key not in wanted and not names.is_reserved(key))
    return untagging(arn, what, extra) + tagging(arn, what, has, wanted)
