"""Hear from provisioners what Terraform really made and destroyed, whatever the fleet believes.

A confined run can write no file of ours, so they report on loopback. Each waits for the answer
to its report, so the times noted here lie within its command.
"""

import json
import threading
import time
from socketserver import StreamRequestHandler, ThreadingTCPServer

from app.sandbox.ports import LOOPBACK
from tests.chaos.history import BY_HAND, Apply

_SCRIPT = f"""
exec 3<>/dev/tcp/{LOOPBACK}/$PORT || exit
read -r marker <"$MARKER"
for seconds in "$WAIT" 0; do
  echo "$KEY $0 $VALUE $marker" >&3; read -r _ <&3
  [ $0 = destroyed ] || sleep "$seconds"
done
"""


def provisioners():
    """HCL for a `terraform_data` whose input is `Witness.environment`, a VALUE and a WAIT."""
    return "".join(
        f"""
        provisioner "local-exec" {{
          when        = {when}
          interpreter = ["/bin/bash", "-c", {json.dumps(_SCRIPT)}]
          command     = "{verb}"
          environment = self.input
        }}
        """
        for when, verb in (("create", "made"), ("destroy", "destroyed"))
    )


class Witness(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, folder):
        super().__init__((LOOPBACK, 0), _Report)
        self.applies = {}
        self._marker = folder / "marker"
        self._marker.write_text("unconfined\n")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def environment(self, key):
        return {"KEY": key, "PORT": str(self.server_address[1]), "MARKER": str(self._marker)}

    def existing(self):
        """The key and value of each resource that was made, and not destroyed after that."""
        last = {(apply.key, apply.value): apply.verb for apply in list(self.applies.values())}
        return [resource for resource, verb in last.items() if verb == "made"]

    def remove_all_but(self, key, values):
        for value in {value for owner, value in self.existing() if owner == key} - values:
            self.applies[object()] = Apply(key, now := time.time(), now, BY_HAND, value)


class _Report(StreamRequestHandler):
    def handle(self):
        start = time.time()
        for line in self.rfile:
            key, verb, value, *marker = line.decode().split()
            self.server.applies[self] = Apply(key, start, time.time(), verb, value, bool(marker))
            self.wfile.write(b"\n")
