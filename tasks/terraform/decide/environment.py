"""Build the one environment that every launch for a Workspace gets."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath

from tasks.terraform.model.errors import WorkspaceError

_FLEET_PREFIXES = ("REDIS_", "CELERY_", "FLOWER_")
# They would move the CLI to a state other than the one that was checked and claimed.
_RESERVED = ("TF_WORKSPACE", "TF_DATA_DIR")

CERTIFICATE_VARIABLES = (
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "AWS_CA_BUNDLE",
)
# They say where things are, and give no access to them.
_HARMLESS = re.compile(
    r"PATH|LANG|LC_\w+|TZ|(?i:(HTTPS?|ALL|NO)_PROXY)|CHECKPOINT_DISABLE|TF_REGISTRY_\w+"
    r"|AWS_(DEFAULT_)?REGION|AWS_ENDPOINT_URL\w*|AWS_STS_REGIONAL_ENDPOINTS|AWS_USE_\w+_ENDPOINT"
)


def inherited_environment(worker: Mapping[str, str]) -> dict[str, str]:
    """Return the worker's environment without the fleet's own settings and credentials."""
    redis_url = next((v for name, v in worker.items() if name.upper() == "REDIS_URL"), "")
    return {
        name: value
        for name, value in worker.items()
        if not name.upper().startswith(_FLEET_PREFIXES)
        and name not in _RESERVED
        and not (redis_url and redis_url in value)
    }


def team_environment(worker: Mapping[str, str], shared: Collection[str]) -> dict[str, str]:
    """Return the worker's variables that a run may have when it must not act as the worker."""

    def is_harmless(name: str, value: str) -> bool:
        has_login = name != "PATH" and "@" in value
        return not has_login and (name in CERTIFICATE_VARIABLES or bool(_HARMLESS.fullmatch(name)))

    inherited = inherited_environment(worker).items()
    allowed = {k: v for k, v in inherited if k in shared or is_harmless(k, v)}
    # The node's role is not the team's, and the system's git configuration may hold a token.
    return {"AWS_EC2_METADATA_DISABLED": "true", "GIT_CONFIG_NOSYSTEM": "1", **allowed}


def launch_environment(
    inherited: Mapping[str, str],
    declared: Mapping[str, str],
    *,
    plugin_cache: PurePath | None,
    cli_config: PurePath | None,
    git_credentials: PurePath | None,
    ssh_keys: Sequence[PurePath] = (),
    known_hosts: PurePath | None = None,
) -> dict[str, str]:
    """Lay a Workspace's `env` over the inherited one, and add what its files need."""
    for name in declared:
        if name in _RESERVED or not name or "=" in name:
            raise WorkspaceError(
                f"spec.forProvider.env may not set {name!r}. Remove it; the annotation "
                "crossplane.io/external-name chooses the CLI workspace."
            )
    env = {"CHECKPOINT_DISABLE": "1", **inherited, **declared}
    env |= {"TF_IN_AUTOMATION": "1", "TF_INPUT": "0", "GIT_TERMINAL_PROMPT": "0"}
    if "SSL_CERT_FILE" in declared and "GIT_SSL_CAINFO" not in declared:
        env["GIT_SSL_CAINFO"] = declared["SSL_CERT_FILE"]  # git does not read the usual variable.
    if plugin_cache is None:
        env.pop("TF_PLUGIN_CACHE_DIR", None)
    else:
        env["TF_PLUGIN_CACHE_DIR"] = env.get("TF_PLUGIN_CACHE_DIR") or str(plugin_cache)
        # Otherwise an init with no lock file rewrites a provider that an apply is executing.
        env["TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE"] = "1"
    if cli_config is not None:
        env["TF_CLI_CONFIG_FILE"] = str(cli_config)
    if git_credentials is not None:
        env |= _git_helper(env, git_credentials)
    if ssh_keys or known_hosts:
        env["GIT_SSH_COMMAND"] = _ssh_command(env, ssh_keys, known_hosts)
    return env


def is_ssh_key(filename: str, content: bytes) -> bool:
    """Whether a credential is for SSH. A key in PEM may be for TLS, so it needs SSH's name too."""
    is_named = filename.startswith("id_") and b"PRIVATE KEY-----" in content
    return is_named or b"BEGIN OPENSSH PRIVATE KEY" in content


def _ssh_command(
    env: Mapping[str, str], keys: Sequence[PurePath], known_hosts: PurePath | None
) -> str:
    options = ["-o", "BatchMode=yes", *(word for key in keys for word in ("-i", str(key)))]
    if known_hosts:
        options += ["-o", f'UserKnownHostsFile="{known_hosts}" ~/.ssh/known_hosts']
        options += ["-o", "StrictHostKeyChecking=yes"]
    # ssh keeps the first value that it is given, so the user's own options win.
    return f"{env.get('GIT_SSH_COMMAND') or 'ssh'} {shlex.join(options)}"


def _git_helper(env: Mapping[str, str], store: PurePath) -> dict[str, str]:
    count = env.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0
    # The empty helper drops the worker's own, which git would ask to remember these passwords.
    helpers = ["", f"store --file={shlex.quote(str(store))}"]
    settings = {"GIT_CONFIG_COUNT": str(first + len(helpers))}
    for index, helper in enumerate(helpers, first):
        settings[f"GIT_CONFIG_KEY_{index}"] = "credential.helper"
        settings[f"GIT_CONFIG_VALUE_{index}"] = helper
    return settings
