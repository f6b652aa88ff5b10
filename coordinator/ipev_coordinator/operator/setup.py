"""What an operator does: set a coordinator up, and let study leads in and out."""

import secrets
import ssl
from contextlib import closing
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from ipev_coordinator.operator.certificates import create_authority
from ipev_coordinator.settings import SETTINGS_FILE, Settings, Tls, load_settings, save_settings
from ipev_coordinator.store import members
from ipev_coordinator.store.database import Database
from ipev_protocol.errors import IpevError
from ipev_protocol.trust import joining


def init_coordinator(
    folder: Path,
    address: str,
    *,
    database: str | None = None,
    certificate: Path | None = None,
    private_key: Path | None = None,
    ca_file: Path | None = None,
    behind_proxy: bool = False,
) -> Settings:
    """An HTTPS address with no certificate and no proxy gets a private authority."""
    if (folder / SETTINGS_FILE).exists():
        raise IpevError(
            f"{folder} already holds a coordinator. Serve it, or give another --folder."
        )
    address = joining.checked_address(address)
    tls = _choose_tls(address, certificate, private_key, behind_proxy)
    if ca_file and tls not in ("given", "proxy"):
        raise IpevError("--ca-file goes with --certificate or --behind-proxy. Add one, or drop it.")
    ca = _certificates_in(ca_file) if ca_file else None
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    Database(folder, database).close()
    settings = Settings(
        address=address,
        tls=tls,
        certificate=certificate and certificate.absolute(),
        private_key=private_key and private_key.absolute(),
        ca=create_authority(folder, address) if tls == "private_ca" else ca,
        database=database,
        session_secret=secrets.token_hex(32),
    )
    save_settings(folder, settings)
    return settings


def _choose_tls(address: str, certificate: Path | None, key: Path | None, proxy: bool) -> Tls:
    if address.startswith("http:"):
        if certificate or key or proxy:
            raise IpevError("A certificate or a proxy needs an address that starts with https://.")
        return "none"
    if not (certificate or key):
        return "proxy" if proxy else "private_ca"
    if proxy:
        raise IpevError("Behind a proxy, the proxy holds the certificate. Drop --certificate.")
    if not (certificate and key):
        raise IpevError("Give both --certificate and --private-key.")
    check_certificate(certificate, key)
    return "given"


def check_certificate(certificate: Path, key: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise IpevError(
            f"Cannot use {certificate} with {key}: {error.strerror}. Both must be readable PEM "
            "files, and the key must be the certificate's own, with no passphrase."
        ) from None


def _certificates_in(path: Path) -> str:
    """Written out afresh, so that a private key in the same file never enters an invitation."""
    try:
        certificates = x509.load_pem_x509_certificates(path.read_bytes())
    except (OSError, ValueError):
        raise IpevError(f"{path} is missing or holds no certificate. Give a PEM file.") from None
    if len(certificates) > 5:
        raise IpevError(f"{path} holds many certificates. Give only the authority's own.")
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in certificates)


def invite_lead(folder: Path, name: str, days: int = joining.INVITATION_DAYS) -> str:
    settings = load_settings(folder)
    invitation = joining.LeadInvitation.new(
        days, address=settings.address, ca=settings.ca, lead_name=joining.checked_name(name)
    )
    with closing(Database(folder, settings.database)) as database:
        members.invite(database, None, name, joining.token_digest(invitation.token), days)
    return invitation.code()


def revoke_lead(folder: Path, name: str) -> None:
    with closing(Database(folder, load_settings(folder).database)) as database:
        members.revoke_lead(database, name)
