"""A TCP proxy on loopback, whose connections can be cut, hung or slowed."""

import asyncio
import contextlib
import threading
import time

from app.sandbox.ports import LOOPBACK

_BEAT_SECONDS = 0.1
_STALL_SECONDS = 0.5


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self._loop = asyncio.new_event_loop()
        self._flowing = asyncio.Event()
        self._cuts = []
        self._delay_seconds = 0
        self._connections = {}
        self.stalls = []
        """The spans in which it passed nothing on, unasked, because it got no CPU."""

    def __enter__(self):
        self._flowing.set()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, LOOPBACK))
        self.port = self._server.sockets[0].getsockname()[1]
        self._beat(time.time())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextlib.contextmanager
    def cut(self):
        """Close every connection, and each new one as it comes."""
        self._cuts.append(True)  # Cuts may overlap.
        self._loop.call_soon_threadsafe(self._abort)
        try:
            yield
        finally:
            self._cuts.pop()

    @contextlib.contextmanager
    def slowed(self, seconds):
        """Deliver all that the server sends this much later, apart from its TLS greeting."""
        self._delay_seconds = seconds
        try:
            yield
        finally:
            self._delay_seconds = 0

    @contextlib.contextmanager
    def hung(self):
        """Pass nothing on. Afterwards all is delivered, even if its sender has given up."""
        self._loop.call_soon_threadsafe(self._flowing.clear)
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._flowing.set)

    def _beat(self, due):
        if (now := time.time()) - due > _STALL_SECONDS:
            self.stalls.append((due, now))
        self._loop.call_later(_BEAT_SECONDS, self._beat, now + _BEAT_SECONDS)

    async def _serve(self, from_client, to_client):
        writers = self._connections[asyncio.current_task()] = [to_client]
        try:
            if not self._cuts:
                with contextlib.suppress(OSError):
                    server = await asyncio.open_connection(LOOPBACK, self.target_port)
                    writers.append(server[1])
                    await asyncio.gather(
                        self._pass_on(from_client, server[1], slowable=False),
                        self._pass_on(server[0], to_client, slowable=True),
                    )
        finally:
            del self._connections[asyncio.current_task()]
            for writer in writers:
                writer.close()

    async def _pass_on(self, reader, writer, *, slowable):
        """Reading goes on while data waits, so that delays do not add up."""
        waiting, has_greeted = asyncio.Queue(), False
        delivery = asyncio.create_task(self._deliver(waiting, writer))
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                delay_seconds = self._delay_seconds if slowable and has_greeted else 0
                waiting.put_nowait((self._loop.time() + delay_seconds, data))
                has_greeted = True
        waiting.put_nowait(None)
        await delivery

    async def _deliver(self, waiting, writer):
        with contextlib.suppress(OSError):
            while item := await waiting.get():
                due, data = item
                if due > self._loop.time():
                    await asyncio.sleep(due - self._loop.time())
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()
        writer.close()

    def _abort(self):
        for writers in self._connections.values():
            for writer in writers:
                writer.transport.abort()

    async def _close(self):
        self._cuts.append(True)
        self._server.close()
        self._flowing.set()
        while self._connections:
            self._abort()
            await asyncio.wait(list(self._connections), timeout=0.1)
