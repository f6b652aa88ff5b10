"""Prepares a lead for a browser that does not know the coordinator's authority."""

import hashlib
import ssl
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from ipev_protocol.trust.joining import port_of

AUTHORITY_FILE = "coordinator-ca.crt"


def on_the_certificate(address: str, authority: str, folder: Path) -> Iterator[str]:
    """`authority` is the one that the lead's invitation pinned."""
    path = (folder / AUTHORITY_FILE).absolute()
    path.write_text(authority, encoding="utf-8")
    yield (
        "Your browser may warn that the connection is not private, since the coordinator's "
        "certificate is from a private authority. To end the warning, import this file as a "
        f"trusted authority, in the browser's certificate settings:\n  {path}"
    )
    place = urlsplit(address).hostname or "", port_of(address)
    try:
        served = ssl.get_server_certificate(place, ca_certs=str(path), timeout=5)
    except OSError:
        return  # Only a proxy reaches it.
    yield (
        "Or view the certificate from the warning, and go on only if its SHA-256 fingerprint is:\n"
        f"  {hashlib.sha256(ssl.PEM_cert_to_DER_cert(served)).hexdigest()}"
    )
