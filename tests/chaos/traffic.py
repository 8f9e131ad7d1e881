"""The simulator, which also resolves a request to every service before and after each AWS write.

Run as `python -m tests.chaos.traffic PORT FILE`. Each change of an answer is a line of FILE, so
no gap is too short to be seen.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from app.sandbox.ports import LOOPBACK
from app.sandbox.simulator.connection import Connection
from app.sandbox.simulator.inspection import Probe, resolve
from app.sandbox.simulator.resources import StoredService
from app.sandbox.simulator.server import Endpoint
from tests.chaos.history import ALWAYS, DOWN, HEALTHY, PROBING, Answer


class ResolvingEndpoint(Endpoint):
    def __init__(self, file):
        super().__init__()
        self._file, self._last = file, {}

    def answer(self, request):
        if request.method == "GET" and request.url != "/_sim/state":
            return super().answer(request)
        self._cloud.account.catch_up()
        self._resolve_all(cause=None)  # What time alone has changed.
        reply = super().answer(request)
        self._resolve_all(cause=self._cloud.calls.last_seq)
        return reply

    def _resolve_all(self, cause):
        account = self._cloud.account
        live = {service.name for service in account.all(StoredService)}
        for name in live | self._last.keys():
            now = judge(resolve(account, Probe(name, None, "GET", ALWAYS, {})))
            if now != self._last.get(name):
                print(json.dumps(Answer(name, time.time(), *now, cause)), file=self._file)
            self._last[name] = now
        self._last = {name: self._last[name] for name in live}


def judge(resolution):
    """Return the worst state among a request's shares, and whether it gets in with no auth."""
    groups = [g for g in resolution["targetGroups"] if resolution["reachable"] and g["weight"]]
    shares = [{target["status"] for target in group["targets"]} - {"DRAINING"} for group in groups]
    state = PROBING if shares and all(shares) else DOWN
    if shares and all("HEALTHY" in statuses for statuses in shares):
        state = HEALTHY
    return state, bool(groups) and not resolution["guarded"]


def read_answers(path):
    return [Answer(*json.loads(line)) for line in path.read_text().rpartition("\n")[0].splitlines()]


async def _serve(port, file):
    endpoint, loop = ResolvingEndpoint(file), asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(endpoint.answer), LOOPBACK, port)
    await server.serve_forever()


if __name__ == "__main__":
    with Path(sys.argv[2]).open("w", buffering=1) as output:
        asyncio.run(_serve(int(sys.argv[1]), output))
