"""The Lattice controller's settings, named as the AWS Gateway API controller names them."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from app.api import Concurrency, EnvSettings, Switch, WholeNumber

_LEAST_RESYNC_SECONDS = 60

Quota = Annotated[WholeNumber, Field(ge=1, description="the account's quota, a whole number")]


class LatticeSettings(EnvSettings):
    region: str = Field(
        pattern=r"^[a-z]+(-[a-z]+)+-[0-9]+$", description="an AWS region, such as us-west-2"
    )
    cluster_name: str = Field(
        pattern=r"^[\w.:/=+@-]{1,200}$",
        description="the cluster's name, in letters, digits and . : / = + @ _ -",
    )
    cluster_vpc_id: str = Field(
        pattern=r"^vpc-([0-9a-z]{8}|[0-9a-z]{17})$",
        description="the id of the cluster's VPC, such as vpc-0123456789abcdef0",
    )
    aws_account_id: str = Field("", pattern=r"^([0-9]{12})?$", description="12 digits")
    lattice_endpoint: str | None = Field(
        None, pattern=r"^https?://[^\s/]+\S*$", description="an http:// or https:// URL"
    )
    default_service_network: str = Field(
        "",
        pattern=r"^([a-z0-9]+(-[a-z0-9]+)*)?$",
        description="a network's name, in lower-case letters, digits and single hyphens",
    )
    enable_service_network_override: Switch = False
    disable_tagging_service_api: Switch = False
    route_max_concurrent_reconciles: Concurrency = 1
    route_matching: Literal["list-order", "gateway-api"] | None = Field(
        None, description="list-order or gateway-api"
    )
    removal_breaker: Switch = True
    removal_breaker_services: WholeNumber = Field(5, description="a whole number")
    removal_breaker_percent: WholeNumber = Field(
        30, le=100, description="a whole number from 0 to 100"
    )
    reconcile_default_resync_seconds: WholeNumber = Field(
        300, description=f"0 for no resync, or a whole number from {_LEAST_RESYNC_SECONDS} up"
    )
    target_group_gc_interval_seconds: WholeNumber = Field(
        30, ge=1, le=86400, description="a whole number from 1 to 86400"
    )
    lattice_listeners_per_service: Quota = 2
    lattice_rules_per_listener: Quota = 10
    lattice_target_groups_per_service: Quota = 10
    lattice_targets_per_group: Quota = 1000

    @field_validator("route_matching", mode="before")
    @classmethod
    def _any_case(cls, value: str | None) -> str | None:
        return value and value.strip().lower()

    @field_validator("reconcile_default_resync_seconds")
    @classmethod
    def _off_or_slow(cls, seconds: int) -> int:
        if 0 < seconds < _LEAST_RESYNC_SECONDS:
            raise ValueError("too short")
        return seconds

    @model_validator(mode="after")
    def _override_needs_a_network(self) -> Self:
        if self.enable_service_network_override and not self.default_service_network:
            raise ValueError(
                "ENABLE_SERVICE_NETWORK_OVERRIDE is true, but DEFAULT_SERVICE_NETWORK is not set. "
                "Set it to the network that every Gateway is to mean."
            )
        return self

    def network_of(self, gateway_name: str) -> str:
        """The name or id of the service network that a Gateway stands for."""
        overridden = self.enable_service_network_override
        return self.default_service_network if overridden else gateway_name
