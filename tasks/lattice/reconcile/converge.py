"""Make the steps of a route or an export as far as they may go, and fill in its result."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from app.api import Condition, Pending
from tasks.lattice.act.apply import NameTaken, Progress, apply
from tasks.lattice.act.session import Outdated, SyncSession
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.listing import read_tags
from tasks.lattice.decide.diff import IF_PROBES_FAIL, LEAVING, WAITING_FOR_TARGETS
from tasks.lattice.decide.group_steps import overfull
from tasks.lattice.decide.ownership import Claim, Conflicted, mismatched_settings
from tasks.lattice.decide.removals import AWAITING_APPROVAL, ServiceAction
from tasks.lattice.decide.schedule import CREATION_FAILED, obstacle
from tasks.lattice.model import names
from tasks.lattice.model.actual import ACTIVE
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED, WARNING
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.result import SyncResult
from tasks.lattice.model.steps import CLAIM, SERVICE, Leave, Step, Wait
from tasks.lattice.reconcile import breaker
from tasks.lattice.reconcile.auth_guard import missing_auth
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.proposals import Proposal, propose_export, propose_route
from tasks.lattice.reconcile.renames import predecessor_of
from tasks.lattice.reconcile.serving import follow_pods
from tasks.lattice.report.routes import annotate

NO_GATEWAY_ACCEPTS = (
    "No Gateway accepts the route, so edits to it wait. Its service and domain are kept, and its "
    "targets follow their pods. To delete the service, delete the route or its parentRefs."
)
# How soon to look again at what no Kubernetes event announces.
_SLOW_POLL_SECONDS = 60.0
_POLL_SECONDS = 10.0
_BUSY_POLL_SECONDS = 2.0
_MOST_ROUNDS = 3


def converge_route(
    run: LatticeContext, session: SyncSession, route: Route, result: SyncResult
) -> None:
    for _ in range(_MOST_ROUNDS):
        with _following_pods(run, session, route):
            proposal, steps = _permitted(run, session, route, result)
        door = next((index for index, step in enumerate(steps) if step.opens), len(steps))
        if proposal.actual.service is None and door < len(steps):
            door = 1  # Look for auth once the service exists, so groups and listeners go together.
        progress = apply(session, Progress(proposal.actual), steps[:door])
        apply(session, progress, _guarded(run, session, proposal, progress, steps[door:]))
        wait = _conclude(run, session, proposal, progress)
        if not _is_worth_another_round(session, progress, wait):
            break
    _report(session, route, proposal, progress, wait, result)
    _report_route(run, session, proposal, progress, wait, result)


def converge_export(
    run: LatticeContext, session: SyncSession, export: ServiceExport, result: SyncResult
) -> None:
    for _ in range(_MOST_ROUNDS):
        with _following_pods(run, session, export):
            proposal = propose_export(session, run.cluster, export)
        progress = apply(session, Progress(proposal.actual), proposal.steps)
        wait = _conclude(run, session, proposal, progress)
        if not _is_worth_another_round(session, progress, wait):
            break
    _report(session, export, proposal, progress, wait, result)


@contextmanager
def _following_pods(
    run: LatticeContext, session: SyncSession, spec: Route | ServiceExport
) -> Iterator[None]:
    """If the steps cannot even be worked out, still let the serving groups follow their pods."""
    try:
        yield
    except Outdated:
        raise
    except Exception:
        follow_pods(session, run.cluster, spec)
        raise


def _permitted(
    run: LatticeContext, session: SyncSession, route: Route, result: SyncResult
) -> tuple[Proposal, list[Step]]:
    """Return the route's proposal, and its steps less those that wait for a person."""
    proposal = propose_route(session, run.cluster, route)
    question = proposal.question
    if is_approved := bool(question and breaker.is_approved(run, question)):
        proposal = propose_route(session, run.cluster, route, is_approved=True)
    result.is_legacy = bool(proposal.reading and proposal.reading.is_legacy)
    service, steps = proposal.actual.service, proposal.steps
    if service and any({step.subject, *step.needs} & {CLAIM, SERVICE} for step in steps):
        _require_ours(session, route, proposal)
    if proposal.claim is Claim.RENAMED:
        result.renamed_from = predecessor_of(route, run.cluster)
    if service:
        run.ctx.set_finalizer(names.finalizer(route.kind), present=True)
        if is_approved and not proposal.goal.marks:  # The service has no room for the tag.
            annotate(run.ctx, {names.UPGRADED: service.entry["id"]})
    steps, waiting = breaker.review(run, session, route, proposal, question, is_approved)
    if waiting and question:
        note = f"{question.summary}. This waits for `reconfleet approve {waiting}`."
        proposal.warnings.append(Condition(WARNING, False, AWAITING_APPROVAL, note))
    return proposal, steps


