"""Services and their domains."""

import re

from app.sandbox.simulator.account import Account, pick
from app.sandbox.simulator.control import REGION
from app.sandbox.simulator.errors import invalid
from app.sandbox.simulator.operations.certificates import check_certificate
from app.sandbox.simulator.operations.listeners import remove_listener
from app.sandbox.simulator.resources import Json, StoredService

_MUTABLE = ("certificateArn", "authType", "idleTimeoutSeconds", "maxRequestDurationSeconds")
_DOMAIN = re.compile(r"(\*\.)?([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.|$))+", re.IGNORECASE)


def create_service(account: Account, params: Json) -> Json:
    domain = params.get("customDomainName")
    if domain and not _DOMAIN.fullmatch(domain):
        raise invalid(f"customDomainName {domain!r} is not a domain name")
    check_certificate(account, params.get("certificateArn"), domain)
    service = StoredService(
        {"authType": "NONE"} | pick(params, "name", "customDomainName", *_MUTABLE)
    )
    unique = service.id.removeprefix("svc-")
    service.fields["dnsEntry"] = {
        "domainName": f"{service.name}-{unique}.7d67968.vpc-lattice-svcs.{REGION}.on.aws",
        "hostedZoneId": "Z0SIMULATEDLATTICE000",
    }
    account.add_named(service, params, "services")
    for name in _domains(service):
        account.by_domain.setdefault(name, []).append(service)
    account.begin_creation(service)
    return service.fields


def get_service(account: Account, params: Json) -> Json:
    return account.find(StoredService, params["serviceIdentifier"]).fields


def list_services(account: Account, params: Json) -> Json:
    return account.listing(params, account.all(StoredService))


def update_service(account: Account, params: Json) -> Json:
    service = account.find(StoredService, params["serviceIdentifier"])
    service.require_active()
    check_certificate(account, params.get("certificateArn"), service.fields.get("customDomainName"))
    service.update(pick(params, *_MUTABLE))
    if params.get("certificateArn") == "":
        del service.fields["certificateArn"]
    return service.fields


def delete_service(account: Account, params: Json) -> Json:
    service = account.find(StoredService, params["serviceIdentifier"])
    if service.associations:
        raise service.conflict("is associated with a service network")

    def detach() -> None:
        for listener in list(service.listeners):
            remove_listener(account, listener)
        for subscription in service.subscriptions:
            account.remove(subscription)
        for name in _domains(service):
            account.by_domain[name].remove(service)
            if not account.by_domain[name]:
                del account.by_domain[name]

    return account.begin_deletion(service, detach)


def _domains(service: StoredService) -> list[str]:
    names = [service.fields["dnsEntry"]["domainName"], service.fields.get("customDomainName")]
    return [name.lower() for name in names if name]
