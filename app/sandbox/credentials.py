"""Make the control plane's certificate, signing key and administrator token.

They are kept when a directory is reused, so that clients survive a restart of the sandbox.
"""

import base64
import ipaddress
import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from app.sandbox.ports import LOOPBACK


@dataclass(frozen=True)
class ClusterCredentials:
    certificate: Path
    key: Path
    signing_key: Path
    token_file: Path

    @classmethod
    def load_or_create(cls, directory: Path, host: str) -> "ClusterCredentials":
        directory.mkdir(mode=0o700, exist_ok=True)
        names = ("server.crt", "server.key", "service-accounts.key", "tokens.csv")
        credentials = cls(*(directory / name for name in names))
        hosts = [_subject(name) for name in dict.fromkeys(("localhost", LOOPBACK, host))]
        if not credentials.token_file.exists() or credentials._hosts() != hosts:
            credentials._create(hosts)
        return credentials

    @property
    def admin_token(self) -> str:
        return self.token_file.read_text().split(",")[0]

    def kubeconfig(self, server: str, token: str | None = None, namespace: str = "default") -> str:
        cluster = {
            "server": server,
            "certificate-authority-data": base64.b64encode(self.certificate.read_bytes()).decode(),
        }
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token or self.admin_token}}],
            "contexts": [{"name": "sandbox", "context": context}],
        }
        return json.dumps(config, indent=2)

    def _hosts(self) -> list[x509.GeneralName]:
        certificate = x509.load_pem_x509_certificate(self.certificate.read_bytes())
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        return list(names.value)

    def _create(self, hosts: list[x509.GeneralName]) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        write_private(self.key, _pem(key))
        write_private(self.certificate, _self_signed(key, hosts))
        write_private(self.signing_key, _pem(ec.generate_private_key(ec.SECP256R1())))
        write_private(self.token_file, f"{secrets.token_hex(24)},admin,admin,system:masters\n")


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read, and that no reader sees half of."""
    draft = path.with_name(f".{path.name}.draft")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)


def _pem(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    ).decode()


def _subject(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _self_signed(key: ec.EllipticCurvePrivateKey, hosts: list[x509.GeneralName]) -> str:
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "reconfleet sandbox")])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    return certificate.public_bytes(serialization.Encoding.PEM).decode()
