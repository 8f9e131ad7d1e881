"""Make boto3 clients: once per process, on first use, and with the SDK's own retries off."""

import functools
import threading
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from tasks.lattice.settings import LatticeSettings

LATTICE = "vpc-lattice"
TAGGING = "resourcegroupstaggingapi"
HASTY_SECONDS, _PATIENT_SECONDS = 2, 10
RUN_HEADER = "X-Reconfleet-Run"
current_run: ContextVar[str | None] = ContextVar("current_run", default=None)

_making = threading.Lock()
_clients: dict[tuple[object, ...], Any] = {}


def warm_up(settings: LatticeSettings) -> None:
    """Making a client takes a good part of a second, which the first routes need not wait for."""
    client(LATTICE, settings, hasty=False)
    client(LATTICE, settings, hasty=True)
    client(TAGGING, settings, hasty=False)


def client(api: str, settings: LatticeSettings, *, hasty: bool) -> Any:
    endpoint = settings.lattice_endpoint if api == LATTICE else None
    key = (api, settings.region, endpoint, HASTY_SECONDS if hasty else _PATIENT_SECONDS)
    if key not in _clients:
        with _making:  # Clients are thread-safe; making one is not.
            if key not in _clients:
                _clients[key] = _make(*key)
    return _clients[key]


def close_idle_connections() -> None:
    """The clients stay usable, and calls in progress are not disturbed."""
    for made in list(_clients.values()):
        made.close()


@functools.cache
def _session() -> Any:
    import boto3
    import botocore.session

    core = botocore.session.get_session()
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_seconds)
    return boto3.Session(botocore_session=core)


def _make(api: str, region: str, endpoint: str | None, timeout_seconds: float) -> Any:
    from botocore.config import Config

    config = Config(
        connect_timeout=timeout_seconds,
        read_timeout=timeout_seconds,
        retries={"mode": "standard", "total_max_attempts": 1},
        max_pool_connections=1500,
        parameter_validation=False,
        user_agent_extra="reconfleet",
    )
    made = _session().client(api, region_name=region, endpoint_url=endpoint, config=config)
    made.meta.events.register("before-sign", _name_the_run)
    return made


def _name_the_run(request: Any, **_: object) -> None:
    if run := current_run.get():
        request.headers[RUN_HEADER] = run


def _seconds(timestamp: str | float) -> float:
    """Times become numbers, which Redis can keep and which parse far faster."""
    if isinstance(timestamp, str):
        return datetime.fromisoformat(timestamp).timestamp()
    return float(timestamp)
