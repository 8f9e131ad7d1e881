"""Decide whose the auth of a service or a network is, and which writes an IAMAuthPolicy makes.

A tag on the resource names the policy that set its auth. Only that policy turns auth off.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from tasks.lattice.decide.bounds import TAGS_PER_RESOURCE
from tasks.lattice.model.base import Metadata
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.names import PREFIX
from tasks.lattice.model.policies import TargetResource
from tasks.lattice.model.writes import Write, tagging, untagging

POLICY_TAG = PREFIX + "IAMAuthPolicy"

_MOST_BYTES = 10 * 1024  # Lattice's quota. botocore's model allows ten times as much.
_ADOPTED = " adopted"


@dataclass(frozen=True)
class Holder:
    """The policy that a tag names. An adopter found auth on, so it never turns it off."""

    cluster: str
    namespace: str
    name: str
    is_adopter: bool = False

    @classmethod
    def of(cls, cluster: str, policy: Metadata) -> Self:
        # A tag's value has 256 characters.
        return cls(_fitted(cluster, 100), policy.namespace, _fitted(policy.name, 80))

    @classmethod
    def parse(cls, tag: str) -> Self:
        cluster, namespace, name = ["", "", *tag.removesuffix(_ADOPTED).rsplit("/", 2)][-3:]
        return cls(cluster, namespace, name, tag.endswith(_ADOPTED))

    def __str__(self) -> str:
        return f"{self.cluster}/{self.namespace}/{self.name}{_ADOPTED * self.is_adopter}"


@dataclass(frozen=True)
class Auth:
    """A resource's auth as it is in AWS."""

    resource: TargetResource
    is_required: bool
    document: object
    tags: Mapping[str, str]

    @property
    def holder(self) -> Holder | None:
        return Holder.parse(self.tags[POLICY_TAG]) if POLICY_TAG in self.tags else None


def parse_document(text: str) -> object:
    """Raises Refusal at a document that Lattice would refuse."""
    try:
        parsed = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise Refusal("Invalid", f"spec.policy is not JSON: {error}. Correct it.") from None
    if not isinstance(parsed, dict):
        raise Refusal("Invalid", "spec.policy is not a JSON object. Give it an IAM policy.")
    if (size := len(_on_one_line(parsed))) > _MOST_BYTES:
        raise Refusal(
            "Invalid",
            f"spec.policy has {size} bytes without white space, and Lattice allows {_MOST_BYTES}. "
            "Shorten it.",
        )
    return parsed


def held_as(auth: Auth, policy: Holder, document: object, is_recorded: bool) -> Holder | None:
    """Return how the policy holds the resource's auth, if it does.

    AWS's controller sets no tag, and leaves only a record in the policy's annotations. Anyone can
    copy that, so on a network it counts only together with the very same document.
    """
    if holder := auth.holder:
        return holder if replace(holder, is_adopter=False) == policy else None
    is_proved = auth.resource.route or (document is not None and auth.document == document)
    return policy if is_recorded and is_proved else None


def applying(auth: Auth, policy: Holder, document: object, is_recorded: bool) -> list[Write]:
    """Tag first, so that an interrupted run is still undone. Then the document, then the lock."""
    holder = held_as(auth, policy, document, is_recorded) or _taken_as(auth, policy, document)
    writes, resource = holding(auth, holder), auth.resource
    if auth.document != document:
        params = {"resourceIdentifier": resource.id, "policy": _on_one_line(document)}
        writes.append(Write("PutAuthPolicy", f"auth policy of {resource}", params))
    return writes if auth.is_required else [*writes, _auth_type(resource, "AWS_IAM")]


def _taken_as(auth: Auth, policy: Holder, document: object) -> Holder:
    """Return who holds auth once a policy that does not hold it has applied. Raises Refusal."""
    holder, is_service = auth.holder, auth.resource.route is not None
    is_local = holder is not None and holder.cluster == policy.cluster
    if not auth.is_required or (is_service and auth.document is None):
        return policy
    if holder and (is_service or (is_local and holder.namespace == policy.namespace)):
        return replace(policy, is_adopter=holder.is_adopter)
    if auth.document == document:
        # Two clusters may ask for one document. Taking the tag would have them take turns.
        return holder if holder and not is_local else replace(policy, is_adopter=True)
    setter = f"IAMAuthPolicy {holder.namespace}/{holder.name} of {holder.cluster}" if holder else ""
    raise Refusal(
        "Conflicted",
        f"The {auth.resource} has auth that {setter or 'someone else'} set. Manage it there, or "
        f"give it to this policy with the tag {POLICY_TAG}={policy}.",
    )


def holding(auth: Auth, holder: Holder) -> list[Write]:
    """A resource with no room for the tag goes without, because auth must not wait for that."""
    if auth.holder == holder or (not auth.holder and len(auth.tags) >= TAGS_PER_RESOURCE):
        return []
    return tagging(auth.resource.arn, str(auth.resource), auth.tags, {POLICY_TAG: str(holder)})


def undoing(auth: Auth, holder: Holder) -> list[Write]:
    if holder.is_adopter:
        return []  # The tag stays too. Without it, the policy's record would pass for ownership.
    resource = auth.resource
    writes = [_auth_type(resource, "NONE")] if auth.is_required else []
    if auth.document is not None:
        params = {"resourceIdentifier": resource.id}
        writes.append(Write("DeleteAuthPolicy", f"auth policy of {resource}", params))
    return writes + untagging(resource.arn, str(resource), [POLICY_TAG] if auth.holder else [])


def _auth_type(resource: TargetResource, auth_type: str) -> Write:
    what, params = f"auth type of {resource}: {auth_type}", {"authType": auth_type}
    if resource.route:
        return Write("UpdateService", what, params | {"serviceIdentifier": resource.id})
    return Write("UpdateServiceNetwork", what, params | {"serviceNetworkIdentifier": resource.id})


def _on_one_line(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))  # Lattice refuses newlines.


def _fitted(text: str, length: int) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return text if len(text) <= length else text[: length - len(digest)] + digest
