"""Reconcile ServiceExports, and release the finalizers that only the old controller needed."""

from contextlib import suppress

from pydantic import ValidationError

from app.api import Key, LockBusy, NotFound, Object, Pending, Requeue
from tasks.lattice.act.teardown import remove_export
from tasks.lattice.decide.groups import is_federated, is_offered
from tasks.lattice.model import names
from tasks.lattice.model.annotations import ON_EXPORTS, unknown
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.base import KubeObject
from tasks.lattice.model.result import SyncResult
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.converge import converge_export
from tasks.lattice.report.routes import annotate

_IMPORT_FINALIZER = "serviceimport.k8s.aws/resource"
_SERVICE_FINALIZER = "service.ki8s.aws/resources"
_FINALIZER = names.finalizer(names.EXPORT)
_DELETION_POLL_SECONDS = 10


def reconcile_export(found: Object, run: LatticeContext) -> Requeue | None:
    owner = names.owner_key(names.EXPORT, found.namespace, found.name)
    meta, value = KubeObject.model_validate(found).metadata, found.annotations.get(names.FEDERATION)
    if value is not None and not (is_federated(meta.annotations) or meta.deletion_timestamp):
        message = (
            f"Annotation {names.FEDERATION} is {value[:60]!r}. Set it to amazon-vpc-lattice, "
            "or remove it to withdraw the export."
        )
        run.ctx.event("UnsupportedValue", message, warning=True)
    try:
        if is_offered(meta):
            return _offer(run, owner, ServiceExport.model_validate(found))
        return _withdraw(run, owner) if _FINALIZER in meta.finalizers else None
    except (LockBusy, NotFound, ValidationError):
        raise
    except Exception as error:
        run.ctx.event("FailedDeployModel", str(error), warning=True)
        raise


def _offer(run: LatticeContext, owner: Key, export: ServiceExport) -> Requeue | None:
    result, ours = SyncResult(), {names.EXPORTED_BY: run.aws.managed_by}
    if _FINALIZER not in export.metadata.finalizers:
        annotate(run.ctx, ours)
        run.ctx.set_finalizer(_FINALIZER, present=True)
    run.with_cache(owner, lambda session: converge_export(run, session, export, result))
    if not result.refusal:
        annotate(run.ctx, ours)
    if export.spec.exported_ports and names.EXPORTED_PORTS in export.metadata.annotations:
        message = f"spec.exportedPorts wins over annotation {names.EXPORTED_PORTS}. Remove that."
        run.ctx.event("UnknownAnnotation", message, warning=True)
    if message := unknown(export.metadata.annotations, ON_EXPORTS, "a ServiceExport"):
        run.ctx.event("UnknownAnnotation", message, warning=True)
    if obstacle := result.refusal or (result.progress if result.target_problems else None):
        run.ctx.event(obstacle.reason, obstacle.message, warning=True)
        run.ctx.stall(obstacle.message)
    return None if result.retry_seconds is None else Requeue(result.retry_seconds)


def _withdraw(run: LatticeContext, owner: Key) -> Requeue | None:
    run.caches.forget(owner)
    try:
        with run.locked_session(owner) as session:
            if not run.ctx.kube.is_uninstalled(names.AWS_API, names.EXPORT):
                remove_export(session)
    except Pending as pending:
        run.ctx.event("Deleting", str(pending))
        return Requeue(_DELETION_POLL_SECONDS)
    run.ctx.set_finalizer(_FINALIZER, present=False)
    return None


def release_import(found: Object, run: LatticeContext) -> None:
    """Take the old controller's finalizer off an import that is being deleted. We need none."""
    if "deletionTimestamp" in found.metadata:
        run.ctx.set_finalizer(_IMPORT_FINALIZER, present=False)


def release_services(run: LatticeContext) -> None:
    """Take off every Service the finalizer that early releases of the old controller put on."""
    for service in run.ctx.kube.list_metadata("v1", "Service"):
        with suppress(NotFound):
            run.ctx.kube.set_finalizer(service, _SERVICE_FINALIZER, present=False)
