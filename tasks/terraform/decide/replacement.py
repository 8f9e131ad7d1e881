"""Decide which resources `reconfleet.io/replace` still asks to have replaced.

The request stays on the object, because a GitOps tool would put it back and so replace the
resource at every sync. A second annotation records that it has been carried out.
"""

import hashlib
import re
from collections.abc import Collection, Mapping

from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import REPLACE, Replacement

_WORD = re.compile(r'#.*|(?:"(?:[^"\\]|\\.)*"|[^\s,"#])+')


def is_done(request: str, record: Replacement | None) -> bool:
    return record is not None and record.request == request and not record.pending


def without(record: Replacement, created: Collection[str]) -> Replacement:
    """Strike off what an apply was seen to create. Its ID may be a name, which has not changed."""
    left = {name: old for name, old in record.pending.items() if name not in created}
    return Replacement(request=record.request, pending=left)


def progress(request: str, record: Replacement | None, ids: Mapping[str, str]) -> Replacement:
    """Return what is left of a request, given the `ids` that the state holds.

    A resource whose ID has changed was replaced by an apply that then failed, and is left alone.
    """
    digests = {name: hashlib.sha256(id_.encode()).hexdigest()[:8] for name, id_ in ids.items()}
    if record and record.request == request:
        left = {name: old for name, old in record.pending.items() if digests.get(name) == old}
        return Replacement(request=request, pending=left)
    addresses = [word for word in _WORD.findall(request) if not word.startswith("#")]
    if unknown := [address for address in addresses if address not in ids]:
        raise WorkspaceError(
            f"the annotation {REPLACE} names {unknown[0]!r}, which is not in the state. Give "
            "addresses as `state list` prints them, or remove it."
        )
    return Replacement(request=request, pending={name: digests[name] for name in addresses})
