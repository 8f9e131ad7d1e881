"""Edit the Workspaces of two confined tenants, and know what must come of it.

Each has a resource that lasts as long as it does, and one that every edit replaces.
"""

import base64
import gzip
import itertools
import json
import re
import time
from collections import Counter

from app.core.keys import Key
from tests.chaos.history import Life
from tests.chaos.population import Population, patiently, reports, unequal
from tests.chaos.witness import provisioners
from tests.integration.lattice import manifests as m

TENANTS = ("team-a", "team-b")

_INTERRUPTED, _UNLOCK = "reconfleet.io/interrupted", "reconfleet.io/unlock"

_MODULE = f"""
variable "value" {{}}
variable "witness" {{}}
resource "terraform_data" "kept" {{
  input = merge(var.witness, {{ VALUE = "kept", WAIT = 0 }})
  {provisioners()}
}}
resource "terraform_data" "replaced" {{
  depends_on       = [terraform_data.kept]
  triggers_replace = var.value
  input            = merge(var.witness, {{ VALUE = var.value, WAIT = 1.5 }})
  {provisioners()}
}}
output "value" {{ value = terraform_data.replaced.triggers_replace }}
"""


class Workspaces(Population):
    kind = ("tf.m.upbound.io/v1beta1", "Workspace")
    crd_name = "workspaces.tf.m.upbound.io"

    def __init__(self, kube, numbers, witness):
        super().__init__(kube, numbers)
        self.wanted, self.asked = {}, Counter()
        self._witness = witness

    def set_up(self, count):
        self._kube.apply(m.manifest(self.kind[0], "ClusterProviderConfig", "default", spec={}))
        for tenant in TENANTS:
            self._kube.apply(m.manifest("v1", "Namespace", tenant))
        for tenant in itertools.islice(itertools.cycle(TENANTS), count):
            self._add(tenant)

    def step(self, random):
        """One change. A Workspace that is deleted has a successor in its namespace."""
        key = random.choice(sorted(self.wanted))
        if random.random() < 1 / 6 and self.may_delete:
            del self.wanted[key]
            self._delete(key)
            self._add(Key.parse(key).namespace)
        else:
            self._edit(key)

    def differences(self):
        objects = patiently(self.objects)
        yield from unequal("The Workspaces", objects, self.wanted)
        for key, value in self.wanted.items():
            outputs = objects[key].get("status", {}).get("atProvider", {}).get("outputs")
            if outputs != {"value": value} or not reports(objects[key], "Synced"):
                yield f"{key} has not applied {value}: {json.dumps(objects[key].get('status'))}"
        resources = [(key, v) for key, value in self.wanted.items() for v in ("kept", value)]
        yield from unequal("The Workspaces' resources", self._witness.existing(), resources)
        states = patiently(self._kube.list, "v1", "Secret", "default", "tfstate=true")
        held = {found["metadata"]["labels"]["tfstateWorkspace"] for found in states} - {"default"}
        yield from unequal("The Terraform states", held, (Key.parse(k).name for k in self.wanted))

    def _has_run(self, found):
        """Its CRD gives it a status from the start, so look for the record of its state."""
        return "reconfleet.io/state" in found["metadata"].get("annotations", {})

    def _attend(self, objects):
        """Play the person whom a halted Workspace asks for, and do only what it asks."""
        for key, found in objects.items():
            conditions = found.get("status", {}).get("conditions", [])
            said = "".join(c.get("message", "") for c in conditions if c["type"] == "Synced")
            annotations = found["metadata"].get("annotations", {})
            lock = re.search(r"the state is locked by .*? ID ([\w-]+)", said)
            if lock and _UNLOCK not in annotations:
                self._annotate(found, {_UNLOCK: lock[1]}, "state locks released by a person")
            elif "halted" in said and "interrupted" in said and _INTERRUPTED in annotations:
                self._witness.remove_all_but(key, self._values_in_state(found["metadata"]["name"]))
                self._annotate(found, {_INTERRUPTED: None}, "killed applies cleared by a person")

    def _annotate(self, found, annotations, why):
        where = found["metadata"]["namespace"], found["metadata"]["name"]
        self._kube.patch(*self.kind, *where, {"metadata": {"annotations": annotations}})
        self.asked[why] += 1

    def _values_in_state(self, name):
        secrets = self._kube.list("v1", "Secret", "default", f"tfstateWorkspace={name}")
        states = (gzip.decompress(base64.b64decode(found["data"]["tfstate"])) for found in secrets)
        return {
            instance["attributes"]["input"]["value"]["VALUE"]
            for state in map(json.loads, states)
            for resource in state["resources"]
            for instance in resource["instances"]
        }

    def _add(self, tenant):
        key = self.key_of(tenant, f"stack-{next(self._numbers)}")
        with self._observing:
            self.lives[key] = Life()
            self._edit(key)

    def _edit(self, key):
        if key in self.wanted:
            self.lives[key].outdated_at[self.wanted[key]] = time.time()
        self.wanted[key] = value = f"v{next(self._numbers)}"
        varmap = {"value": value, "witness": self._witness.environment(key)}
        spec = {"forProvider": {"source": "Inline", "module": _MODULE, "varmap": varmap}}
        where = Key.parse(key)
        self._write(key, m.manifest(*self.kind, where.name, where.namespace, spec=spec))
