"""A private certificate authority, for a coordinator that has no certificate of its own."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ipev_protocol.trust.private_files import write_private

AUTHORITY_DAYS = 20 * 365
SERVER_DAYS = 820  # Apple's systems refuse more than 825.
_PEM = serialization.Encoding.PEM


def create_authority(folder: Path, address: str) -> str:
    """The authority can vouch for this host alone, so a browser may safely be told to trust it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name, host = _name("ipev private authority"), _host(address)
    if isinstance(host, x509.DNSName):
        hosts: list[x509.GeneralName] = [host]
        barred = [x509.IPAddress(ipaddress.ip_network(every)) for every in ("0.0.0.0/0", "::/0")]
    else:
        hosts, barred = (
            [x509.IPAddress(ipaddress.ip_network(host.value)), x509.DNSName("invalid")],
            [],
        )
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _builder(name, name, key, AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(x509.NameConstraints(hosts, barred or None), critical=True)
        .sign(key, hashes.SHA256())
    ).public_bytes(_PEM)
    write_private(folder / "ca.key", _key_bytes(key))
    write_private(folder / "ca.pem", certificate)
    return certificate.decode()


def issue_server_certificate(folder: Path, address: str) -> Path:
    """Write a new certificate and its key to one file. Each start renews it in this way."""
    authority = x509.load_pem_x509_certificate((folder / "ca.pem").read_bytes())
    signer = cast(
        ec.EllipticCurvePrivateKey,
        serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None),
    )
    key = ec.generate_private_key(ec.SECP256R1())
    issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = (
        _builder(_name("ipev coordinator"), authority.subject, key, SERVER_DAYS)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([_host(address)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(issuer_key, critical=False)
        .sign(signer, hashes.SHA256())
    )
    path = folder / "server.pem"
    write_private(path, certificate.public_bytes(_PEM) + _key_bytes(key))
    return path


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)  # A site's clock may be behind.
    end = start + timedelta(days=days)
    public = key.public_key()
    builder = x509.CertificateBuilder(
        issuer, subject, public, x509.random_serial_number(), start, end
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(address: str) -> x509.DNSName | x509.IPAddress:
    host = urlsplit(address).hostname or ""
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _key_bytes(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
