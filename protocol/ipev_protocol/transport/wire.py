"""The messages that carry signed documents between a site or a lead and the coordinator."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal, TypeVar

from pydantic import AwareDatetime, Field, StringConstraints

from ipev_protocol.document import Digest, Document, Name, is_empty
from ipev_protocol.errors import Code, Trouble
from ipev_protocol.releases.values import Released
from ipev_protocol.trust.joining import MOST_INVITATION_DAYS, Token
from ipev_protocol.trust.signing import Envelope, PublicKey
from ipev_protocol.versions import FIRST_RELEASE, ReleaseNumber

API = "/api/v1"
# The address that the caller dialled. It is signed, so a request is good at one coordinator only.
ADDRESS_HEADER = "Ipev-Address"
SIGNED_COMPONENTS = ("@method", "@target-uri")

LARGEST_BATCH = 1000
BATCH_BYTES = 4 * 2**20  # A larger document travels alone.
LARGEST_MESSAGE = 80 * 2**20  # The largest payload, with each of its characters escaped.

StudyId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
Approvals = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{32}\.[0-9]{1,6}(,|$))*$")]
Cursor = Annotated[int, Field(ge=0, lt=2**63)]
# The coordinator's words reach terminals and logs, which control characters could repaint.
Explanation = Annotated[
    str, StringConstraints(max_length=2000, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")
]

T = TypeVar("T")


def batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for item in items:
        if batch and (len(batch) == LARGEST_BATCH or size + size_of(item) > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += size_of(item)
    if batch:
        yield batch


class Problem(Document):
    """The body of every refusal."""

    code: Name
    message: Explanation


class Done(Document):
    ok: Literal[True] = True


class StudyHead(Document):
    """There is nothing new for a caller whose last feed ended at `cursor`."""

    id: StudyId
    lead: PublicKey
    name: Name
    version: int
    cursor: Cursor


class Poll(Document):
    """A site's unsigned word on itself. `approved` joins each `STUDY.VERSION` with commas."""

    release: Annotated[ReleaseNumber, Released.IDENTIFIER] = FIRST_RELEASE
    approved: Annotated[Approvals | None, Released.IDENTIFIER] = None
    waiting: Trouble | None = None


class Objection(Document):
    """A site's unsigned word on a version that it is not at work on. No `code` takes it back."""

    version: Annotated[int, Field(ge=1, le=100_000), Released.IDENTIFIER]
    code: Literal[Code.POLICY_REFUSED] | None


class StudyList(Document):
    """`closed` once named the calling site, and are no longer served to it."""

    studies: tuple[StudyHead, ...]
    closed: tuple[StudyId, ...] = ()


class FeedQuery(Document):
    """With `site`, a lead reads what that site may read, to carry it there."""

    cursor: Cursor = 0
    site: Name | None = None


class Feed(Document):
    """Documents in the order of their arrival. Ask again from `cursor` while there are `more`.

    A site gets only the newest version of the study, ahead of all else. If that version lets it
    read more than before, its feed starts over, so a document may come twice.
    """

    documents: tuple[Envelope, ...] = Field(max_length=LARGEST_BATCH)
    cursor: Cursor
    more: bool


class Upload(Document):
    documents: tuple[Envelope, ...] = Field(min_length=1, max_length=LARGEST_BATCH)


class Verdict(Document):
    """`stored` also answers a document that was already there, so sending twice is harmless."""

    digest: Digest
    outcome: Literal["stored", "unexpected", "invalid"]
    reason: Explanation = ""


class Verdicts(Document):
    verdicts: tuple[Verdict, ...]


class LeadEnrolment(Document):
    """Enrols the key that signs the request."""

    token: Token


class NewInvitation(Document):
    site: Name
    token_digest: Digest
    days: int = Field(ge=1, le=MOST_INVITATION_DAYS)


class EnrolledSite(Document):
    """`last_contact` is None for a site whose documents are carried by file."""

    name: Name
    key: PublicKey
    revoked: bool
    last_contact: AwareDatetime | None


class SitesQuery(Document):
    """An earlier release could not read who is `objecting`, so that must be asked for."""

    study: StudyId | None = None
    objecting: bool = False


class Standing(Document):
    """When a study's newest version arrived, who has approved it, and what ipev each site runs."""

    posted: AwareDatetime
    approved: tuple[Name, ...]
    releases: dict[Name, ReleaseNumber]
    waiting: dict[Name, Trouble] = Field({}, exclude_if=is_empty)
    objecting: tuple[Name, ...] = Field((), exclude_if=is_empty)


class SiteList(Document):
    """`standing` is there only if the caller named a study."""

    sites: tuple[EnrolledSite, ...]
    standing: Standing | None = Field(None, exclude_if=lambda standing: standing is None)


class SiteReleases(Document):
    """The ipev that each site's key runs, if its polls have said."""

    releases: dict[PublicKey, ReleaseNumber]


class Confirmation(Document):
    """Only for the web pages to show. The lead's own record decides whom they trust."""

    key: PublicKey


class Revocation(Document):
    site: Name


class SignInRequest(Document):
    """With `study`, the link leads to that study's page."""

    study: StudyId | None = None


class SignInToken(Document):
    token: Token
