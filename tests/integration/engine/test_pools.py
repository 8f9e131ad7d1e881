import psutil

from app.api.fleet import Fleet
from app.fleet.store import KEPT_CONNECTIONS
from app.settings import Settings
from tests.support.waiting import until


def test_idle_connections_are_closed_but_for_a_few_to_redis(sandbox, monkeypatch):
    def use():
        pool = fleet.store.redis.connection_pool
        for connection in [pool.get_connection() for _ in range(10)]:
            pool.release(connection)
        assert fleet.kube.get("v1", "Namespace", "", "default")

    def sockets():
        return {found.laddr for found in psutil.Process().net_connections()}

    monkeypatch.setattr("app.api.fleet._IDLE_SECONDS", 0.05)
    env = sandbox.env
    fleet = Fleet(Settings(redis_url=env["REDIS_URL"], kubeconfig=env["KUBECONFIG"]))
    before = sockets()
    use()
    opened = sockets() - before
    assert len(opened) == 11
    fleet.keep_pools_small()
    try:
        until(lambda: len(opened & sockets()) == KEPT_CONNECTIONS)
        use()
    finally:
        fleet.stopping.set()
