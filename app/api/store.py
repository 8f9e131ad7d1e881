"""Keep what is costly to look up in Redis, where every replica can use it."""

from collections.abc import Mapping

from app.fleet.store import RedisStore

Fields = Mapping[str, str | None]


class Store:
    """Named records of text fields, shared by the runs of one plug-in on every replica.

    It may be emptied or rewound at any moment, so keep only what can be rebuilt, and no secret.
    """

    def __init__(self, redis: RedisStore, scope: str, epoch: str) -> None:
        self._redis, self._prefix, self._epoch = redis, f"rf3:store:{scope}:", epoch

    @property
    def epoch(self) -> str:
        """Changes when the store may have been rewound. Save it beside what must not be stale."""
        return self._epoch

    def get(self, name: str, *fields: str) -> dict[str, str]:
        """Return a record, or only these of its fields. One that does not exist is empty."""
        if not fields:
            return self.read(name)[1][0]
        values = self._redis.redis.hmget(self._prefix + name, fields)
        return {f: str(value) for f, value in zip(fields, values, strict=True) if value is not None}

    def read(self, *names: str) -> tuple[float, list[dict[str, str]]]:
        """Return the time, in seconds on a clock that all replicas share, and the records then."""
        found = self._redis.run("read", names=[self._prefix + name for name in names])
        return int(found["seconds"]) + int(found["microseconds"]) / 1e6, list(found["records"])

    def update(
        self,
        changes: Mapping[str, Fields | None],
        *,
        expect: Mapping[str, Fields] | None = None,
        keep_seconds: float | None = None,
    ) -> dict[str, dict[str, str]] | None:
        """Set fields of several records at once. None removes a field, or a whole record.

        Returns the values that the fields had, by record. If a field in `expect` has another value,
        where None means absent, it changes nothing and returns None. With `keep_seconds`, the
        changed records go after that long.
        """
        names = list(changes)
        answer = self._redis.run(
            "update",
            changes=[[self._prefix + name, _pairs(changes[name])] for name in names],
            expect=[[self._prefix + name, _pairs(f)] for name, f in (expect or {}).items()],
            keep_ms=None if keep_seconds is None else round(keep_seconds * 1000),
        )
        return dict(zip(names, answer["old"], strict=True)) if "old" in answer else None

    def claim(self, name: str, holder: str, seconds: float) -> bool:
        """Reserve a name for so long, unless another holder has it. 0 seconds gives it up."""
        keep_ms = round(seconds * 1000)
        return bool(self._redis.run("reserve", name=self._prefix + name, holder=holder, ms=keep_ms))


def _pairs(fields: Fields | None) -> list[tuple[str, str | bool]] | bool:
    """Lua has no null, and Redis gives it false for what is absent."""
    return fields is not None and [(k, v is not None and v) for k, v in fields.items()]
