"""What a test may change about the simulated account. Defaults are instant and unthrottled."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
PageSize = Annotated[int, Field(ge=1, le=100)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Quotas(Section):
    services: NonNegativeInt = 2000
    target_groups: NonNegativeInt = 500
    service_networks: NonNegativeInt = 50
    services_per_network: NonNegativeInt = 500
    listeners_per_service: NonNegativeInt = 2
    rules_per_listener: NonNegativeInt = 10
    target_groups_per_service: NonNegativeInt = 10
    targets_per_target_group: NonNegativeInt = 1000
    tags_per_resource: NonNegativeInt = 50
    auth_policy_bytes: NonNegativeInt = 10240


class Fault(Section):
    operation: str = "*"
    resource: str = ""
    effect: Literal["error", "hang", "drop", "unsuccessful", "create_failed"] = "error"
    error: Annotated[str, Field(pattern=r"^[A-Za-z0-9.]+$")] = "InternalServerException"
    message: str = "Injected fault"
    hang_seconds: Amount = 3600
    count: NonNegativeInt | None = None
    probability: Annotated[float, Field(ge=0, le=1)] = 1
    seed: int = 0


class Config(Section):
    latency_ms: Amount = 0
    calls_per_second: Amount | None = 0
    tagging_calls_per_second: Amount | None = None
    create_seconds: Amount = 0
    delete_seconds: Amount = 0
    drain_seconds: Amount = 0
    release_seconds: Amount = 0
    tag_lag_seconds: Amount = 0
    healthy_seconds: Amount = 0
    token_seconds: Amount = 600
    credential_seconds: Annotated[float, Field(ge=0, le=43200)] = 3600
    identity_tokens: list[str] | None = None
    static_keys: list[str] | None = None
    unhealthy_targets: list[str] = []
    page_size: PageSize = 10
    max_page_size: PageSize = 100
    tagging_api: bool = True
    crowded: bool = False
    quotas: Quotas = Quotas()
    faults: list[Fault] = []

    def changed(self, changes: dict[str, Any]) -> "Config":
        """Apply `changes`, keeping the quotas that they leave out. Raises ValueError."""
        merged = self.model_dump() | changes
        if isinstance(merged["quotas"], dict):
            merged["quotas"] = self.quotas.model_dump() | merged["quotas"]
        try:
            return Config.model_validate(merged)
        except ValidationError as error:
            raise ValueError(_explain(error)) from None


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"{key} cannot be {problem['input']!r}. {problem['msg']}."
    sections: dict[str, type[Section]] = {"quotas": Quotas, "faults": Fault}
    known = sections.get(str(problem["loc"][0]), Config).model_fields
    return f"{key} is not a known key. Use one of: {', '.join(known)}."
