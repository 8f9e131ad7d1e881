"""Decide whether a plan needs approval, and describe it exactly, without its secrets."""

import hashlib
import hmac
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from itertools import takewhile
from typing import Any

from app.api import Change
from tasks.terraform.decide.redaction import MASK
from tasks.terraform.model import kinds, limits, provider_versions, records
from tasks.terraform.model.declarations import configuration_files
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.inputs import Inputs
from tasks.terraform.model.plan import Difference, Path, PlanContent, ResourceChange
from tasks.terraform.model.state import TerraformState
from tasks.terraform.model.workspace import Workspace

NEVER, DESTRUCTIVE, ALWAYS = "never", "destructive", "always"
# All but the first hold names, which may be any word.
_MAY_HOLD_A_MODE = (kinds.APPROVAL, kinds.DEPENDS_ON, kinds.SERVICE_ACCOUNT, records.APPLIED_BY)
_SHAPE_A_RUN = (kinds.SERVICE_ACCOUNT, provider_versions.ANNOTATION)

Redact = Callable[[str], str]


def mode_of(workspace: Workspace, default: str) -> str:
    """A mistyped name or value stops the Workspace, since its author meant to protect it."""
    for key, value in workspace.annotations.items():
        is_ours = key.startswith("reconfleet") and key not in _MAY_HOLD_A_MODE
        if is_ours and value.strip().lower() in (DESTRUCTIVE, ALWAYS):
            raise WorkspaceError(
                f"the annotation {key} is {value!r}, which means nothing there. Rename it to "
                f"{kinds.APPROVAL}."
            )
    text = workspace.annotations.get(kinds.APPROVAL, default)
    if (mode := text.strip().lower()) not in (NEVER, DESTRUCTIVE, ALWAYS):
        raise WorkspaceError(
            f"the annotation {kinds.APPROVAL} is {text!r}. Use {NEVER}, {DESTRUCTIVE} or {ALWAYS}."
        )
    return mode


def needs_approval(mode: str, plan: PlanContent) -> bool:
    return plan.destructive if mode == DESTRUCTIVE else mode == ALWAYS and bool(plan.changes)


def what_will_run(workspace: Workspace, inputs: Inputs, code: Sequence[str]) -> object:
    """Return what decides an apply's work, but is missing from its plan's JSON.

    That leaves out templates' text, `locals` and `dynamic` blocks. Credentials are left out here,
    so that they may rotate, unless the CLI reads them as part of the module.
    """
    parameters, config = inputs.parameters, inputs.config
    hcl = [
        inputs.credentials[name].hex()
        for name in configuration_files(inputs.credentials, tofu=True)
    ]
    secret = {variable.name for variable in parameters.env if variable.secret_key_ref}
    plain = {name: value for name, value in inputs.env.items() if name not in secret}
    env = [plain, [variable.model_dump() for variable in parameters.env]]
    annotations = [workspace.annotations.get(name) for name in _SHAPE_A_RUN]
    arguments = [parameters.entrypoint, parameters.apply_args, parameters.destroy_args]
    init = [parameters.init_args, config.backend_file]
    return [
        code,
        workspace.config_key,
        config.configuration,
        hcl,
        env,
        annotations,
        arguments,
        init,
    ]


def fingerprint(
    workspace: Workspace, state: TerraformState, plan: PlanContent, source: object, key: bytes
) -> str:
    """Identify a plan, masked values included. Without `key`, they could be guessed from it.

    `source` is from `what_will_run`. The state's serial and the record of interruptions count too.
    So once an apply has done anything, its approval can allow nothing more.
    """
    start = [state.lineage, state.serial] if state.populated else []
    parts = [
        [workspace.uid, workspace.deleting, workspace.annotations.get(records.INTERRUPTED)],
        [start, source, plan.configuration, plan.variables, list(map(astuple, plan.changes))],
    ]
    document = json.dumps(parts, sort_keys=True).encode()
    return hmac.new(key, document, hashlib.sha256).hexdigest()[:20]


def counts(plan: PlanContent) -> str:
    """Return such as `1 to replace, 2 to change`, with what is destructive first."""
    changes = sorted(plan.changes, key=lambda change: (not change.destructive, change.action))
    found = Counter(c.action for c in changes if not c.address.startswith("output."))
    return ", ".join(f"{n} to {action}" for action, n in found.items()) or "only outputs change"


def as_change(workspace: Workspace, plan: PlanContent, fingerprint: str, redact: Redact) -> Change:
    verb = "Destroy" if workspace.deleting else "Apply"
    summary = f"{verb} {workspace.key.label}: {counts(plan)} (plan {fingerprint})"
    changes = sorted(plan.changes, key=lambda change: not change.destructive)
    whole = (line for change in changes for line in _lines(change, redact))
    brief = ("Too large to show the attributes.", *(heading(c, redact) for c in changes))
    for lines in (whole, brief):
        if len((details := "\n".join(lines)).encode()) <= limits.SHOWN_PLAN_BYTES:
            return Change(summary, details)
    raise WorkspaceError(
        f"its plan is over the limit of {limits.in_words(limits.SHOWN_PLAN_BYTES)} for an "
        "approval. Apply it in parts, with -target in applyArgs or destroyArgs."
    )


def subject(change: ResourceChange, redact: Redact) -> str:
    """Name what changes, and say why."""
    remarks = [*([f"ID {change.id}"] if change.id else []), *change.remarks]
    text = redact(change.address + (f" ({'; '.join(remarks)})" if remarks else ""))
    return " ".join(text.splitlines())


def heading(change: ResourceChange, redact: Redact) -> str:
    return f"{change.action} {subject(change, redact)}"


def _lines(change: ResourceChange, redact: Redact) -> Iterator[str]:
    yield heading(change, redact)
    # Where a Secret's value goes, its previous value was, which the redactor cannot know.
    secret_places = {_place(d.path) for d in change.differences if MASK in _shown(d.after, redact)}
    for found in change.differences:
        # A new resource has dozens of values that only its apply will tell.
        if found.unknown and change.action != "change" and not found.forces_replacement:
            continue
        steps = (f".{s}" if str(s).isidentifier() else f"[{json.dumps(s)}]" for s in found.path)
        forces = "  # forces replacement" if found.forces_replacement else ""
        values = _values(found, redact, hide_before=_place(found.path) in secret_places)
        yield f"    {redact(''.join(steps)).removeprefix('.')}: {values}{forces}"


def _place(path: Path) -> Path:
    """A whole list counts as one place, since a new value may sort elsewhere than the old one."""
    return tuple(takewhile(lambda step: isinstance(step, str), path))


def _values(found: Difference, redact: Redact, *, hide_before: bool) -> str:
    if found.unknown:
        return "(known after apply)"
    if found.sensitive:
        return "(sensitive value)"
    after = _shown(found.after, redact)
    if found.before is None:
        return after
    return f"{MASK if hide_before else _shown(found.before, redact)} -> {after}"


def _shown(value: Any, redact: Redact) -> str:
    masked = redact(value) if isinstance(value, str) else value
    text = redact(json.dumps(masked, ensure_ascii=False))
    cut = limits.SHOWN_VALUE_CHARACTERS
    if len(text) <= cut:
        return text
    return MASK if MASK in text[cut - len(MASK) :] else f"{text[:cut]}... ({len(text)} characters)"
