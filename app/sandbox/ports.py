"""Choose loopback ports that nobody else will take, even while their server restarts."""

import socket
import sys

LOOPBACK = "127.0.0.1"


class Ports:
    """Hands out free ports and holds them until closed."""

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def reserve(self) -> int:
        # Linux gives a bound port to no one who asks for "any", yet lets a server that also sets
        # SO_REUSEADDR listen on it. Elsewhere the server would be refused, so we must let go.
        holder = socket.socket()
        holder.bind((LOOPBACK, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port: int = holder.getsockname()[1]
        if sys.platform == "linux":
            self._held.append(holder)
        else:
            holder.close()
        return port

    def close(self) -> None:
        while self._held:
            self._held.pop().close()
