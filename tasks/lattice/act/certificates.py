"""Find an ACM certificate for a custom domain. Lattice takes only RSA-2048 keys."""

from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.aws.listing import CERTIFICATES, UNUSABLE_CERTIFICATES, named
from tasks.lattice.model import names
from tasks.lattice.model.desired import Refusal

_MAX_AGE_SECONDS = 60


def discover_certificate(inventory: Inventory, domain: str) -> str:
    """The newest issued certificate for the exact name, or else for its one-label wildcard."""
    if arn := _best(inventory, CERTIFICATES, domain):
        return arn
    problem = f"ACM has no issued RSA-2048 certificate for {domain}."
    if unusable := _best(inventory, UNUSABLE_CERTIFICATES, domain):
        problem += (
            f" {unusable} was passed over, because it has another key type, or comes from ACME or "
            "an N2 root."
        )
    raise Refusal(
        "CertificateNotFound",
        f"{problem} Request an RSA-2048 one, or name one in the listener's tls.options under "
        f"{names.CERTIFICATE_ARN}.",
    )


def _best(inventory: Inventory, kind: str, domain: str) -> str | None:
    for name in (domain, f"*.{domain.partition('.')[2]}"):
        if found := inventory.find(kind, named(name.lower()), _MAX_AGE_SECONDS):
            return str(max(found, key=lambda entry: (entry["issued"], entry["arn"]))["arn"])
    return None
