"""Find an ACM certificate for a custom domain."""

from tasks.lattice import names
from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.aws.listing import CERTIFICATES, named
from tasks.lattice.desired.shapes import Refusal

_MAX_AGE_SECONDS = 60


def discover_certificate(inventory: Inventory, domain: str) -> str:
    """The newest issued certificate for the exact name, or else for its one-label wildcard."""
    for name in (domain, f"*.{domain.partition('.')[2]}"):
        if found := inventory.find(CERTIFICATES, named(name.lower()), _MAX_AGE_SECONDS):
            return str(max(found, key=lambda entry: (entry["issued"], entry["arn"]))["arn"])
    raise Refusal(
        "CertificateNotFound",
        f"ACM has no issued certificate for {domain}. Request one, or name one in the "
        f"listener's tls.options under {names.CERTIFICATE_ARN}.",
    )
