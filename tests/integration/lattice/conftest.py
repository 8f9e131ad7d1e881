import pytest

from tests.integration.lattice import manifests as m
from tests.integration.lattice.world import World

# Modules that count calls or inventory entries, which short pages or the crowd would add to.
COUNTING = {
    "test_calls.py": {"max_page_size": 100, "crowded": False},
    "test_fleet.py": {"max_page_size": 100},
    "test_inventory.py": {"crowded": False},
}


@pytest.fixture
def crds():
    """The sandbox to use. Parametrize it with `official_sandbox` for the upstream CRDs."""
    return "sandbox"


@pytest.fixture
def shop(request, crds, monkeypatch, tmp_path):
    """A namespace with Services a and b, and a Gateway for the network `mesh`."""
    world = World(request.getfixturevalue(crds), monkeypatch, tmp_path)
    try:
        world.sim.configure(**COUNTING.get(request.path.name, {}))
        world.network = world.aws.create_service_network(name="mesh")["arn"]
        world.apply(m.gateway_class(), m.gateway())
        for name, address in {"a": "10.0.0.1", "b": "10.0.0.2"}.items():
            world.apply(m.service(name), m.endpoints(name, [address]))
        yield world
    finally:
        world.close()
