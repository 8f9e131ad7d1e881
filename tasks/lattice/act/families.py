"""Keep a dual-stack Service on the address family that is serving it."""

from collections.abc import Sequence

from tasks.lattice.act.groups import own_groups, read_group
from tasks.lattice.act.session import SyncSession
from tasks.lattice.decide.adoption import fits
from tasks.lattice.model.desired import Group


def keep_families(session: SyncSession, wanted: Sequence[Group]) -> list[Group]:
    """Return the groups in order, each replaced by its alternative if only that one serves."""
    return [_kept(session, group) for group in wanted]


def _kept(session: SyncSession, group: Group) -> Group:
    other = group.alternative
    return other if other and _serves(session, other) and not _serves(session, group) else group


def _serves(session: SyncSession, group: Group) -> bool:
    entries = (entry for entry in own_groups(session) if fits(entry, group, *session.home))
    # The inventory does not learn when a rule takes a group up, so AWS is asked.
    return any((found := read_group(session, entry)) and found["serviceArns"] for entry in entries)
