"""Run the Python examples of a page of the manual, inside a run of a Widget."""

import doctest
import json

from app.api import Controller, Key
from tests.support.fleet import first_install
from tests.support.inline import Inline
from tests.support.probes import crd

API = "example.org/v1"


def run_examples(sandbox, kube, monkeypatch, page):
    """Return doctest's counts. Failures are printed."""
    if kube.is_uninstalled(API, "Widget"):
        text = json.dumps(crd("Widget")).replace("test.reconfleet.io", "example.org")
        sandbox.wait_served(kube.create(json.loads(text)))
    kube.delete(API, "Widget", "default", "a")
    metadata = {"namespace": "default", "name": "a"}
    kube.create({"apiVersion": API, "kind": "Widget", "metadata": metadata, "spec": {"size": 1}})
    monkeypatch.setenv("KUBECONFIG", sandbox.env["KUBECONFIG"])
    first_install(sandbox)
    controller, results = Controller(API, "Widget"), []

    @controller.reconcile
    def run(widget, ctx):
        names = {"widget": widget, "ctx": ctx}
        results.append(doctest.testfile(str(page), module_relative=False, globs=names))

    outcome = Inline(sandbox, [controller]).run(Key("example.org", "Widget", "default", "a"))
    assert outcome.error is None
    return results[0]
