import pytest

from app.sandbox.credentials import ClusterCredentials
from tasks.lattice.reconcile import policy_lifecycle
from tests.integration.lattice.conftest import crds, shop

__all__ = ["crds", "shop"]


@pytest.fixture
def certificates(tmp_path):
    """A folder with a self-signed tls.crt for loopback, and its tls.key."""
    made = ClusterCredentials.load_or_create(tmp_path / "certificates", "127.0.0.1")
    made.key.rename(made.key.with_name("tls.key"))
    return made.certificate.rename(made.certificate.with_name("tls.crt")).parent


@pytest.fixture(autouse=True)
def undo_delay(monkeypatch):
    """Undo at once. Call this with a number of seconds to bring the delay back."""

    def set_to(seconds):
        monkeypatch.setattr(policy_lifecycle, "UNDO_DELAY_SECONDS", seconds)

    set_to(0)
    return set_to
