"""Make the process's AWS clients and credentials, on first use.

botocore is imported only then, which keeps it out of the watcher's memory.
"""

import functools
import logging
import shlex
import sys
import threading
from typing import TYPE_CHECKING, Any

from tasks.lattice.aws import diagnosis, time_limit
from tasks.lattice.aws.credentials import CredentialCache
from tasks.lattice.aws.errors import CredentialsError
from tasks.lattice.settings import LatticeSettings

if TYPE_CHECKING:
    from tasks.lattice.aws.wire import Client

log = logging.getLogger(__name__)

LATTICE = "vpc-lattice"
TAGGING = "resourcegroupstaggingapi"
FAIL_FAST_SECONDS, TIMEOUT_SECONDS, _STS_SECONDS, _PROCESS_SECONDS = 2, 10, 3, 30

_making = threading.Lock()
_clients: dict[tuple[str, str, str | None], "Client"] = {}
_credentials: dict[str, CredentialCache] = {}


def warm_up(settings: LatticeSettings) -> None:
    """Make the clients and fetch credentials, so that the first routes need not wait for that."""
    try:
        client(LATTICE, settings)
        client(TAGGING, settings)
        credentials(settings).keys()
    except CredentialsError as error:
        log.warning("%s Each call to AWS will try again.", error)


def client(api: str, settings: LatticeSettings) -> "Client":
    """Return the process's client. Raises CredentialsError for a bad AWS configuration."""
    key = (api, settings.region, settings.lattice_endpoint if api == LATTICE else None)
    if key not in _clients:
        from botocore.exceptions import BotoCoreError

        from tasks.lattice.aws.wire import Client

        with _making:
            try:
                _clients[key] = _clients.get(key) or Client(_session(), *key)
            except (BotoCoreError, ValueError) as error:
                problem = diagnosis.failure(diagnosis.configuration(), error)
                raise CredentialsError(problem) from None
    return _clients[key]


def credentials(settings: LatticeSettings) -> CredentialCache:
    if (region := settings.region) not in _credentials:
        _credentials.setdefault(
            region, CredentialCache(functools.partial(credential_session, region))
        )
    return _credentials[region]


def credential_session(region: str) -> Any:
    """A session that fetches credentials from the region's STS, and gives up on a silent source."""
    from botocore.config import Config

    session = _session()
    session.set_config_variable("region", region)
    retries = {"mode": "standard", "total_max_attempts": 2}
    session.set_default_client_config(
        Config(connect_timeout=_STS_SECONDS, read_timeout=_STS_SECONDS, retries=retries)
    )
    limit = [sys.executable, "-I", time_limit.__file__, str(_PROCESS_SECONDS)]
    for profile in session.full_config["profiles"].values():
        if command := profile.get("credential_process"):
            profile["credential_process"] = f"{shlex.join(limit)} {command}"
    return session


def _session() -> Any:
    """A new session, which reads the AWS configuration afresh but shares the loaded models."""
    from botocore.session import get_session

    session = get_session()
    session.register_component("data_loader", _loader())
    return session


@functools.cache
def _loader() -> Any:
    from botocore.session import get_session

    return get_session().get_component("data_loader")
