"""Invariant 18: no due key waits for long beside a free slot. No I/O."""

from itertools import pairwise

from tests.chaos.history import grouped

LONGEST_SECONDS = 2
_FOREVER = float("inf")
_ENDINGS = ("kill worker", "terminate worker", "scale down")
# The faults that may hold a replica up, with the seconds that it then has to recover.
_RECOVERY_SECONDS = {
    **dict.fromkeys(["kill worker", "freeze worker"], 6),
    **dict.fromkeys(["terminate worker", "scale down", "lose wake-ups"], 0),
    **dict.fromkeys(["cut redis", "hang redis", "stall redis", "fail redis over"], 3),
    **dict.fromkeys(["flush redis", "restart redis empty", "rewind redis"], 3),
}


def no_due_key_waits_beside_a_free_slot(history):
    for claim, seconds, replica in waits_beside_a_free_slot(history):
        if seconds > LONGEST_SECONDS:
            yield (
                f"{claim['key']} waited {seconds:.1f} s beside a free slot of {replica}, "
                f"until {claim['at']:.3f}."
            )


def waits_beside_a_free_slot(history):
    """Yield each claim whose key was due beside a free slot, the longest such time, and where.

    Any replica may borrow a sharded key, so a fault excuses only the replicas that it strikes. An
    unsharded key is never borrowed, so it may wait through a fault of any.
    """
    epochs = [epoch["at"] for epoch in history.of("epoch")]
    groups = grouped(history.of("claim"), lambda claim: (claim["lane"], claim["sharded"]))
    for (lane, sharded), claims in groups.items():
        free = [
            (*span, replica)
            for replica, spans in _free_slots(history, lane)
            for span in _without(spans, _excused(history, replica if sharded else None))
            if span[1] - span[0] > LONGEST_SECONDS
        ]
        for claim in claims:
            # A rewind brings back records that were due long ago, and have run since.
            due = max([claim["due"], *(at for at in epochs if at <= claim["at"])])
            waits = [
                (min(end, claim["at"]) - max(start, due), replica)
                for start, end, replica in free
                if sharded or replica == claim["replica"]
            ]
            seconds, replica = max(waits, default=(-1, ""))
            if seconds >= 0:
                yield claim, seconds, replica


def _excused(history, replica):
    """The spans in which the replica may leave a slot idle, or with None those in which any may."""
    spans = [
        (fault.start, fault.end + _RECOVERY_SECONDS[fault.name])
        for fault in history.faults
        if fault.name in _RECOVERY_SECONDS
        and (fault.replicas is None or replica in (None, *fault.replicas))
    ]
    spans += [(epoch["at"], epoch["opens"]) for epoch in history.of("epoch")]
    return sorted(spans + history.forbidden + history.stalls)


def _free_slots(history, lane):
    """Yield each replica, with the spans in which it ran fewer of the lane's keys than it may."""
    # A run has its slot until it finishes, even if its lease has lapsed by then.
    finishes = {event["token"]: event["at"] for event in reversed(history.of("finish", "stale"))}
    ends = {f.replicas[0]: f.start for f in history.faults if f.name in _ENDINGS}
    for replica, leases in grouped(history.leases.values(), lambda h: h.grant["replica"]).items():
        steps = [(leases[0].start, 0), (_FOREVER, 0)]
        for lease in (lease for lease in leases if lease.grant["lane"] == lane):
            steps += [(lease.start, 1), (max(lease.end, finishes.get(lease.grant["token"], 0)), -1)]
        full, running = [(ends.get(replica, _FOREVER), _FOREVER)], 0
        for (at, step), (until, _) in pairwise(sorted(steps)):
            running += step
            if running >= history.limits[lane]:
                full.append((at, until))
        yield replica, _without([(leases[0].start, _FOREVER)], sorted(full))


def _without(spans, sorted_holes):
    for start, end in spans:
        for hole_start, hole_end in sorted_holes:
            if hole_start >= end:
                break
            if hole_start > start:
                yield start, hole_start
            start = max(start, hole_end)
        if start < end:
            yield start, end
