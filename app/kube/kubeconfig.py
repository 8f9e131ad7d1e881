"""Read where the cluster is and who we are, from KUBECONFIG or the pod's ServiceAccount.

Files are merged as kubectl does: the first to define a name, or the current context, wins.
"""

import os
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import yaml
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)

from app.core.errors import FleetError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def _beside_the_kubeconfig(path: Path | None, info: ValidationInfo) -> Path | None:
    if path is None:
        return None
    path = (info.context or Path()) / path
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _program(command: str, info: ValidationInfo) -> str:
    return str((info.context or Path()) / command) if "/" in command else command


File = Annotated[Path | None, AfterValidator(_beside_the_kubeconfig)]
_WithoutBlanks = BeforeValidator(
    lambda part: {k: v for k, v in part.items() if v} if isinstance(part, dict) else part
)


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), frozen=True)


class Cluster(_Part):
    server: str
    certificate_authority: File = None
    certificate_authority_data: Base64Bytes | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []

    def read_authorities(self) -> bytes | None:
        file = self.certificate_authority
        return self.certificate_authority_data or (file.read_bytes() if file else None)


class Exec(_Part):
    api_version: str = Field(alias="apiVersion")
    command: Annotated[str, AfterValidator(_program)]
    args: list[str] = []
    env: list[dict[str, str]] = []
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: str = Field("IfAvailable", alias="interactiveMode")


class User(_Part):
    token: str = ""
    token_file: File = Field(None, alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: File = None
    client_certificate_data: Base64Bytes | None = None
    client_key: File = None
    client_key_data: Base64Bytes | None = None
    exec: Annotated[Exec | None, _WithoutBlanks] = None
    auth_provider: Any = None


class _Entry(NamedTuple):
    fields: dict[str, Any]
    folder: Path


def load(kubeconfig: str) -> tuple[Cluster, User]:
    """Return the current context's cluster and user, or raise a FleetError that says why not."""
    in_pod = not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    try:
        where, who = _of_the_pod() if in_pod else _of_the_context(kubeconfig)
        cluster = Cluster.model_validate(where.fields, context=where.folder)
        user = User.model_validate(who.fields, context=who.folder)
        if user.auth_provider:
            raise ValueError("auth-provider is not supported, so use an exec plug-in")
    except (OSError, ValueError) as error:
        source = "the pod's ServiceAccount" if in_pod else os.pathsep.join(_paths(kubeconfig))
        raise FleetError(
            f"Cannot load Kubernetes credentials from {source}: {_cause(error)}. "
            "Set KUBECONFIG to a kubeconfig file, or try `reconfleet demo`."
        ) from None
    return cluster, user


def default_namespace(kubeconfig: str) -> str:
    """Return the namespace that kubectl would use."""
    try:
        context, _ = _read(kubeconfig)
    except (OSError, ValueError):
        return os.environ.get("POD_NAMESPACE") or "default"
    return str(context.get("namespace") or "default")


def _of_the_pod() -> tuple[_Entry, _Entry]:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.getenv("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": "ca.crt"}
    return _Entry(cluster, SERVICE_ACCOUNT), _Entry({"tokenFile": "token"}, SERVICE_ACCOUNT)


def _of_the_context(kubeconfig: str) -> tuple[_Entry, _Entry]:
    context, entries = _read(kubeconfig)
    for part in ("cluster", "user"):
        if (name := context.get(part, "")) and (part, name) not in entries:
            raise ValueError(f"there is no {part} named {name}")
    none = _Entry({}, Path())
    cluster, user = (
        entries.get((part, context.get(part, "")), none) for part in ("cluster", "user")
    )
    return cluster, user


def _read(kubeconfig: str) -> tuple[dict[str, Any], dict[tuple[str, str], _Entry]]:
    """Return the current context, and every entry by its sort and name."""
    entries: dict[tuple[str, str], _Entry] = {}
    current, files = "", [Path(path) for path in _paths(kubeconfig) if Path(path).exists()]
    if not files:
        raise ValueError("there is no such file")
    for file in files:
        try:
            config = yaml.safe_load(file.read_bytes()) or {}
            current = current or config.get("current-context") or ""
            for part in ("cluster", "user", "context"):
                for named in config.get(f"{part}s") or ():
                    fields = {name: value for name, value in (named[part] or {}).items() if value}
                    entries.setdefault(
                        (part, named["name"]), _Entry(fields, file.absolute().parent)
                    )
        except (yaml.YAMLError, AttributeError, LookupError, TypeError):
            # The parser's own message quotes the file, which holds secrets.
            raise ValueError(f"{file.name} is not a well-formed kubeconfig") from None
    if ("context", current) not in entries:
        raise ValueError(f"there is no context {current}" if current else "no context is current")
    return entries["context", current].fields, entries


def _paths(kubeconfig: str) -> list[str]:
    given = (kubeconfig or "~/.kube/config").split(os.pathsep)
    return [str(Path(path).expanduser()) for path in given if path]


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}"
