import socket
import struct
import sys

import psutil
import pytest

from app.sandbox.ports import LOOPBACK
from tests.chaos.vitals import Sockets, grows
from tests.support.waiting import until


def test_a_pool_may_grow_to_its_bound_and_no_further():
    filling = [*range(10, 30), *[30] * 10]
    assert not grows(filling, allowed=20)
    assert grows(filling, allowed=19)


@pytest.mark.skipif(sys.platform != "linux", reason="The soak reads /proc.")
def test_a_connection_that_was_reset_counts_against_its_pool_until_it_is_closed():
    process = psutil.Process()
    with socket.create_server((LOOPBACK, 0)) as server:
        sockets = Sockets({server.getsockname()[1]: "peer"})
        with socket.create_connection(server.getsockname()) as client:
            with server.accept()[0] as served:
                assert sockets.count(process)[1]["peer"] == 1
                served.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            until(lambda: client.fileno() not in {s.fd for s in process.net_connections("tcp")})
            assert sockets.count(process)[1]["peer"] == 1
        assert sockets.count(process)[1]["peer"] == 0
