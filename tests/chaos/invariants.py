"""Hold a history against the invariants of docs/explanation/guarantees.md. No I/O.

Each function yields what breaks its invariant.
"""

from collections import Counter, defaultdict, deque
from typing import NamedTuple

from app.core.keys import SHARDS, Key
from app.fleet.store import ANSWER_SECONDS
from tests.chaos import harm, locking, waits
from tests.chaos.history import COLLECTOR, ROUNDING, Hold, describe, grouped, inside, overlaps

TIMED = 18
"""The one invariant that judges time, and so can fail on a starved machine."""
_LATE_SECONDS = 3
_THAW_SECONDS = 0.5
_BORROW_AFTER_SECONDS = 0.5
_APIS = {"lattice": "vpc-lattice", "tagging": "resourcegroupstaggingapi"}


class Violation(NamedTuple):
    invariant: int
    what: str

    def __str__(self):
        return f"Invariant {self.invariant}: {self.what}"


def violations(history):
    return [
        Violation(number, what)
        for number, checks in INVARIANTS.items()
        for check in checks
        for what in check(history)
    ]


def leases_never_overlap(history):
    for key, leases in grouped(history.leases.values(), lambda h: h.grant["key"]).items():
        for lease, others in overlaps(leases):
            yield f"{key} was leased to {lease} during {others[0]}."


def stale_tokens_change_nothing(history):
    # An epoch that has not opened cannot tell a delayed request from a live holder's. What it
    # reasserts so is no hold to the other invariants, so a write made under it still fails them.
    opens, reasserted, latest, good_until = 0, set(), {}, {}
    for event in history.of("epoch", "claim", "renew", "finish", "stale"):
        if event["op"] == "epoch":
            opens = event["opens"]
            latest.clear()
            continue
        op, key, token, at = (event[name] for name in ("op", "key", "token", "at"))
        live = at < good_until.get(token, 0)
        if op == "claim":
            latest[key], live = token, True
        elif at < opens and token in good_until:
            reasserted.add(token)
        if op != "stale" and (latest.get(key, token) != token or not (live or token in reasserted)):
            yield f"The stale token {token} could {op} {key} at {at:.3f}."
        if live:
            good_until[token] = event["expires"] if op in ("claim", "renew") else 0


def every_add_earns_a_run(history):
    events, relists = history.of("add", "claim", "finish"), _relists(history)
    for rest in history.rests:
        owed, claimed, resynced = {}, defaultdict(int), set()
        for place, event in enumerate(events):
            key = event["key"]
            if event["at"] > rest.end:
                break
            if event["op"] == "add" and event["at"] > rest.drained_at:
                resynced.add(key)  # Its next run would make up for a loss, and hide it.
            elif event["op"] == "add" and key == COLLECTOR:
                if event["at"] in relists:
                    owed.clear()
            elif event["op"] == "add" and event["at"] < rest.start:
                owed[key] = place, event["at"]
            elif event["op"] == "claim" and key not in resynced:
                claimed[event["token"]] = place
            elif event["op"] == "finish" and key in owed and claimed[event["token"]] > owed[key][0]:
                del owed[key]
        for key, (_, at) in owed.items():
            yield f"No run of {key} followed its add at {at:.3f}."


def _relists(history):
    """The times at which a leader added the collector before a new epoch's work had begun.

    A leader that only resumes adds the collector too, so a later add is no relist.
    """
    times, is_new, is_listed = set(), False, False
    for event in history.of("epoch", "add", "claim"):
        if event["op"] == "epoch":
            is_new, is_listed = True, False
        elif event["op"] == "claim" and is_listed:
            is_new = False
        elif event["op"] == "add" and event["key"] == COLLECTOR and is_new:
            times.add(event["at"])
            is_listed = True
    return times


def an_add_during_a_run_is_kept(history):
    """Under churn a later edit would make up for the loss, and hide it."""
    running, dirty = {}, set()
    for event in history.of("epoch", "add", "claim", "finish"):
        if event["op"] == "epoch":
            running.clear()
            dirty.clear()
        elif event["op"] == "claim":
            running[event["key"]] = event["token"]
        elif event["op"] == "add":
            dirty.add(running.get(event["key"]))
        elif event["token"] in dirty and not event["dirty"]:
            yield f"{event['key']} finished clean at {event['at']:.3f}, though added meanwhile."