def _require_ours(session: SyncSession, route: Route, proposal: Proposal) -> None:
    """Raise unless the service is the route's to change. Another may have taken it since."""
    service = proposal.actual.existing
    arn = service.entry["arn"]
    if session.cache.has_unchecked_service:
        if read_tags(session.aws, arn) != proposal.actual.tags[arn]:
            raise Outdated
        session.cache.has_unchecked_service = False
    if proposal.claim is not Claim.OURS and not session.inventory.claim(arn, route.owner.label):
        raise Pending(f"Another route is adopting {service}.")


def _guarded(
    run: LatticeContext,
    session: SyncSession,
    proposal: Proposal,
    progress: Progress,
    steps: Sequence[Step],
) -> Sequence[Step]:
    """Put a Wait before steps that would let requests in ahead of their auth."""
    wanted, service = proposal.reading and proposal.reading.wanted, progress.actual.service
    if not (wanted and service and (steps or set(wanted.networks) - set(proposal.goal.networks))):
        return steps
    try:
        why = missing_auth(session, run.cluster, wanted, service)
    except Exception as error:
        return [Wait(what=str(error), error=error), *steps]
    return [Wait(what=why), *steps] if why else steps


def _conclude(
    run: LatticeContext, session: SyncSession, proposal: Proposal, progress: Progress
) -> Wait | None:
    """Cache what AWS now holds and report repairs. Return what holds up the rest, or raise that."""
    if progress.done and session.settled and session.settled.differs_from(proposal.actual):
        repairs = "; ".join(f"{step.operation} {step.what}" for step in progress.done)
        message = f"AWS had been changed from outside, and was put back: {repairs}."
        run.ctx.event("DriftRepaired", message, warning=True)
    session.settled = None
    wait = obstacle(progress.left, progress.actual, proposal.goal)
    if wait and wait.error and not isinstance(wait.error, Pending | Refusal):
        raise wait.error
    if wait and wait.reason == CREATION_FAILED:
        raise AwsError("Creation", wait.reason, wait.what)
    session.cache.remember(progress.actual, proposal.goal, is_settled=wait is None)
    return wait


def _is_worth_another_round(session: SyncSession, progress: Progress, wait: Wait | None) -> bool:
    if wait and isinstance(wait.error, NameTaken) and not session.needs_fresh_listing:
        session.needs_fresh_listing = True
        return True
    # A group that Lattice does not probe, or has probed before, can serve as soon as it is added.
    if wait and wait.reason == WAITING_FOR_TARGETS:
        return any(step.subject == SERVICE for step in progress.done)
    has_left = any(isinstance(step, Leave) for step in progress.done)
    return bool(wait and wait.reason == LEAVING and has_left)


def _report(
    session: SyncSession,
    spec: Route | ServiceExport,
    proposal: Proposal,
    progress: Progress,
    wait: Wait | None,
    result: SyncResult,
) -> None:
    refusal = wait.error if wait and isinstance(wait.error, Refusal) else proposal.refusal
    if refusal:
        _refuse(session, spec, refusal, result)
    is_waiting = bool(proposal.groups.unproven)
    if is_waiting and not (wait or refusal):
        message = (
            f"Target group {proposal.groups.unproven[0]} keeps its old pods until a new one is "
            f"healthy. {IF_PROBES_FAIL}"
        )
        result.programmed = Condition(PROGRAMMED, False, WAITING_FOR_TARGETS, message)
    if wait and not isinstance(wait.error, Refusal):
        result.programmed = Condition(PROGRAMMED, False, wait.reason, wait.what)
        is_waiting |= wait.reason != AWAITING_APPROVAL
        result.retry_within(_SLOW_POLL_SECONDS)
    _back_off(session, "waits", is_waiting or proposal.groups.awaits_pods, result, _POLL_SECONDS)
    if proposal.groups.unwatched & session.cache.groups.keys():
        result.retry_within(_POLL_SECONDS)
    quota = session.settings.lattice_targets_per_group
    result.target_problems = [*progress.refusals, *overfull(progress.actual, proposal.goal, quota)]
    _back_off(session, "refusals", bool(result.target_problems), result, _SLOW_POLL_SECONDS)


