"""The objects of one kind that a run edits, and what polling has proved about each.

Calls made here go straight to the servers, past the proxies.
"""

import contextlib
import threading
import time

from app.core.keys import Kind
from app.kube.errors import KubeError
from tests.support.waiting import until

CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "")
_PATIENCE_SECONDS = 240
_LOOK_SECONDS = 0.5


class Population:
    """A subclass adds `step`, `differences`, `_has_run`, and `_attend` for each poll's objects."""

    kind: tuple[str, str]
    crd_name: str

    def __init__(self, kube, numbers):
        self.lives = {}
        self.may_delete = True
        self.editing = threading.Lock()
        self._kube, self._numbers = kube, numbers
        self._manifests = {}
        self._restored = set()
        self._observing = threading.Lock()

    def key_of(self, namespace, name):
        return str(Kind.of(*self.kind).key(namespace, name))

    def objects(self):
        listed = ((found["metadata"], found) for found in self._kube.list(*self.kind))
        return {self.key_of(meta["namespace"], meta["name"]): found for meta, found in listed}

    def observe(self):
        """Note which objects have no finalizer and which have gone, and do what is left to do."""
        if not self._observing.acquire(blocking=False):
            return
        try:
            known, asked_at = dict(self.lives), time.time()
            objects = self.objects()
            for key, life in known.items():
                if key not in objects:
                    life.gone_at = min(life.gone_at, time.time())
                elif key not in self._restored and _is_bare(objects[key]):
                    life.bare_at = asked_at
            self._attend(objects)
        finally:
            self._observing.release()

    @contextlib.contextmanager
    def keeping(self):
        """Go on editing, but delete nothing."""
        with self.editing:
            before, self.may_delete = self.may_delete, False
        try:
            yield
        finally:
            self.may_delete = before

    @contextlib.contextmanager
    def away(self):
        """Let the objects vanish by mistake. Afterwards they are made again, as from git."""
        with self.keeping():
            eventually(self._no_deletion_to_be_under_way)
            with self.editing, self._observing:
                yield
                self._restored.update(self._manifests)
                for manifest in self._manifests.values():
                    patiently(self._kube.apply, manifest)
            # The deletion of an object that has had no run since it was restored is no order.
            eventually(self._each_to_have_run)

    def delete_crd(self, absent_seconds):
        """Delete the CRD, and with it every object. Then install it again."""
        crd = patiently(self._kube.get, *CRD, self.crd_name)
        patiently(self._kube.delete, *CRD, self.crd_name)

        def the_crd_to_go():
            return not patiently(self._kube.get, *CRD, self.crd_name)

        eventually(the_crd_to_go)
        time.sleep(absent_seconds)
        metadata = {"name": self.crd_name, "annotations": crd["metadata"].get("annotations", {})}
        body = {"apiVersion": CRD[0], "kind": CRD[1], "metadata": metadata, "spec": crd["spec"]}
        patiently(self._kube.apply, body)

    def _no_deletion_to_be_under_way(self):
        return patiently(self.objects).keys() <= self._manifests.keys()

    def _each_to_have_run(self):
        return all(map(self._has_run, patiently(self.objects).values()))

    def _write(self, key, manifest):
        self._manifests[key] = manifest
        patiently(self._kube.apply, manifest)

    def _delete(self, key):
        self.lives[key].ordered_at = min(self.lives[key].ordered_at, time.time())
        metadata = self._manifests.pop(key)["metadata"]
        patiently(self._kube.delete, *self.kind, metadata["namespace"], metadata["name"])


def eventually(condition):
    """Wait through any outage, looking seldom, since several fleets share the machine."""
    return until(condition, _PATIENCE_SECONDS, pause_seconds=_LOOK_SECONDS)


def patiently(call, *arguments, **options):
    """Make an API call that is safe to repeat, however long the server is away."""

    def answered():
        try:
            return [call(*arguments, **options)]
        except KubeError as error:
            raise AssertionError(error) from error

    return eventually(answered)[0]


def unequal(what, actual, wanted):
    actual, wanted = sorted(actual), sorted(wanted)
    if actual != wanted:
        extra = [item for item in actual if actual.count(item) > wanted.count(item)]
        yield f"{what} have {extra} too many, and lack {sorted({*wanted} - {*actual})}."


def reports(found, condition_type):
    status, generation = found.get("status", {}), found["metadata"]["generation"]
    return any(
        (c["type"], c["status"], c.get("observedGeneration", generation))
        == (condition_type, "True", generation)
        for part in status.get("parents", [status])
        for c in part.get("conditions", [])
    )


def _is_bare(found):
    return not {"finalizers", "deletionTimestamp"} & found["metadata"].keys()
