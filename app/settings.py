"""Read settings from the environment and `.env`. The environment wins.

An empty value means the default. A bad one raises a FleetError that names it.
"""

import difflib
import os
import re
import socket
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from dotenv import dotenv_values
from pydantic import BeforeValidator, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.core.errors import FleetError
from app.core.redis_url import remedy_for, without_password

LONGEST_LEASE_SECONDS = 15


def _digits_only(value: object) -> object:
    if isinstance(value, str) and not re.fullmatch(r"\s*[0-9]+\s*", value):
        raise ValueError("not a whole number")
    return value


WholeNumber = Annotated[int, BeforeValidator(_digits_only)]
Concurrency = Annotated[
    WholeNumber, Field(ge=1, le=500, description="a whole number from 1 to 500")
]
Port = Annotated[WholeNumber, Field(le=65535, description="a port number, or 0 for any free one")]
Switch = Annotated[bool, Field(description="true or false")]
Namespaces = Annotated[
    str,
    Field(
        pattern=r"^([,\s]*[a-z0-9][a-z0-9,\s-]*)?$",
        description="names of namespaces, with commas between",
    ),
]


class EnvSettings(BaseSettings):
    """A group of settings. A field's description says what is allowed, and ends up in errors."""

    model_config = SettingsConfigDict(
        env_ignore_empty=True, extra="ignore", frozen=True, str_strip_whitespace=True
    )

    @classmethod
    def load(cls) -> Self:
        load_dotenv()
        try:
            return cls()
        except ValidationError as error:
            raise FleetError("\n".join(map(cls._complaint, error.errors()))) from None

    @classmethod
    def names(cls) -> list[str]:
        return [name.upper() for name in cls.model_fields]

    @classmethod
    def _complaint(cls, problem: Any) -> str:
        if not problem["loc"]:
            return str(problem["msg"]).removeprefix("Value error, ")
        field = str(problem["loc"][0]).lower()
        known = cls.model_fields.get(field)
        allowed = known.description if known and known.description else None
        if problem["type"] == "missing":
            return f"{field.upper()} is not set. Set it to {allowed or 'a value'}."
        value = without_password(os.environ.get(field.upper(), str(problem["input"])))
        remedy = f"Set it to {allowed}" if allowed else problem["msg"].removeprefix("Value error, ")
        return f"{field.upper()}={value!r} is not allowed. {remedy.rstrip('.')}."


class Settings(EnvSettings):
    """The engine's own settings. Each controller keeps its own beside it."""

    controllers: str = "lattice,terraform"
    redis_url: str = "redis://127.0.0.1:6379/0"
    redis_sentinel_master: str = "mymaster"
    redis_sentinel_password: str = ""
    kubeconfig: str = ""
    watch_namespaces: Namespaces = ""
    predecessor_namespaces: Namespaces = ""
    pod_name: str = ""
    pod_namespace: str = ""
    bind_address: str = "127.0.0.1"
    metrics_port: Port = 8080
    health_port: Port = 8081
    log_level: Literal["debug", "info", "warn", "warning", "error"] = Field(
        "info", description="debug, info, warn or error"
    )
    key_lease_seconds: WholeNumber = Field(
        7, ge=5, le=LONGEST_LEASE_SECONDS, description="a whole number from 5 to 15"
    )
    watcher_lease_seconds: WholeNumber = Field(
        5, ge=4, le=60, description="a whole number from 4 to 60"
    )
    dev_mode: Switch = False
    record_history: Switch = False

    @field_validator("log_level", mode="before")
    @classmethod
    def _any_case(cls, value: str) -> str:
        return value.strip().lower()

    @field_validator("redis_url")
    @classmethod
    def _redis_url(cls, value: str) -> str:
        if remedy := remedy_for(value):
            raise ValueError(remedy)
        return value

    @property
    def replica(self) -> str:
        return self.pod_name or f"{socket.gethostname()}-{os.getpid()}"

    @property
    def namespace(self) -> str:
        """Where the fleet keeps its own objects."""
        return self.pod_namespace or "default"

    @property
    def namespaces(self) -> tuple[str, ...]:
        """The namespaces whose objects the fleet looks after. Empty means the whole cluster."""
        return _names(self.watch_namespaces)

    @property
    def predecessors_live_in(self) -> tuple[str, ...]:
        return _names(self.predecessor_namespaces)

    def covers(self, namespace: str) -> bool:
        return not self.watch_namespaces or namespace in self.namespaces


def _names(setting: str) -> tuple[str, ...]:
    return tuple(sorted(set(setting.replace(",", " ").split())))


def load_dotenv() -> None:
    """Copy `.env` into the environment, where libraries and child processes also see it."""
    for name, value in _read_dotenv(Path(".env")).items():
        if value and not os.environ.get(name):
            os.environ[name] = value


def _read_dotenv(path: Path) -> dict[str, str | None]:
    try:
        return dotenv_values(path, interpolate=False, encoding="utf-8-sig")
    except OSError as error:
        raise FleetError(f"Cannot read {path.absolute()}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise FleetError(f"{path.absolute()} is not UTF-8 text. Save it as UTF-8.") from None


def near_misses(given: Collection[str], known: Collection[str]) -> Iterator[str]:
    """Warnings about names that are almost, but not, those of settings."""
    for name in sorted(given):
        if name.upper() not in known:
            for meant in difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.87):
                if meant not in given:
                    yield f"{name} is not a setting, and is ignored. Did you mean {meant}?"