def every_run_has_a_cause(history):
    # A new epoch may bring back a record that was due, or reassert a lease as dirty.
    credit, epochs = Counter(), 0
    for event in history.of("epoch", "add", "finish", "expire", "stale", "claim"):
        if event["op"] == "epoch":
            epochs += 1
        elif event["op"] != "claim":
            credit[event["key"]] += event["op"] != "finish" or event["again"]
        elif credit[event["key"]] + max(0, epochs - 1) > 0:
            credit[event["key"]] -= 1
        else:
            yield f"Nothing asked for the run of {event['key']} at {event['at']:.3f}."


def writes_are_made_inside_their_lease(history):
    # Each thread of a frozen run may send the call that it had checked, as soon as it thaws.
    thawed_at, sent = {}, set()
    for call in _late_writes(history):
        lease, step = history.leases.get(call["run"]), (call["operation"], *call["resources"][:1])
        is_at_once = call["time"] - thawed_at.setdefault(call["run"], call["time"]) < _THAW_SECONDS
        if lease and history.was_frozen(lease) and is_at_once and (call["run"], step) not in sent:
            sent.add((call["run"], step))
            again = (h for h in history.leases.values() if h.start >= call["time"] - ROUNDING)
            if not any(h.grant["key"] == lease.grant["key"] for h in again):
                yield f"{describe(call)} came from a frozen run, and its key never ran again."
        else:
            yield f"{describe(call)} was outside its lease, {lease}."


def applies_never_overlap(history):
    for key, applies in grouped(history.applies, lambda apply: apply.key).items():
        for apply, others in overlaps(applies):
            yield f"{key} was applied at {apply.start:.3f} during {others[0]}."


def lanes_keep_their_limits(history):
    # A run has its slot until its last sign of life. Its lease may last longer, if the answer to
    # its claim or its finish was lost. What a hung link delivers late is no sign of life.
    hangs = [fault for fault in history.faults if fault.name == "hang redis"]
    last_sign, ended = {}, set()
    for event in history.of("renew", "finish", "stale"):
        late = any(f.start <= event["at"] <= f.end + _LATE_SECONDS for f in hangs)
        if not late and event["token"] not in ended:
            last_sign[event["token"]] = event["at"]
        if event["op"] != "renew":
            ended.add(event["token"])
    runs = [Hold(h.grant, last_sign[t]) for t, h in history.leases.items() if t in last_sign]
    for (_, lane), own in grouped(runs, lambda h: (h.grant["replica"], h.grant["lane"])).items():
        for run, others in overlaps(own):
            if len(others) >= history.limits[lane]:
                yield f"{run} made {len(others) + 1} runs at once in the lane {lane}."


def finalizers_cover_every_effect(history):
    frozen = {call["service"] for call in _late_writes(history)}
    effects = [(apply.key, apply.start, apply.end) for apply in history.applies]
    owners = {life.service: key for key, life in history.lives.items() if life.service}
    for call in history.writes:
        if not call["error"] and (call["service"] is None or call["service"] not in frozen):
            key = owners.get(call["service"]) or history.key_of(call)
            effects.append((key, call["time"], call["time"]))
    for key, start, end in effects:
        if (life := history.lives.get(key)) and start < life.bare_at:
            yield f"{key} had an effect at {start:.3f}, before it had a finalizer."
        elif life and end > life.gone_at:
            yield f"{key} had gone before its cleanup at {end:.3f}."


def each_queue_has_one_consumer(history):
    for rest in history.rests:
        for lane in history.limits:
            served = Counter(s for lanes in rest.shards.values() for s in lanes.get(lane, ()))
            if wrong := {shard: served[shard] for shard in range(SHARDS) if served[shard] != 1}:
                yield f"At {rest.end:.3f}, shards of {lane} had these many consumers: {wrong}."
        claims = [c for c in history.of("claim") if rest.drained_at < c["at"] < rest.end]
        for (lane, shard), queued in grouped(claims, _queue_of).items():
            for claim in queued:
                is_own = shard in rest.shards.get(claim["replica"], {}).get(lane, ())
                backlog = _backlog_seconds(claim, queued) if claim["sharded"] else 0
                if not is_own and backlog < _BORROW_AFTER_SECONDS - ROUNDING:
                    yield f"{claim['replica']} ran {claim['key']}, which is not in its shards."