def _report_route(
    run: LatticeContext,
    session: SyncSession,
    proposal: Proposal,
    progress: Progress,
    wait: Wait | None,
    result: SyncResult,
) -> None:
    if (reading := proposal.reading) is None:
        return
    attachment, service, wanted = reading.attachment, progress.actual.service, reading.wanted
    result.unresolved, result.warnings = reading.unresolved, proposal.warnings
    if any(ref.kind == "ServiceImport" for ref in attachment.route.backend_refs):
        result.retry_within(_POLL_SECONDS if result.unresolved else _SLOW_POLL_SECONDS)
    if wait is None and not proposal.question:
        breaker.withdraw_if_asked(run, session, attachment.route)
    if service is None:
        return
    network_of = session.settings.network_of
    result.joined = {r for r in attachment.lost if not service.unjoined([network_of(r.name)])}
    if attachment.action is ServiceAction.KEEP:
        result.service, result.is_complete = service.entry, wait is None
        if wait is None:
            result.programmed = Condition(PROGRAMMED, False, "Invalid", NO_GATEWAY_ACCEPTS)
    if not (wanted or wait or any(found.status == ACTIVE for found in service.associations)):
        message = f"The service is in no service network. {result.programmed.message}"
        result.programmed = result.programmed._replace(message=message)
    if wait or not wanted:
        return
    result.service, result.is_complete = service.entry, True
    tags = progress.actual.tags[service.entry["arn"]]
    result.has_agreed = not reading.is_legacy and names.REVISION not in tags
    result.has_hostname = service.entry["customDomainName"] not in wanted.refused_hostnames
    if (domain := service.entry["customDomainName"] or None) != wanted.custom_domain:
        result.programmed = Condition(
            PROGRAMMED,
            False,
            "HostnameImmutable",
            f"The service was created with {f'hostname {domain}' if domain else 'no hostname'}, "
            "which Lattice cannot change. All else is applied. Restore the first hostname, or "
            "delete the route and create it again.",
        )


def _back_off(
    session: SyncSession, counter: str, is_due: bool, result: SyncResult, cap: float
) -> None:
    if is_due:
        tries = session.cache.put(counter, (session.cache.get(counter) or 0) + 1)
        result.retry_within(min(0.5 * 1.5 ** min(tries, 20), cap))
    else:
        session.cache.drop(counter)


def _refuse(
    session: SyncSession, spec: Route | ServiceExport, refusal: Refusal, result: SyncResult
) -> None:
    condition = Condition(ACCEPTED, False, refusal.reason, str(refusal))
    if isinstance(refusal, Conflicted):
        result.contested_name = refusal.service
        if refusal.managed_by and names.SERVICE_ARN in spec.metadata.annotations:
            why = mismatched_settings(refusal.service, refusal.managed_by, session.aws.managed_by)
            condition = Condition(ACCEPTED, False, refusal.reason, why)
    if refusal.reason in ("Pending", "Invalid"):
        # The Gateway or its network is at fault, not the route.
        result.programmed = condition._replace(type=PROGRAMMED)
    elif refusal.reason == "Busy":
        result.programmed = Condition(PROGRAMMED, False, "Pending", str(refusal))
        result.retry_within(_BUSY_POLL_SECONDS)
    else:
        result.refusal = condition
        result.programmed = Condition(
            PROGRAMMED, False, "Invalid", "The service keeps the rules that it had."
        )
    if refusal.reason not in ("UnsupportedValue", "QuotaExceeded", "ServiceNotFound"):
        result.retry_within(_SLOW_POLL_SECONDS)
