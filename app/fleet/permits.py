"""Say whether a controller's keys may run. The leading watcher decides.

Every Redis format shares these keys, so a worker keeps its permit while its watcher is upgraded.
"""

from app.fleet.store import RedisStore

FLEETS_NAMESPACE = "kube-system"
"""Where fleets hold the Leases that keep two of them from running the same objects."""

_LAPSED = (
    "No watcher has lately checked that nothing else runs the same objects. "
    "Is one running, and can it reach the Kubernetes API?"
)


def fleet_lease(permit: str) -> str:
    return f"reconfleet-runs-{permit}"


def grant_permit(store: RedisStore, name: str, seconds: float) -> None:
    with store.redis.pipeline() as transaction:
        transaction.set(f"rf:permit:{name}", 1, px=round(seconds * 1000))
        transaction.hdel("rf:refusals", name)
        transaction.execute()


def refuse_permit(store: RedisStore, name: str, reason: str) -> None:
    with store.redis.pipeline() as transaction:
        transaction.delete(f"rf:permit:{name}")
        transaction.hset("rf:refusals", name, reason)
        transaction.execute()


def why_refused(store: RedisStore, permit: str) -> str | None:
    if not permit or store.redis.exists(f"rf:permit:{permit}"):
        return None
    reason = store.redis.hget("rf:refusals", permit)
    return str(reason or _LAPSED)