def _queue_of(claim):
    return claim["lane"], Key.parse(claim["key"]).shard if claim["sharded"] else 0


def _backlog_seconds(claim, queued):
    """For how long before the claim its queue had not been empty."""
    since = claim["due"]
    for other in sorted(queued, key=lambda other: -other["due"]):
        if other["due"] < since <= other["at"]:
            since = other["due"]
    return claim["at"] - since


def attempts_stay_within_grants(history):
    """A grant's first turn is its run's. The replica's other runs may use the rest, at once."""
    own, spare = defaultdict(deque), defaultdict(deque)
    freezes = [fault for fault in history.faults if fault.name == "freeze worker"]
    for grant in history.of("grant"):
        own[grant["api"], grant["token"]].append(grant)
        spare[grant["api"], grant["replica"]] += [grant] * (grant["turns"] - 1)
    for call in history.calls:
        api, lease = _APIS.get(call["api"], call["api"]), history.leases.get(call["run"])
        shared = spare[api, lease and lease.grant["replica"]]
        while shared and shared[0]["expires"] + ANSWER_SECONDS < _awake_until(freezes, call):
            shared.popleft()
        for turns in (own[api, call["run"]], shared):
            if turns and turns[0]["at"] <= call["time"] + ROUNDING:
                turns.popleft()
                break
        else:
            yield f"{describe(call)} had no grant from the limiter."


def _awake_until(freezes, call):
    """The time of the call, or of the freeze that may have held it up."""
    starts = (f.start for f in freezes if f.start < call["time"] < f.end + _LATE_SECONDS)
    return min(starts, default=call["time"])


def the_fleet_converges(history):
    for rest in history.rests:
        yield from rest.differences
        yield from (f"A resync rewrote {name}." for name in rest.rewritten)
        for call in history.writes:
            if rest.drained_at < call["time"] < rest.end:
                yield f"A resync made {describe(call)}."
        for apply in history.applies:
            if rest.drained_at < apply.start < rest.end:
                yield f"A resync applied {apply.key}."


def no_snapshot_is_older_than_its_cause(history):
    """A cause with no version, such as a change to a dependency, needs a fresh read."""
    causes = defaultdict(list)
    for event in history.of("epoch", "add", "claim"):
        if event["op"] == "epoch":
            causes.clear()  # Every key is then verified, with a fresh read.
        elif event["op"] == "add":
            causes[event["key"]].append(float(event.get("version", "inf")))
        elif max(causes.pop(event["key"], [0])) > float(event.get("version", "inf")):
            yield f"{event['key']} ran at {event['at']:.3f} on a snapshot older than its cause."


INVARIANTS = {
    1: [leases_never_overlap],
    2: [stale_tokens_change_nothing],
    3: [every_add_earns_a_run, an_add_during_a_run_is_kept],
    4: [every_run_has_a_cause],
    5: [writes_are_made_inside_their_lease, applies_never_overlap],
    6: [lanes_keep_their_limits],
    7: [locking.a_writer_is_alone, locking.neither_side_starves],
    8: [locking.collection_takes_only_garbage, locking.groups_are_used_under_their_lock],
    9: [finalizers_cover_every_effect],
    10: [each_queue_has_one_consumer],
    11: [attempts_stay_within_grants],
    12: [the_fleet_converges],
    13: [
        harm.only_an_order_deletes_a_service,
        harm.only_an_order_destroys_a_resource,
        harm.no_resource_is_made_twice,
    ],
    14: [no_snapshot_is_older_than_its_cause],
    15: [harm.a_served_request_keeps_a_healthy_target],
    16: [harm.a_refused_client_never_gets_in],
    17: [harm.tenants_are_confined],
    TIMED: [waits.no_due_key_waits_beside_a_free_slot],
}


def _late_writes(history):
    return [c for c in history.writes if not inside(c, history.leases.get(c["run"]))]
