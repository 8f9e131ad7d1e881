import pytest

from tests.manual.cluster import new_cluster
from tests.manual.reader import make_checkout


@pytest.fixture
def checkout(tmp_path):
    return make_checkout(tmp_path / "checkout")


@pytest.fixture
def cluster(tmp_path, checkout):
    """A cluster with the CRDs, and no fleet."""
    with new_cluster(tmp_path / "cluster", checkout) as made:
        yield made
