"""An operator's mistakes, as faults. Each is undone once it has had its full effect."""

import time

from tests.chaos.population import eventually, patiently


def delete_class(scene, fault):
    patiently(scene.kube.delete, scene.routes.kind[0], "GatewayClass", "", "lattice")
    time.sleep(fault.seconds)
    scene.routes.make_class()


def refuse_routes(scene, fault):
    is_typo = fault.name == "listener typo"
    edit = scene.routes.admit if is_typo else scene.routes.label_namespace
    with scene.routes.keeping():
        _await_serving(scene)
        edit({"mseh": "yes"} if is_typo else {})
        _await_approval(scene, "Disconnect")
    edit()


def empty_cluster(scene, fault):
    """The fleet finds every route gone at once, as on a cluster that is not restored yet."""
    with scene.routes.keeping():
        _await_serving(scene)
        with scene.routes.away():
            with scene.api_link.cut():
                scene.routes.lose_all()
            _await_approval(scene, "Delete service")


def delete_route_crd(scene, fault):
    with scene.routes.away():
        scene.routes.delete_crd(fault.seconds)


def delete_workspace_crd(scene, fault):
    with scene.workspaces.away():
        scene.workspaces.delete_crd(fault.seconds)


def _await_serving(scene):
    """A mistake can only trip the breaker if there are services for it to hit."""

    def nearly_every_route_to_serve():
        associations = scene.simulator.state()["serviceAssociations"]
        active = sum(association["status"] == "ACTIVE" for association in associations)
        return active >= len(scene.routes.wanted) - 1 and not scene.approvals()

    eventually(nearly_every_route_to_serve)


def _await_approval(scene, verb):
    def a_removal_to_wait_for_approval():
        return any(request.summary.startswith(verb) for request in scene.approvals())

    eventually(a_removal_to_wait_for_approval)
