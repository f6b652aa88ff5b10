"""What a site signs in answer to a step, and the lead's note that it may answer again."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from ipev_protocol.document import Digest, Document, Name
from ipev_protocol.releases.kinds import KINDS, Body, Failure, StepKind
from ipev_protocol.releases.values import (
    Released,
    StudyName,
)
from ipev_protocol.study.definition import BandWidth
from ipev_protocol.trust.signing import PublicKey, Signable

Attempt = Annotated[int, Field(ge=1, le=1000)]


class Release(Signable):
    message_type = "release"

    study: StudyName
    lead: Annotated[PublicKey, Released.IDENTIFIER]
    site: StudyName
    kind: StepKind
    step: Annotated[Digest, Released.IDENTIFIER]
    attempt: Annotated[Attempt, Released.IDENTIFIER]
    k: Annotated[BandWidth, Released.IDENTIFIER]
    body: Body = Field(discriminator="kind")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not isinstance(self.body, Failure | KINDS[self.kind].body):
            raise ValueError(f"a {self.kind} step cannot release this kind of result")
        return self


class FailedAttempt(Document):
    site: Name
    step: Digest
    attempt: Attempt


class Retry(Signable):
    """The lead's note that these failures may be tried once more."""

    message_type = "retry"

    study: Name
    failures: tuple[FailedAttempt, ...] = Field(min_length=1)
