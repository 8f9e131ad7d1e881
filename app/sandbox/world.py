"""Start and stop the whole local world.

Every start is a fresh world: the simulator's state lives in memory, so a cluster kept from an
earlier run would describe cloud resources that no longer exist.
"""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import landlockpy

from app.kube.client import Kube
from app.sandbox import binaries, definitions, servers
from app.sandbox.credentials import ClusterCredentials, write_private
from app.sandbox.errors import SandboxError
from app.sandbox.node import Node
from app.sandbox.ports import LOOPBACK, Address, Ports
from app.sandbox.process import Process

_OWNED = ("bin", "etcd", "kubectl-cache", "logs", "providers", "redis", "workspaces")
_LANDLOCK_ABI = 6
_TOKEN_FILE = "credentials/web-identity-token"
_ROLE = "arn:aws:iam::123456789012:role/reconfleet"
_STATIC_KEYS = {"AWS_ACCESS_KEY_ID": "sandbox", "AWS_SECRET_ACCESS_KEY": "sandbox"}
_FIXED_SETTINGS = {
    "REGION": "us-west-2",
    "AWS_REGION": "us-west-2",
    "AWS_DEFAULT_REGION": "us-west-2",
    "AWS_ACCOUNT_ID": "123456789012",
    **_STATIC_KEYS,
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLUSTER_NAME": "sandbox",
    "CLUSTER_VPC_ID": "vpc-0123456789abcdef0",
    "CHECKPOINT_DISABLE": "1",
    "TERRAFORM_BINARY": "tofu",
    "FLOWER_BASIC_AUTH": "none",
    "METRICS_PORT": "0",
    "HEALTH_PORT": "0",
}


def can_confine() -> bool:
    """Whether this kernel has the version of Landlock that a team's Workspace needs."""
    try:
        return landlockpy.abi_version() >= _LANDLOCK_ABI
    except OSError:
        return False


