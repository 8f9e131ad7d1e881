"""Stand in for kubectl where it needs a kubelet or the internet, and pass the rest on to it.

- `exec` runs the command here, with the environment and the token of one of the Deployment's pods.
- `port-forward` only checks that the Service has that port.
- The address of the Gateway API's CRDs is replaced with the sandbox's own.
"""

import json
import os
import subprocess
import sys
from pathlib import Path


def main(real, pods, gateway_api, *arguments):
    def get(namespace, what):
        return json.loads(subprocess.check_output([real, "-n", namespace, "get", what, "-ojson"]))

    match arguments:
        case ["-n", namespace, "exec", deployment, "--", *command]:
            labels = get(namespace, deployment)["spec"]["selector"]["matchLabels"]
            name = next(
                pod["metadata"]["name"]
                for pod in get(namespace, "pods")["items"]
                if labels.items() <= pod["metadata"]["labels"].items()
                and "deletionTimestamp" not in pod["metadata"]
            )
            env = json.loads(Path(pods, name, "env.json").read_text())
            os.chdir(env["HOME"])
            os.execvpe(command[0], command, env | {"COLUMNS": os.environ["COLUMNS"]})
        case ["-n", namespace, "port-forward", service, port]:
            ports = get(namespace, service)["spec"]["ports"]
            assert int(port) in [found["port"] for found in ports]
        case _:
            upstream = "https://github.com/kubernetes-sigs/gateway-api/"
            local = [gateway_api if word.startswith(upstream) else word for word in arguments]
            os.execv(real, [real, *local])


if __name__ == "__main__":
    main(*sys.argv[1:])
