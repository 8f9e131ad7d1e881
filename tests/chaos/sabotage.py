"""The Lattice controllers on an engine with one safeguard cut out, for CONTROLLERS to name."""

from app.fleet.store import RedisStore
from tasks.lattice.act.locks import GroupLocks
from tasks.lattice.plugin import plugin


def without_the_lease():
    """A key that is added while it runs is offered as if nobody held it."""
    return _with_lua("if record.token then\n    record.dirty", "if false then\n    record.dirty")


def without_the_dirty_mark():
    return _with_lua("record.dirty = math.min(record.dirty or priority, priority)", "")


def without_the_lock():
    """Whoever asks gets it."""
    held = "if redis.call('ZSCORE', side, token) then"
    return _with_lua(held, f"if args.op == 'acquire' then return grant('lock') end\n{held}")


def without_the_group_locks():
    """A route holds its own lock, and none of its groups'."""
    GroupLocks.take = lambda *_: None
    return plugin


def _with_lua(old, new):
    load = RedisStore._script

    def patched(store, *parts):
        return store.redis.register_script(load(store, *parts).script.replace(old, new))

    RedisStore._script = patched
    return plugin
