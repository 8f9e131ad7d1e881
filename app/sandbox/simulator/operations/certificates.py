"""ACM certificates. A requested one is issued at once, and holds no key."""

import time
from collections.abc import Iterator
from uuid import uuid4

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.control import ACCOUNT_ID, REGION
from app.sandbox.simulator.errors import ApiError, invalid, not_found
from app.sandbox.simulator.resources import Json, StoredCertificate, StoredService
from app.sandbox.simulator.table import read_page

_VALID_SECONDS = 365 * 24 * 3600


def covers(name: str, domain: str) -> bool:
    """Whether `name` is the domain, or a wildcard for its first label."""
    return name.lower() in (domain.lower(), f"*.{domain.lower().partition('.')[2]}")


def check_certificate(account: Account, arn: str | None, domain: str | None) -> None:
    """Refuse a certificate that Lattice cannot use. An ARN that was not issued here is trusted."""
    certificate = _lookup(account, arn) if arn else None
    if certificate is None:
        return
    if (key := certificate.fields["KeyAlgorithm"]) != "RSA_2048":
        raise invalid(f"The certificate {arn} has a key of type {key}, not RSA_2048")
    names = certificate.fields.get("SubjectAlternativeNames", [])
    if domain and not any(covers(name, domain) for name in names):
        raise invalid(f"The certificate {arn} does not cover {domain}")


def request_certificate(account: Account, params: Json) -> Json:
    now = time.time()
    names = [params["DomainName"], *params.get("SubjectAlternativeNames", [])]
    fields = {
        "CertificateArn": f"arn:aws:acm:{REGION}:{ACCOUNT_ID}:certificate/{uuid4()}",
        "DomainName": params["DomainName"],
        "SubjectAlternativeNames": list(dict.fromkeys(names)),
        "Status": "ISSUED",
        "Type": "AMAZON_ISSUED",
        "KeyAlgorithm": params.get("KeyAlgorithm", "RSA_2048"),
        "CertificateKeyPairOrigin": "AWS_MANAGED",
        "CreatedAt": now,
        "IssuedAt": now,
        "NotBefore": now,
        "NotAfter": now + _VALID_SECONDS,
    }
    account.certificates.add(StoredCertificate(fields))
    return fields


def describe_certificate(account: Account, params: Json) -> Json:
    certificate = _certificate(account, params)
    return {"Certificate": certificate.fields | {"InUseBy": _users(account, certificate)}}


def list_certificates(account: Account, params: Json) -> Json:
    statuses = params.get("CertificateStatuses") or ["ISSUED"]
    # ACM hides other key types, ACME's certificates and N2 roots unless they are asked for.
    shown = {
        "Status": statuses,
        "KeyAlgorithm": params.get("Includes", {}).get("keyTypes") or ["RSA_1024", "RSA_2048"],
        "CertificateKeyPairOrigin": params.get("CertificateKeyPairOrigins")
        or ["AWS_MANAGED", "CUSTOMER_PROVIDED"],
        "RootHierarchyType": params.get("RootHierarchyTypes") or [None],
    }

    def after(serial: int) -> Iterator[StoredCertificate]:
        for each in account.certificates.after(serial):
            if all(each.fields.get(field) in values for field, values in shown.items()):
                yield each

    size = min(params.get("MaxItems", account.config.page_size), account.config.max_page_size)
    found, token = read_page(after, params.get("NextToken"), size)
    summaries = [
        each.fields
        | {
            "SubjectAlternativeNameSummaries": each.fields["SubjectAlternativeNames"],
            "HasAdditionalSubjectAlternativeNames": False,
        }
        for each in found
    ]
    return {"CertificateSummaryList": summaries, "NextToken": token}


def delete_certificate(account: Account, params: Json) -> Json:
    certificate = _certificate(account, params)
    if users := _users(account, certificate):
        raise ApiError("ResourceInUseException", f"The certificate is in use by {users[0]}")
    account.certificates.discard(certificate)
    return {}


def _lookup(account: Account, arn: str) -> StoredCertificate | None:
    return next((c for c in account.certificates if c.fields["CertificateArn"] == arn), None)


def _certificate(account: Account, params: Json) -> StoredCertificate:
    certificate = _lookup(account, params["CertificateArn"])
    if certificate is None:
        raise not_found("CERTIFICATE", params["CertificateArn"])
    return certificate


def _users(account: Account, certificate: StoredCertificate) -> list[str]:
    arn = certificate.fields["CertificateArn"]
    return [s.arn for s in account.all(StoredService) if s.fields.get("certificateArn") == arn]
