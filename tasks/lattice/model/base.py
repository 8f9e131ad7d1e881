"""What every model shares: camel-case fields, metadata, conditions and label selectors."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel


class KubeModel(BaseModel):
    # Validators are built on first use: the watcher imports these models and parses few of them.
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)


class Metadata(KubeModel):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: list[str] = Field(default_factory=list)


class KubeObject(KubeModel):
    kind: str = ""
    metadata: Metadata


class StatusCondition(KubeModel):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: str
    observed_generation: int | None = None


class ConditionsStatus(KubeModel):
    conditions: list[StatusCondition] = Field(default_factory=list)


class Requirement(KubeModel):
    key: str
    operator: str
    values: list[str] = Field(default_factory=list)

    def matches(self, labels: Mapping[str, str]) -> bool:
        listed = labels.get(self.key) in self.values
        present = self.key in labels
        outcomes = {"In": listed, "NotIn": not listed, "Exists": present}
        return (outcomes | {"DoesNotExist": not present}).get(self.operator, False)


class LabelSelector(KubeModel):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: list[Requirement] = Field(default_factory=list)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


def malformed(error: ValidationError) -> str:
    """Say what is wrong with an object that its CRD let through."""
    first = error.errors()[0]
    return f"{error.title} field {'.'.join(map(str, first['loc']))}: {first['msg']}. Correct it."
