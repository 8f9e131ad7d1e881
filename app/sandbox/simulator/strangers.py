"""Fill an account with what other teams, clusters and accounts would have made."""

from itertools import count

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.control import ACCOUNT_ID
from app.sandbox.simulator.operations import certificates, networks, services, target_groups
from app.sandbox.simulator.resources import Json

_OTHER_ACCOUNT = "210987654321"
_HOME_VPC, _OTHER_VPC = "vpc-0123456789abcdef0", "vpc-0fedcba9876543210"
_PREFIX = "application-networking.k8s.aws/"


def _cluster_tags(cluster: str, vpc: str) -> dict[str, str]:
    """The tags of another controller's route, which our cluster does not have."""
    tags = {
        "ManagedBy": f"{ACCOUNT_ID}/{cluster}/{vpc}",
        "ClusterName": cluster,
        "RouteName": "ledger",
        "RouteNamespace": "strangers",
        "RouteType": "http",
        "ServiceName": "ledger",
        "ServiceNamespace": "strangers",
        "SourceTypeKey": "HTTPRoute",
        "ProtocolVersion": "HTTP1",
    }
    return {_PREFIX + key: value for key, value in tags.items()}


_NEIGHBOUR = _cluster_tags("neighbour", _HOME_VPC)
_NAMESAKE = _cluster_tags("sandbox", _OTHER_VPC)
_HALF_TAGGED = {_PREFIX + "ManagedBy": "terraform", _PREFIX + "SourceTypeKey": "Ingress"}
_UNLISTED_CERTIFICATES = {
    "acme.strangers.test": {"CertificateKeyPairOrigin": "ACME"},
    "n2.strangers.test": {"RootHierarchyType": "N2_AMAZON_MANAGED"},
}


class Strangers:
    """Each maker returns the fields of a new resource, by default a neighbouring cluster's."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._names = (f"stranger-{number}" for number in count(1))

    def service(self, tags: dict[str, str] = _NEIGHBOUR) -> Json:
        name = next(self._names)
        params = {"name": name, "customDomainName": f"{name}.strangers.test", "tags": tags}
        return services.create_service(self._account, params)

    def group(
        self, tags: dict[str, str] = _NEIGHBOUR, kind: str = "IP", vpc: str = _HOME_VPC
    ) -> Json:
        config = {} if kind == "LAMBDA" else {"protocol": "HTTP", "vpcIdentifier": vpc}
        params = {"name": next(self._names), "type": kind, "config": config, "tags": tags}
        return target_groups.create_target_group(self._account, params)

    def network(self, tags: dict[str, str] = _NEIGHBOUR) -> Json:
        params = {"name": next(self._names), "tags": tags}
        return networks.create_service_network(self._account, params)

    def certificate(self, key_type: str = "RSA_2048") -> Json:
        params = {"DomainName": f"{next(self._names)}.strangers.test", "KeyAlgorithm": key_type}
        return certificates.request_certificate(self._account, params)

    def assortment(self) -> None:
        """Make one of each sort that a controller could mistake for its own, or trip over."""
        for tags in ({}, _HALF_TAGGED, _NEIGHBOUR):
            self.service(tags)
            self.group(tags)
            self.network(tags)
        self.service(_NAMESAKE)
        self.group(_NAMESAKE, vpc=_OTHER_VPC)
        for kind in ("LAMBDA", "ALB", "INSTANCE"):
            self.group({}, kind)
        for key_type in ("RSA_4096", "EC_prime256v1"):
            self.certificate(key_type)
        for name, unlisted in _UNLISTED_CERTIFICATES.items():
            certificates.request_certificate(self._account, {"DomainName": name}).update(unlisted)
        for fields in (self.service({}), self.network({})):
            shared = self._account.by_id[fields["id"]]
            shared.arn = fields["arn"] = shared.arn.replace(ACCOUNT_ID, _OTHER_ACCOUNT)
