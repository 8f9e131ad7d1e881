"""Answer the admission of a pod. It reads Kubernetes, and needs neither Redis nor AWS."""

import logging
from http import HTTPStatus

from app.api import KubeClient, KubeError
from tasks.lattice.model.desired import Json
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.reconcile.admission import admit

log = logging.getLogger(__name__)


def review_pod(kube: KubeClient, request: Json) -> Json:
    try:
        return admit(request, ClusterReader(kube.with_timeout(3)))
    except KubeError as error:
        # A pod let in without its gate would count as ready before Lattice can reach it.
        message = f"Cannot tell whether the pod needs a readiness gate: {error}"
        log.error("%s", message)
        status = {"code": HTTPStatus.SERVICE_UNAVAILABLE, "message": message}
        return {"allowed": False, "status": status}
