"""Decide whether a new object, or an edit, passes its controller's model and rules. No I/O."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus

from pydantic import ValidationError

from app.api import Object, PermanentError
from app.api.client import Json
from app.api.definition import Definition
from app.api.resource import Misfit, describe
from app.api.views import content_of, user_annotations
from app.core.keys import Kind

log = logging.getLogger(__name__)

PATH = "/validate"


def review(definitions: Mapping[Kind, Definition], request: Json) -> Json:
    """Answer an AdmissionRequest."""
    kind = Kind(request["kind"]["group"], request["kind"]["kind"])
    if kind not in definitions:
        warning = f"Not validated, because the webhook's CONTROLLERS has none for {kind.label}."
        return {"allowed": True, "warnings": [warning]}
    new, old = Object(request.get("object") or {}), Object(request.get("oldObject") or {})
    if problem := _problem(definitions[kind], new, old):
        status = {"code": HTTPStatus.BAD_REQUEST, "message": problem}
        return {"allowed": False, "status": status}
    return {"allowed": True}


def _problem(definition: Definition, new: Object, old: Object) -> str | None:
    # An object from before a rule must still be able to lose its finalizers, and be deleted.
    if not new or (old and _judged(new) == _judged(old)):
        return None
    try:
        if definition.selects is None or definition.selects(new):
            given, former = definition.as_given(new), None
            with suppress(Misfit):  # Or it could never be mended.
                former = definition.as_given(old) if old else None
            for validate in definition.validators:
                if validate(given, former) is not None:
                    raise TypeError("A validate function refuses by raising, and returns None.")
    except ValidationError as error:
        return describe(error)
    except (ValueError, PermanentError) as error:
        return str(error) or "It breaks one of its controller's rules."
    except Exception as error:
        log.exception("Validating a %s failed", definition.kind)
        return f"Its controller's validation failed. {type(error).__name__}: {error}"
    return None


def _judged(found: Object) -> object:
    return content_of(found), found.labels, user_annotations(found)
