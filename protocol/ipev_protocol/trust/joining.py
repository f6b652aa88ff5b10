"""Invitations, which pin whom their holder will trust, and the enrolment that answers one."""

import base64
import hashlib
import ipaddress
import re
import secrets
import zlib
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import AfterValidator, AwareDatetime, StringConstraints, TypeAdapter, ValidationError

from ipev_protocol.document import Document, Name
from ipev_protocol.errors import IpevError
from ipev_protocol.trust.signing import Envelope, PublicKey, Signable, sign

LARGEST_INVITATION = 2**16
INVITATION_DAYS = 14
MOST_INVITATION_DAYS = 90

_ADDRESS = re.compile(r"(https?)://([a-z0-9._-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def is_loopback(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def port_of(address: str) -> int:
    parts = urlsplit(address)
    return parts.port or _DEFAULT_PORTS[parts.scheme]


def checked_address(address: str) -> str:
    """A coordinator's address in its one spelling, since requests are signed for it."""
    match = _ADDRESS.fullmatch(address.strip().lower())
    try:
        port = port_of(match[0]) if match else None
    except ValueError:
        port = None
    if not (match and port):
        raise IpevError(
            f"{address[:100]!r} is not a coordinator's address. Write it with no path, "
            "like https://ipev.example.org or https://ipev.example.org:8443."
        )
    scheme, host = match[1], match[2]
    if scheme == "http" and not is_loopback(match[0]):
        raise IpevError(f"Plain HTTP is allowed only on loopback. Use https://{host}.")
    return f"{scheme}://{host}" + ("" if port == _DEFAULT_PORTS[scheme] else f":{port}")


def checked_name(name: str) -> str:
    try:
        return TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise IpevError(
            f"{name[:100]!r} cannot be a name. Use up to 48 letters, digits, - and _, "
            "like hospital-a."
        ) from None


Address = Annotated[str, AfterValidator(checked_address)]
Token = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]


def new_token() -> str:
    return secrets.token_hex(16)


def token_digest(token: str) -> str:
    """The coordinator stores only this, so a copy of its database opens no door."""
    return hashlib.sha256(token.encode()).hexdigest()


class _Invitation(Document):
    prefix: ClassVar[str]

    format: Literal[1] = 1
    address: Address
    ca: str | None
    lead_name: Name
    token: Token
    expires: AwareDatetime

    @classmethod
    def new(cls, days: int, **fields: Any) -> Self:
        return cls(token=new_token(), expires=datetime.now(UTC) + timedelta(days=days), **fields)

    def code(self) -> str:
        """One word of letters and digits, which no shell or mail program has reason to touch."""
        packed = zlib.compress(self.model_dump_json().encode(), 9)
        return self.prefix + base64.b32encode(packed).decode().rstrip("=").lower()

    @classmethod
    def from_code(cls, text: str) -> Self:
        # Mail programs wrap lines, quote them with ">" and add invisible break points.
        word = re.sub(r"[^a-z0-9]", "", text[: 2 * LARGEST_INVITATION].lower())
        _, found, letters = word.partition(cls.prefix)
        if not found:
            raise IpevError(_wrong_code(word, cls.prefix))
        try:
            invitation = cls.model_validate_json(_unpack(letters))
        except ValidationError:
            raise IpevError(
                "The invitation was made by another version of ipev. Install the same version."
            ) from None
        if invitation.expires < datetime.now(UTC):
            raise IpevError(
                f"The invitation expired on {invitation.expires:%Y-%m-%d}. Ask for a new one."
            )
        return invitation


class Invitation(_Invitation):
    """Made on the lead's machine, so the site never learns the lead's key from the coordinator."""

    prefix = "ipevsite"

    lead: PublicKey
    site: Name


class LeadInvitation(_Invitation):
    prefix = "ipevlead"


def _wrong_code(word: str, prefix: str) -> str:
    if Invitation.prefix in word:
        return "This invitation is for a site. Use it with: ipev agent init --invite CODE"
    if LeadInvitation.prefix in word:
        return "This invitation is for a study lead. Use it with: ipev lead init --invite CODE"
    return f"This is not an invitation. Copy the whole code, which starts with {prefix}."


def _unpack(letters: str) -> bytes:
    # The stream marks its own end and has a checksum, so words pasted after the code do no harm.
    stream = zlib.decompressobj()
    letters = re.split(r"[0189]", letters)[0]
    try:
        packed = base64.b32decode(letters + "a" * (-len(letters) % 8), casefold=True)
        content = stream.decompress(packed[: len(letters) * 5 // 8], LARGEST_INVITATION)
    except zlib.error:
        raise IpevError(
            "The invitation is damaged: part of it is missing or was changed. Copy it again."
        ) from None
    if not stream.eof:
        raise IpevError(
            "The invitation is cut short. Copy all of its lines, and put quotes around them."
        )
    return content


class Enrolment(Signable):
    """A site's answer to an invitation. The envelope's signer is the key that it enrols."""

    message_type = "enrolment"

    lead: PublicKey
    site: Name
    token: Token


def enrolment_for(invitation: Invitation, key: Ed25519PrivateKey) -> Envelope:
    return sign(Enrolment(lead=invitation.lead, site=invitation.site, token=invitation.token), key)
