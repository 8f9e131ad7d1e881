"""Send scripts to Redis on connections that stay open, several in one trip.

A call through redis-py's client and pool costs more than most of our scripts do.
"""

from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, LifoQueue
from typing import Any, NamedTuple

import hiredis
from redis import ConnectionError as RedisConnectionError
from redis import ConnectionPool, ReadOnlyError, ResponseError
from redis.commands.core import Script
from redis.exceptions import NoScriptError

from app.settings import LONGEST_LEASE_SECONDS

Command = tuple[str | bytes | int | float, ...]


class Call(NamedTuple):
    script: Script
    arguments: bytes


class ScriptConnections:
    def __init__(self, pool: ConnectionPool, size: int, greeting: Call) -> None:
        """Connections are made as `pool` would make them. Each sends `greeting` first."""
        self._pool, self._greeting = pool, greeting
        self._idle: LifoQueue[Any] = LifoQueue()
        for _ in range(size):
            self._idle.put(None)

    def send(self, calls: Sequence[Call], after: Command | None = None) -> Any:
        """Return the last call's answer. `after` is a command that Redis ends before the calls."""
        try:
            connection = self._idle.get(timeout=LONGEST_LEASE_SECONDS)
        except Empty:
            raise RedisConnectionError("Every connection is in use.") from None
        try:
            connection = connection or self._pool.connection_class(**self._pool.connection_kwargs)
            # The second attempt connects anew, which also leaves a primary that was demoted.
            with suppress(RedisConnectionError, ReadOnlyError):
                return self._attempt(connection, calls, after, "first")
            return self._attempt(connection, calls, None, "again")
        finally:
            self._idle.put(connection)

    def _attempt(
        self, connection: Any, calls: Sequence[Call], after: Command | None, attempt: str
    ) -> Any:
        commands: list[Command] = [
            ("EVALSHA", c.script.sha, 0, c.arguments, attempt) for c in calls
        ]
        try:
            if not connection.is_connected:
                connection.connect()
                _exchange(connection, [_in_full(self._greeting, attempt)])
            answers = _exchange(connection, [after, *commands] if after else commands)
            for call, answer in zip(calls, answers[-len(calls) :], strict=True):
                if isinstance(answer, NoScriptError):
                    [answer] = _exchange(connection, [_in_full(call, attempt)])
            if isinstance(answer, ResponseError):
                raise answer
        except BaseException:
            connection.disconnect()
            raise
        return answer


def _in_full(call: Call, attempt: str) -> Command:
    return "EVAL", call.script.script, 0, call.arguments, attempt  # type: ignore[return-value]


def _exchange(connection: Any, commands: list[Command]) -> list[Any]:
    """Return each command's answer, or the error with which Redis refused it."""
    packed = b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]
    connection.send_packed_command([packed], check_health=False)
    answers = []
    for _ in commands:
        try:
            answers.append(connection.read_response(disable_decoding=True))
        except ResponseError as error:
            answers.append(error)
    return answers
