"""Ed25519 envelopes. A payload is parsed only after its exact bytes have been verified."""

import hashlib
from collections.abc import Collection
from typing import Annotated, ClassVar, Literal, TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import StringConstraints, ValidationError

from ipev_protocol.document import Document
from ipev_protocol.errors import Untrusted

LARGEST_PAYLOAD = 32 * 2**20

PublicKey = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
MessageType = Literal["study", "release", "retry", "enrolment"]


class Signable(Document):
    message_type: ClassVar[MessageType]
    format: Literal[1] = 1

    def payload(self) -> str:
        return self.model_dump_json(by_alias=True)


class Envelope(Document):
    """The payload is JSON text rather than base64, so that a steward can read what is signed."""

    format: Literal[1] = 1
    type: MessageType
    signer: PublicKey
    signature: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{128}$")]
    payload: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.payload.encode()).hexdigest()


def public_key(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def fingerprint(key: str) -> str:
    """128 bits of the key's hash, in groups that can be read over the telephone."""
    return hashlib.sha256(bytes.fromhex(key)).digest()[:16].hex("-", 2)


def _signed_bytes(message_type: str, payload: str) -> bytes:
    return f"ipev 1 {message_type}\n{payload}".encode()


def sign(document: Signable, key: Ed25519PrivateKey) -> Envelope:
    payload = document.payload()
    return Envelope(
        type=document.message_type,
        signer=public_key(key),
        signature=key.sign(_signed_bytes(document.message_type, payload)).hex(),
        payload=payload,
    )


SignableT = TypeVar("SignableT", bound=Signable)


def open_envelope(
    envelope: Envelope, expect: type[SignableT], signers: Collection[str]
) -> SignableT:
    """The only route from an envelope to a document."""
    kind = expect.message_type
    if len(envelope.payload) > LARGEST_PAYLOAD:
        raise Untrusted("too_large", f"The {kind} is over {LARGEST_PAYLOAD // 2**20} MiB.")
    if envelope.signer not in signers:
        raise Untrusted(
            "unknown_signer",
            f"The {kind} is signed by {fingerprint(envelope.signer)}, a key that is not trusted "
            "for it. Check the fingerprint with the study lead.",
        )
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(envelope.signer)).verify(
            bytes.fromhex(envelope.signature), _signed_bytes(kind, envelope.payload)
        )
    except InvalidSignature:
        raise Untrusted(
            "bad_signature", f"The {kind} was changed after it was signed. Tell the study lead."
        ) from None
    try:
        return expect.model_validate_json(envelope.payload)
    except ValidationError as error:
        first = error.errors()[0]
        raise Untrusted(
            "invalid_content",
            f"The {kind} is not valid at {'.'.join(map(str, first['loc']))[:200]!r}: "
            f"{first['msg'][:300]!r}. If its sender runs a later ipev, upgrade yours.",
        ) from None