class Sandbox:
    """A control plane, a node, Redis and the Lattice simulator, for the length of a `with`.

    `env` holds what other programs need to use it. Each of `processes` can be stopped and started
    again on the same port. CRDs found under `crds` replace ours of the same name.
    """

    node: Node
    credentials: ClusterCredentials

    def __init__(
        self,
        directory: Path,
        *,
        crds: Path | Sequence[Path] | None = None,
        address: Address | None = None,
    ) -> None:
        self.directory = directory.absolute()
        self.env: dict[str, str] = {}
        self.processes: dict[str, Process] = {}
        self.ports: dict[str, int] = {}
        self._crds = [crds] if isinstance(crds, Path) else list(crds or ())
        self._address = address or Address()
        self._kubeconfig = self.directory / "kubeconfig"
        self._cleanup = contextlib.ExitStack()
        self._reserved = Ports()

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def free_port(self) -> int:
        """Reserve a loopback port for a server of the caller's, until the sandbox ends."""
        return self._reserved.reserve()

    @property
    def web_identity_env(self) -> dict[str, str]:
        """`env` with a role and a token file in place of static keys, as on EKS."""
        return {name: value for name, value in self.env.items() if name not in _STATIC_KEYS} | {
            "AWS_ROLE_ARN": _ROLE,
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(self.directory / _TOKEN_FILE),
            "AWS_ENDPOINT_URL_STS": self.env["AWS_ENDPOINT_URL"],
            # A role in the user's default profile would come before web identity.
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        """Run kubectl as the administrator and return what it printed."""
        argv = [str(binaries.tool("kubectl")), f"--kubeconfig={self._kubeconfig}"]
        argv += [f"--cache-dir={self.directory / 'kubectl-cache'}", *arguments]
        done = subprocess.run(argv, input=stdin or "", capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(f"kubectl {' '.join(arguments)} failed: {done.stderr.strip()}")
        return done.stdout

    def wait_served(self, *crds: dict[str, Any]) -> None:
        """Wait until the kinds of these installed CRDs can be used."""
        kube = Kube(str(self._kubeconfig))
        for crd in crds:
            what = f"the CRD {crd['metadata']['name']} to be served"
            self._until(what, partial(definitions.is_served, kube, crd))

    def _start(self) -> None:
        crds = definitions.gather(self._crds)
        self._claim_directory()
        binaries.fetch()
        self._define_servers()
        self.env = self._environment()
        for name in ("etcd", "redis", "simulator"):
            self.processes[name].start(wait=False)
        self.processes["etcd"].wait_ready()
        self.processes["apiserver"].start()
        # CRDs go first, or the garbage collector overlooks their kinds until its next discovery.
        self.kubectl("create", "--validate=false", "-f", "-", stdin=_as_list(crds))
        self.wait_served(*crds)
        self.processes["controller-manager"].start()
        self.node = self._cleanup.enter_context(Node(self._kubeconfig))
        self._until("the default ServiceAccount", self._accepts_pods)
        for process in self.processes.values():
            process.wait_ready()

    def _claim_directory(self) -> None:
        marker = self.directory / ".sandbox"
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            taken = [n for n in (*_OWNED, "env", "kubeconfig") if (self.directory / n).exists()]
            if taken and not marker.exists():
                raise SandboxError(
                    f"{self.directory} is not a sandbox's folder, and its {', '.join(taken)} "
                    "would be overwritten. Choose a new or empty folder."
                )
            lock = self._cleanup.enter_context(marker.open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(
                f"Another sandbox is running in {self.directory}. Stop it, or choose another one."
            ) from None
        except OSError as error:
            raise SandboxError(
                f"Cannot use {self.directory}: {error.strerror}. Choose a folder that you own."
            ) from error
        (self.directory / "env").unlink(missing_ok=True)
        for name in _OWNED:
            shutil.rmtree(self.directory / name, ignore_errors=True)

    def _define_servers(self) -> None:
        self._cleanup.callback(self._reserved.close)
        home, host = self.directory, self._address.host
        self.ports = ports = {name: self.free_port() for name in ("etcd", "etcd-peer", "redis")}
        ports["apiserver"] = self._reserved.reserve(host, self._address.api_port)
        ports["simulator"] = self._reserved.reserve(host, self._address.lattice_port)
        self.credentials = credentials = ClusterCredentials.load_or_create(
            home / "credentials", host
        )
        server = f"https://{host}:{ports['apiserver']}"
        write_private(self._kubeconfig, credentials.kubeconfig(server))
        write_private(home / _TOKEN_FILE, secrets.token_urlsafe())
        for process in (
            servers.etcd(home, ports["etcd"], ports["etcd-peer"]),
            servers.apiserver(home, host, ports["apiserver"], ports["etcd"], credentials),
            servers.controller_manager(home, self._kubeconfig),
            servers.redis(home, ports["redis"]),
            servers.simulator(home, host, ports["simulator"]),
        ):
            self.processes[process.name] = process
            # Nothing that they hold is kept, so there is no shutdown worth waiting for.
            self._cleanup.callback(process.kill)

    def _environment(self) -> dict[str, str]:
        simulator = f"http://{self._address.host}:{self.ports['simulator']}"
        path = [self._link_tools(), Path(sys.executable).parent, os.environ.get("PATH", os.defpath)]
        return {
            "KUBECONFIG": str(self._kubeconfig),
            "KUBECACHEDIR": str(self.directory / "kubectl-cache"),
            "REDIS_URL": f"redis://{LOOPBACK}:{self.ports['redis']}/0",
            "LATTICE_ENDPOINT": simulator,
            "AWS_ENDPOINT_URL": simulator,
            **_FIXED_SETTINGS,
            **({} if can_confine() else {"WORKSPACE_TRUSTED_NAMESPACES": "*"}),
            "TF_CLI_CONFIG_FILE": str(self._configure_terraform()),
            "XP_TF_DIR": str(self.directory / "workspaces"),
            "PATH": os.pathsep.join(map(str, path)),
        }

    def _link_tools(self) -> Path:
        folder = self.directory / "bin"
        folder.mkdir()
        for name in ("kubectl", "tofu"):
            (folder / name).symlink_to(binaries.tool(name))
        return folder

    def _configure_terraform(self) -> Path:
        (self.directory / "workspaces").mkdir()
        mirror = binaries.provider_mirror(self.directory / "providers")
        quoted = json.dumps(str(mirror), ensure_ascii=False)
        config = self.directory / "terraform.rc"
        config.write_text(
            f"provider_installation {{\n  filesystem_mirror {{\n    path = {quoted}\n  }}\n}}\n"
        )
        return config

    def _accepts_pods(self) -> bool:
        return bool(self.kubectl("get", "serviceaccounts", "--output=name"))

    def _until(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 180
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise SandboxError(f"Gave up waiting for {what}. See {self.directory / 'logs'}.")
            time.sleep(0.2)

    def check(self) -> None:
        """Raise SandboxError, with its last words, if one of the servers has ended."""
        for process in self.processes.values():
            if process.returncode is not None:
                raise SandboxError(process.exit_report())


def _as_list(items: Sequence[object]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, default=str)


def serve(
    directory: Path,
    crds: Path | None = None,
    *,
    address: Address | None = None,
    prepare: Callable[[dict[str, str]], object] | None = None,
) -> None:
    """Run a sandbox until SIGTERM or SIGINT. `directory/env` exists exactly while it is ready.

    `prepare` is given the settings before that file is written. Raises SandboxError if the
    sandbox cannot start, or if one of its servers dies.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    world = Sandbox(directory, crds=crds, address=address)
    with contextlib.suppress(KeyboardInterrupt), world:
        if prepare:
            prepare(world.env)
        env_file = world.directory / "env"
        try:
            write_private(env_file, "".join(f"{k}={v}\n" for k, v in world.env.items()))
            print(f"The sandbox is ready. Its settings are in {env_file}", flush=True)
            while True:
                world.check()
                time.sleep(0.5)
        finally:
            env_file.unlink(missing_ok=True)
