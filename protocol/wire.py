"""The messages that carry signed documents between a site or a lead and the coordinator."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from protocol.document import Digest, Document
from protocol.signing import Envelope, PublicKey

LARGEST_BATCH = 1000

StudyId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]


class StudyHead(Document):
    """`cursor` is the position of the last document that the caller may read."""

    id: StudyId
    lead: PublicKey
    version: int
    cursor: int


class StudyList(Document):
    studies: tuple[StudyHead, ...]


class Feed(Document):
    """Documents in the order of their arrival. Ask again from `cursor` while there are `more`."""

    documents: tuple[Envelope, ...] = Field(max_length=LARGEST_BATCH)
    cursor: int
    more: bool


class Upload(Document):
    documents: tuple[Envelope, ...] = Field(min_length=1, max_length=LARGEST_BATCH)


class Verdict(Document):
    """`stored` also answers a document that was already there, so sending twice is harmless."""

    digest: Digest
    outcome: Literal["stored", "unexpected", "invalid"]
    reason: str = ""


class Verdicts(Document):
    verdicts: tuple[Verdict, ...]
