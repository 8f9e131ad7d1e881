"""Run a chart's pods as local processes, for the sandbox's node.

A pod gets its own command, environment, volumes and ServiceAccount token, and nothing of the
test's. Its ports and Service names are rewritten to loopback. Images, security contexts, resource
limits and network policies are not applied. A container that ends or fails its liveness probe is
recorded in `failures` instead of being restarted.
"""

import base64
import math
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from app.kube.client import Kube
from app.sandbox.binaries import tool
from app.sandbox.ports import LOOPBACK
from app.sandbox.process import Process
from app.sandbox.servers import HttpProbe

LABEL = "app.kubernetes.io/name"


class PodRuntime:
    """Runs the pods labelled as reconfleet's. Any other pod is healthy without running."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.kube = Kube(sandbox.env["KUBECONFIG"])
        self.pods = {}
        self.failures = []
        self._lock = threading.Lock()
        self._service_ports = {}
        # What an image provides: the programs on its PATH.
        self.bin = sandbox.directory / "pods" / "bin"
        self.bin.mkdir(parents=True)
        (self.bin / "reconfleet").symlink_to(Path(sys.executable).parent / "reconfleet")
        for name in ("redis-server", "tofu"):
            (self.bin / name).symlink_to(tool(name))

    def __enter__(self):
        self.sandbox.node.runtime = self
        return self

    def __exit__(self, *_):
        self.sandbox.node.runtime = None
        for pod in list(self.pods.values()):
            pod.kill()

    def run(self, manifest):
        meta = manifest["metadata"]
        if meta.get("labels", {}).get(LABEL) != "reconfleet":
            return True
        with self._lock:
            if meta["name"] not in self.pods:
                self.pods[meta["name"]] = LocalPod(self, manifest)
        return self.pods[meta["name"]].ready

    def stop(self, manifest):
        pod = self.pods.get(manifest["metadata"]["name"])
        if pod is None:
            return True
        pod.terminate(manifest["metadata"].get("deletionGracePeriodSeconds", 0))
        return pod.ended

    def live(self, component):
        return [p for p in list(self.pods.values()) if p.component == component and not p.ended]

    def logs(self):
        return {
            name: pod.process.log_text() for name, pod in list(self.pods.items()) if pod.process
        }

    def service_port(self, namespace, name):
        """The loopback port that stands for a Service."""
        with self._lock:
            if (namespace, name) not in self._service_ports:
                self._service_ports[namespace, name] = self.sandbox.free_port()
            return self._service_ports[namespace, name]

    def port_for(self, pod, port_name):
        """The first live pod behind a Service listens on that Service's port."""
        for service in self.kube.list("v1", "Service", pod.namespace):
            spec = service["spec"]
            selected = spec.get("selector", {}).items() <= pod.labels.items()
            if selected and spec["ports"][0]["targetPort"] == port_name:
                port = self.service_port(pod.namespace, service["metadata"]["name"])
                with self._lock:
                    if all(port not in p.ports.values() for p in self.live(pod.component)):
                        pod.ports[port_name] = port
                        return port
        return self.sandbox.free_port()


