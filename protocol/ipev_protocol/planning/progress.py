"""What has been released so far, reduced to the little that planning needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from ipev_protocol.errors import Code, Untrusted
from ipev_protocol.releases.release import Failure, Release, Retry, StepKind
from ipev_protocol.study.definition import Study
from ipev_protocol.trust.signing import Envelope, open_envelope


@dataclass(frozen=True, slots=True)
class Receipt:
    """A release without its content. `digest` names the release; `step` the work it answers."""

    site: str
    kind: StepKind
    step: str
    attempt: int
    code: Code | None
    digest: str

    @classmethod
    def of(cls, release: Release, envelope: Envelope) -> Self:
        code = release.body.code if isinstance(release.body, Failure) else None
        return cls(release.site, release.kind, release.step, release.attempt, code, envelope.digest)


class Progress:
    """The release that counts for each step: its first success, or else its last failure."""

    def __init__(self, receipts: Iterable[Receipt] = (), retries: Iterable[Retry] = ()) -> None:
        self._receipts: dict[tuple[str, str], Receipt] = {}
        self._retried: set[tuple[str, str, int]] = set()
        for receipt in receipts:
            self.add(receipt)
        for retry in retries:
            self.allow(retry)

    def add(self, receipt: Receipt) -> None:
        known = self.get(receipt.site, receipt.step)
        if known is None or (known.code and (not receipt.code or receipt.attempt > known.attempt)):
            self._receipts[receipt.site, receipt.step] = receipt

    def allow(self, retry: Retry) -> None:
        self._retried.update((each.site, each.step, each.attempt) for each in retry.failures)

    def get(self, site: str, step: str) -> Receipt | None:
        return self._receipts.get((site, step))

    def is_retried(self, receipt: Receipt) -> bool:
        asked = (receipt.site, receipt.step, receipt.attempt) in self._retried
        return asked and receipt.code is not None and receipt.code.may_retry


def open_study(envelope: Envelope, lead: str) -> Study:
    study = open_envelope(envelope, Study, [lead])
    if study.lead != lead:
        raise Untrusted("wrong_study", f"{study.name} names another lead than the one who signed.")
    return study


def open_retry(envelope: Envelope, study: Study) -> Retry:
    retry = open_envelope(envelope, Retry, [study.lead])
    if retry.study != study.name:
        raise Untrusted("wrong_study", f"The retry is for {retry.study}, not for {study.name}.")
    return retry


def open_release(envelope: Envelope, study: Study) -> Release:
    """Verify that a roster site signed this release, as itself and for this study."""
    sites = study.site_keys
    release = open_envelope(envelope, Release, sites)
    if (release.study, release.lead) != (study.name, study.lead):
        raise Untrusted("wrong_study", f"The release belongs to another study than {study.name}.")
    if release.site != sites[envelope.signer]:
        raise Untrusted(
            "wrong_site", f"{sites[envelope.signer]} signed a release as {release.site}."
        )
    if release.k < study.k:
        raise Untrusted("invalid_content", f"The release's bands are narrower than {study.k}.")
    return release
