"""Read what an administrator requires of a namespace's plans, from the Namespace's labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from tasks.terraform.decide.approval import ALWAYS, DESTRUCTIVE, NEVER
from tasks.terraform.model import kinds
from tasks.terraform.model.errors import Halted

_SECOND_PERSON, _BRANCH_PLANS = "reconfleet.io/second-person", "reconfleet.io/branch-plans"
_MODES = (NEVER, DESTRUCTIVE, ALWAYS)
_VALUES = {
    kinds.APPROVAL: (DESTRUCTIVE, ALWAYS),
    _SECOND_PERSON: ("true", "false"),
    _BRANCH_PLANS: ("unreviewed",),
}


@dataclass(frozen=True)
class NamespaceRule:
    least_mode: str = NEVER
    second_person: bool = False
    reviews_branches: bool = False
    """Whether a commit must be approved before it is planned."""

    def tighten(self, mode: str) -> str:
        return max(mode, self.least_mode, key=_MODES.index)


def rule_of(namespace: str, labels: Mapping[str, str]) -> NamespaceRule:
    """A mistyped name or value stops the Workspace, since its author meant to protect it."""
    given = {name: value.lower() for name, value in labels.items() if name.startswith("reconfleet")}
    for name, value in given.items():
        for meant in get_close_matches(name, _VALUES, n=1, cutoff=0.9):
            if name != meant or value not in _VALUES[meant]:
                allowed = " or ".join(_VALUES[meant])
                raise Halted(
                    f"halted: the Namespace {namespace} has the label {name}={value}. Its "
                    f"administrator must set {meant} to {allowed}, or remove it."
                )
    second_person = given.get(_SECOND_PERSON) == "true"
    least = given.get(kinds.APPROVAL, ALWAYS if second_person else NEVER)
    return NamespaceRule(least, second_person, second_person and _BRANCH_PLANS not in given)
