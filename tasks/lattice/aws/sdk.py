"""Make botocore clients: once per process, on first use, and with the SDK's own retries off.

A client holds no credentials. Each call brings its own, so that they can be replaced.
"""

import functools
import logging
import threading
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from tasks.lattice.aws import diagnosis
from tasks.lattice.aws.credentials import CredentialCache, Keys
from tasks.lattice.aws.errors import CredentialsError
from tasks.lattice.settings import LatticeSettings

log = logging.getLogger(__name__)

LATTICE = "vpc-lattice"
TAGGING = "resourcegroupstaggingapi"
FAIL_FAST_SECONDS, _TIMEOUT_SECONDS, _STS_SECONDS = 2, 10, 3
RUN_HEADER = "X-Reconfleet-Run"
current_run: ContextVar[str | None] = ContextVar("current_run", default=None)
current_keys: ContextVar[Keys] = ContextVar("current_keys")

_making = threading.Lock()
_clients: dict[tuple[object, ...], Any] = {}
_credentials: dict[str, CredentialCache] = {}


def warm_up(settings: LatticeSettings) -> None:
    """Make the clients and fetch credentials, so that the first routes need not wait for that."""
    try:
        client(LATTICE, settings, fail_fast=False)
        client(LATTICE, settings, fail_fast=True)
        client(TAGGING, settings, fail_fast=False)
        credentials(settings).keys()
    except CredentialsError as error:
        log.warning("%s Each call to AWS will try again.", error)


def credentials(settings: LatticeSettings) -> CredentialCache:
    if (region := settings.region) not in _credentials:
        _credentials.setdefault(
            region, CredentialCache(functools.partial(credential_session, region))
        )
    return _credentials[region]


def credential_session(region: str) -> Any:
    """A session whose calls to STS go to the region's endpoint, and are given up within seconds."""
    from botocore.config import Config

    session = _session()
    session.set_config_variable("region", region)
    retries = {"mode": "standard", "total_max_attempts": 2}
    session.set_default_client_config(
        Config(connect_timeout=_STS_SECONDS, read_timeout=_STS_SECONDS, retries=retries)
    )
    return session


def client(api: str, settings: LatticeSettings, *, fail_fast: bool) -> Any:
    """Set `current_keys` before each call. Raises CredentialsError for a bad AWS configuration."""
    endpoint = settings.lattice_endpoint if api == LATTICE else None
    key = (api, settings.region, endpoint, FAIL_FAST_SECONDS if fail_fast else _TIMEOUT_SECONDS)
    if key not in _clients:
        with _making:  # Clients are thread-safe; making one is not.
            if key not in _clients:
                _clients[key] = _make(*key)
    return _clients[key]


def close_idle_connections() -> None:
    """The clients stay usable, and calls in progress are not disturbed."""
    for made in list(_clients.values()):
        made.close()


def _session() -> Any:
    """A new session, which reads the AWS configuration afresh but shares the loaded models."""
    import botocore.session

    session = botocore.session.get_session()
    session.register_component("data_loader", _loader())
    return session


@functools.cache
def _loader() -> Any:
    import botocore.session

    return botocore.session.get_session().get_component("data_loader")


def _make(api: str, region: str, endpoint: str | None, timeout_seconds: float) -> Any:
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    config = Config(
        connect_timeout=timeout_seconds,
        read_timeout=timeout_seconds,
        retries={"mode": "standard", "total_max_attempts": 1},
        max_pool_connections=1500,
        parameter_validation=False,
        user_agent_extra="reconfleet",
    )
    # Naming keys here keeps botocore from searching for some. `_prepare` overrides them.
    unused = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
    try:
        session = _session()
        # Never on a session that fetches credentials: botocore needs their expiry as a datetime.
        parsers = session.get_component("response_parser_factory")
        parsers.set_parser_defaults(timestamp_parser=_seconds)
        made = session.create_client(api, region, endpoint_url=endpoint, config=config, **unused)
    except (BotoCoreError, ValueError) as error:
        raise CredentialsError(diagnosis.failure(diagnosis.configuration(), error)) from None
    made.meta.events.register("before-sign", _prepare)
    return made


def _prepare(request: Any, **_: object) -> None:
    """Give a request its keys, and the name of its run."""
    import botocore.credentials

    keys = current_keys.get()
    signer = botocore.credentials.Credentials(keys.access_key, keys.secret_key, keys.token)
    request.context.setdefault("signing", {})["request_credentials"] = signer
    if run := current_run.get():
        request.headers[RUN_HEADER] = run


def _seconds(timestamp: str | float) -> float:
    """Times become numbers, which Redis can keep and which parse far faster."""
    if isinstance(timestamp, str):
        return datetime.fromisoformat(timestamp).timestamp()
    return float(timestamp)
