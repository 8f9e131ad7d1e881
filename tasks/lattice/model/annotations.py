"""Read the annotations that users write. A value that cannot be read is refused."""

import re
from collections.abc import Collection, Mapping

from tasks.lattice.model import names
from tasks.lattice.model.desired import Refusal

REQUIRE_AUTH = "reconfleet.io/require-auth"
IDLE_TIMEOUT = "reconfleet.io/idle-timeout-seconds"
PRIORITY = re.compile(rf"{re.escape(names.PREFIX)}rule-(0|[1-9][0-9]*)-priority")

ON_GATEWAYS = (names.STANDALONE, REQUIRE_AUTH)
ON_ROUTES = (
    *ON_GATEWAYS,
    names.NAME_OVERRIDE,
    names.TAKEOVER,
    names.USER_TAGS,
    IDLE_TIMEOUT,
    names.RENAMED_FROM,
    names.UPGRADED,
    names.ASSIGNED_DOMAIN,
    names.SERVICE_ARN,
)
ON_EXPORTS = (
    names.FEDERATION,
    names.EXPORTED_PORTS,
    names.EXPORTED_SERVICE,
    names.EXPORTED_BY,
    names.USER_TAGS,
)
ON_IMPORTS = (names.IMPORT_NAME, names.IMPORT_VPC, names.IMPORT_CLUSTER, names.IMPORT_ARN)

Annotations = Mapping[str, str]

_OF_OTHER_CONTROLLERS = "reconfleet.io/cleanup-by"  # A plug-in with a cleanup leaves this.
_MANAGED_BY = re.compile(r"[0-9]{12}/.+/vpc-[0-9a-z]+")


def unreadable(key: str, text: str, remedy: str, reason: str = "UnsupportedValue") -> Refusal:
    return Refusal(reason, f"Annotation {key} is {text[:60]!r}. {remedy}")


def switch(annotations: Annotations, key: str) -> bool:
    text = annotations.get(key, "false")
    if (word := text.strip().lower()) not in ("true", "false"):
        raise unreadable(key, text, 'Use "true" or "false".')
    return word == "true"


def demands_auth(annotations: Annotations) -> bool:
    """A value that cannot be read counts as true, so that a typing mistake opens nothing."""
    return annotations.get(REQUIRE_AUTH, "false").strip().lower() != "false"


def is_standalone(annotations: Annotations) -> bool:
    return annotations.get(names.STANDALONE, "").strip().lower() == "true"


def whole_number(annotations: Annotations, key: str, least: int, most: int) -> int | None:
    if (text := annotations.get(key)) is None:
        return None
    if re.fullmatch(r"[0-9]{1,9}", text.strip()) and least <= int(text) <= most:
        return int(text)
    raise unreadable(key, text, f"Use a whole number from {least} to {most}.")


def checked_tags(annotations: Annotations, reason: str = "UnsupportedValue") -> dict[str, str]:
    """Read the `tags` annotation. A pair that AWS would refuse, or that we reserve, is refused."""
    for pair in filter(str.strip, annotations.get(names.USER_TAGS, "").split(",")):
        if not names.user_tags({names.USER_TAGS: pair}):
            raise Refusal(
                reason,
                f"Annotation {names.USER_TAGS} has {pair.strip()[:60]!r}. Write key=value, in "
                f"letters, digits, spaces and . : / = + - @ _, with a key of up to 128 characters "
                f"that starts with neither aws: nor {names.PREFIX}, and a value of up to 256.",
            )
    return names.user_tags(annotations)


def check_route(annotations: Annotations) -> None:
    """Raise Refusal at a value that would otherwise be taken for something else, or for nothing."""
    switch(annotations, names.STANDALONE)
    switch(annotations, REQUIRE_AUTH)
    checked_tags(annotations)
    if (holder := annotations.get(names.TAKEOVER)) and not _MANAGED_BY.fullmatch(holder):
        remedy = "Give the service's ManagedBy tag, which is <account>/<cluster>/<VPC id>."
        raise unreadable(names.TAKEOVER, holder, remedy)


def unknown(annotations: Annotations, known: Collection[str], where: str) -> str:
    """Name the keys under our prefixes that mean nothing here, as a misspelt one does."""
    ours = {key for key in annotations if key.startswith((names.PREFIX, "reconfleet.io/"))}
    keys = ", ".join(sorted(ours - {*known, _OF_OTHER_CONTROLLERS}))
    return keys and f"These annotations mean nothing on {where}: {keys}. Correct them."
