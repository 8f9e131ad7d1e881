"""Choose ports that nobody else will take, even while their server restarts."""

import socket
import sys
from dataclasses import dataclass

from app.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Address:
    """Where clients find the API server and the simulator. Port 0 takes any free one.

    etcd and Redis ask for no password, so they stay on loopback whatever `host` is.
    """

    host: str = LOOPBACK
    api_port: int = 0
    lattice_port: int = 0


def resolve(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError) as error:
        raise SandboxError(f"Cannot resolve {host!r}. Give a name of this machine.") from error


class Ports:
    """Hands out ports and holds them until closed."""

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def reserve(self, host: str = LOOPBACK, port: int = 0) -> int:
        # Linux gives a bound port to no one who asks for "any", yet lets a server that also sets
        # SO_REUSEADDR listen on it. Elsewhere the server would be refused, so we must let go.
        address = resolve(host)
        holder = socket.socket()
        self._held.append(holder)
        # Setting it before a bind to port 0 could get us a port that another sandbox holds.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, port != 0)
        try:
            holder.bind((address, port))
        except OSError as error:
            raise SandboxError(
                f"Cannot listen on {host}:{port}: {error.strerror}. "
                "Choose a free port and a name of this machine."
            ) from error
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound: int = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        return bound

    def close(self) -> None:
        while self._held:
            self._held.pop().close()
