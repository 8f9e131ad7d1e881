"""Run keys in the test's own process, through the real queue and runner but with no watcher."""

from dataclasses import replace

from app.api import Plugin
from app.api.fleet import Fleet
from app.api.lanes import placements_of
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.placement import publish_placements
from app.fleet.queue import RunRequest
from app.settings import Settings
from app.worker.runner import Runner


class Inline:
    """`run(key)` returns the run's Outcome: `.error`, and `.after_seconds` if it comes back."""

    def __init__(self, sandbox, controllers, **settings):
        env = {"redis_url": sandbox.env["REDIS_URL"], "kubeconfig": sandbox.env["KUBECONFIG"]}
        self.fleet = Fleet(Settings(**env | settings))
        plugin = controllers if isinstance(controllers, Plugin) else Plugin("test", controllers)
        self.definitions = {found.type: found for found in plugin._parts.definitions()}
        self._runner = Runner(self.fleet, self.definitions)

    def run(self, key, *, verify=False, snapshot=None):
        store = self.fleet.store
        open_epoch(store, current_epoch(store))
        placements = placements_of(self.definitions).items()
        publish_placements(store, {kind: replace(found, permit="") for kind, found in placements})
        self.fleet.queue.add_all([RunRequest(key, verify=verify, snapshot=snapshot)])
        outcome = self.run_if_due(key)
        assert outcome is not None, f"{key} is leased by someone else"
        return outcome

    def run_if_due(self, key):
        """Return None if nothing has asked for a run."""
        return self._runner.run(key)
