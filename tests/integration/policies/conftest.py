import pytest

from app.sandbox.credentials import ClusterCredentials
from tests.integration.lattice.conftest import crds, shop

__all__ = ["crds", "shop"]


@pytest.fixture
def certificates(tmp_path):
    """A folder with a self-signed tls.crt for loopback, and its tls.key."""
    made = ClusterCredentials.load_or_create(tmp_path / "certificates", "127.0.0.1")
    made.key.rename(made.key.with_name("tls.key"))
    return made.certificate.rename(made.certificate.with_name("tls.crt")).parent
