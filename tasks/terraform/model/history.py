"""Our own two kinds: the record of a run, and a request to plan a branch."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

API = "reconfleet.io/v1"
RUN, PLAN = "WorkspaceRun", "WorkspacePlan"
RUNNING, SUCCEEDED, FAILED, INTERRUPTED = "running", "succeeded", "failed", "interrupted"


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_defaults=True)


class Basis(_Model):
    """What a run was given. Comparing two shows what has changed in between."""

    uid: str = ""
    generation: int = 0
    module: str = Field("", description="A digest of spec.forProvider.module.")
    revision: str = ""
    inputs: dict[str, str] = Field({}, description="The version of each other input, by its name.")


class Ledger(_Model):
    """What one run must know of those before it, so that it needs to list nothing."""

    numbers: list[int] = Field([], description="Of the applies and destroys that are kept.")
    is_open: bool = Field(False, description="Whether the last of those has no result yet.")
    settled: Basis | None = Field(None, description="As of when it was last up to date.")
    outcome: str = Field("", description="A digest of how the last run ended.")
    written: str = ""


class RunSpec(_Model):
    """An apply or a destroy. Number 0 is the last run that did neither, and has the ledger."""

    workspace: str = ""
    number: int = 0
    action: str = "plan"
    result: str = ""
    attempts: int = 1
    started: str = ""
    cause: str = ""
    commit: str = ""
    edited_by: str = ""
    approved_by: str = ""
    summary: str = ""
    changes: list[str] = []
    log: str = ""
    ledger: Ledger | None = None


class PlanSpec(_Model):
    """Asks the fleet to plan a Workspace of this namespace, and to apply nothing."""

    group: str = Field(pattern=r"^(tf|opentofu)\.m\.upbound\.io$")
    workspace: str
    ref: str = Field(
        "", max_length=250, description="A branch, tag or commit, in place of its own."
    )


class PlanStatus(_Model):
    waiting: str = Field("", description="What it waits for.")
    plan: dict[str, Any] | None = Field(None, description="As `reconfleet plan --json` prints it.")
