import psutil

from app.api.fleet import Fleet
from app.settings import Settings
from tests.support.waiting import until


def test_idle_connections_are_closed_and_come_back_when_needed(sandbox, monkeypatch):
    def use():
        assert fleet.store.redis.ping()
        assert fleet.kube.get("v1", "Namespace", "", "default")

    def sockets():
        return {found.laddr for found in psutil.Process().net_connections()}

    monkeypatch.setattr("app.api.fleet._IDLE_SECONDS", 0.05)
    env = sandbox.env
    fleet = Fleet(Settings(redis_url=env["REDIS_URL"], kubeconfig=env["KUBECONFIG"]))
    before = sockets()
    use()
    opened = sockets() - before
    assert len(opened) == 2
    fleet.keep_pools_small()
    try:
        until(lambda: not opened & sockets())
        use()
    finally:
        fleet.stopping.set()