class LocalPod:
    def __init__(self, runtime, manifest):
        self._runtime, self._sandbox, self.manifest = runtime, runtime.sandbox, manifest
        meta = manifest["metadata"]
        self.name, self.namespace, self.labels = meta["name"], meta["namespace"], meta["labels"]
        self.component = self.labels["app.kubernetes.io/component"]
        [self._container] = manifest["spec"]["containers"]
        self.root = self._sandbox.directory / "pods" / self.name
        self.ports = {}
        self.ready = self.ended = False
        self.process = self.exit_code = None
        self._kill_at, self._terminating = math.inf, threading.Event()
        self._thread = threading.Thread(target=self._live, name=self.name, daemon=True)
        self._thread.start()

    def exec(self, *argv):
        home = self.process.env["HOME"]
        return subprocess.run(argv, env=self.process.env, cwd=home, capture_output=True, text=True)

    def terminate(self, grace_seconds):
        self._kill_at = min(self._kill_at, time.monotonic() + grace_seconds)
        self._terminating.set()

    def kill(self):
        self.terminate(0)
        self._thread.join()

    def _live(self):
        try:
            self.process = self._create().start()
            self._supervise()
            self.process.signal(signal.SIGTERM)
            while self.process.running and time.monotonic() < self._kill_at:
                time.sleep(0.05)
            self.exit_code = self.process.returncode
        except Exception as error:
            self._runtime.failures.append(f"{self.name}: {error}")
        finally:
            if self.process:
                self.process.kill()
            self.ready, self.ended = False, True
            self._sandbox.node.refresh(self.manifest)

    def _supervise(self):
        started = False
        alive_at = time.monotonic()
        while not self._terminating.is_set():
            assert self.process.running, self.process.exit_report()
            started = started or self._probe("startupProbe")
            if not started or self._probe("livenessProbe"):
                alive_at = time.monotonic()
            liveness = self._container["livenessProbe"]
            patience = liveness["periodSeconds"] * liveness["failureThreshold"]
            assert time.monotonic() - alive_at < patience, "failed its liveness probe"
            if (ready := started and self._probe("readinessProbe")) != self.ready:
                self.ready = ready
                self._sandbox.node.refresh(self.manifest)
            self._terminating.wait(2 if ready else 0.3)

    def _probe(self, kind):
        probe = self._container.get(kind)
        if probe is None:
            return True
        if get := probe.get("httpGet"):
            return HttpProbe(LOOPBACK, self.ports[get["port"]], get["path"])()
        with socket.socket() as connection:
            return connection.connect_ex((LOOPBACK, self.ports[probe["tcpSocket"]["port"]])) == 0

    def _create(self):
        home = self.root / "home" / "reconfleet"
        home.mkdir(parents=True)
        for port in self._container.get("ports", []):
            self.ports[port["name"]] = self._runtime.port_for(self, port["name"])
        env = {name: self._localise(value) for name, value in self._declared_env().items()}
        words = self._container.get("command", []) + self._container.get("args", [])
        argv = [self._localise(re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], w)) for w in words]
        git = Path(shutil.which("git")).parent
        env |= {"PATH": f"{self._runtime.bin}:{git}", "HOME": str(home), **self._mount_volumes()}
        return Process(self.name, argv, env, self.root / "log", cwd=home)

    def _declared_env(self):
        env = {}
        for source in self._container.get("envFrom", []):
            env |= self._data("ConfigMap", source["configMapRef"]["name"])
        for variable in self._container.get("env", []):
            source = variable.get("valueFrom", {})
            if field := source.get("fieldRef"):
                value = self.manifest["metadata"][field["fieldPath"].removeprefix("metadata.")]
            elif secret := source.get("secretKeyRef"):
                value = self._secret(secret["name"])[secret["key"]]
            else:
                value = variable.get("value", "")
            env[variable["name"]] = value
        return env

    def _localise(self, text):
        for port in self._container.get("ports", []):
            if text == str(port["containerPort"]):
                return str(self.ports[port["name"]])
        for mount in self._container.get("volumeMounts", []):
            if text == mount["mountPath"]:
                return f"{self.root}{text}"
        return re.sub(
            r"([\w-]+)\.([\w-]+)\.svc:\d+",
            lambda m: f"{LOOPBACK}:{self._runtime.service_port(m[2], m[1])}",
            text.replace("0.0.0.0", LOOPBACK),
        )

    def _mount_volumes(self):
        """Fill the pod's folders, and return the variable that stands for its token's volume."""
        volumes = {volume["name"]: volume for volume in self.manifest["spec"].get("volumes", [])}
        env = {}
        for mount in self._container.get("volumeMounts", []):
            folder = Path(f"{self.root}{mount['mountPath']}")
            folder.mkdir(parents=True, exist_ok=True)
            volume = volumes[mount["name"]]
            if "secret" in volume:
                for key, text in self._secret(volume["secret"]["secretName"]).items():
                    (folder / key).write_text(text)
            elif "projected" in volume:
                (folder / "kubeconfig").write_text(self._kubeconfig())
                env["KUBECONFIG"] = str(folder / "kubeconfig")
        return env

    def _kubeconfig(self):
        account = self.manifest["spec"]["serviceAccountName"]
        bound = ("--bound-object-kind=Pod", f"--bound-object-name={self.name}")
        token = self._sandbox.kubectl("create", "token", account, "-n", self.namespace, *bound)
        server = f"https://{LOOPBACK}:{self._sandbox.ports['apiserver']}"
        return self._sandbox.credentials.kubeconfig(server, token.strip(), self.namespace)

    def _secret(self, name):
        data = self._data("Secret", name)
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _data(self, kind, name):
        return self._runtime.kube.get("v1", kind, self.namespace, name)["data"]
