"""Where one site stands: in a study, and among a lead's sites."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from ipev_protocol.errors import Code, Trouble
from ipev_protocol.planning.plan import consent_step
from ipev_protocol.planning.progress import Progress
from ipev_protocol.planning.step import Step
from ipev_protocol.releases.kinds import StepKind
from ipev_protocol.study.definition import Study
from ipev_protocol.transport.wire import EnrolledSite, Standing
from ipev_protocol.trust.signing import fingerprint
from ipev_protocol.versions import FIRST_RELEASE

_NAMES_SHOWN = 4
# An agent does not poll during a step, and an extraction can be long.
LONGEST_SILENCE = timedelta(hours=2)

TROUBLES = {
    Trouble.DISK_FULL: "waiting: its disk is full",
    Trouble.CDM_BUSY: "waiting: its database is busy",
    Trouble.CDM_UNREACHABLE: "waiting: its database cannot be reached",
    Trouble.WRONG_CLOCK: "waiting: its clock and the coordinator's disagree",
}


class Approval(StrEnum):
    """Of the newest version. A site that is `AGAINST_POLICY` has not answered yet."""

    APPROVED = "approved"
    NOT_YET = "not yet"
    AGAINST_POLICY = "against its policy"
    DECLINED = "declined"
    NOT_NEEDED = "not needed"
    UNKNOWN = "unknown"


class Hindrance(StrEnum):
    """What keeps a site from its open steps."""

    ENDED = "ended"
    REVOKED = "revoked"
    TROUBLE = "trouble"
    TOO_OLD = "too_old"
    POLICY = "policy"
    UNAPPROVED = "unapproved"
    FILES = "files"
    SILENT = "silent"


@dataclass(frozen=True)
class SiteStatus:
    """`held_up` is the `hindrance` in words."""

    site: str
    steps: list[Step]
    enrolled: EnrolledSite | None = None
    approval: Approval = Approval.UNKNOWN
    hindrance: Hindrance | None = None
    held_up: str = ""

    def of_kind(self, kind: StepKind) -> list[Step]:
        return [step for step in self.steps if step.kind == kind]

    @property
    def contact(self) -> str:
        return last_contact(self.enrolled)

    @property
    def is_revoked(self) -> bool:
        return bool(self.enrolled and self.enrolled.revoked)

    @cached_property
    def left(self) -> int:
        return sum(step.is_open for step in self.steps)

    @cached_property
    def next_step(self) -> Step | None:
        return next((step for step in self.steps if step.state == "ready"), None)

    @cached_property
    def waiting_for(self) -> tuple[str, ...]:
        names = (name for step in self.steps for name in step.waiting_for if name != self.site)
        return tuple(dict.fromkeys(names))

    @cached_property
    def failures(self) -> list[Step]:
        return [step for step in self.steps if step.state == "failed"]

    @cached_property
    def codes(self) -> list[Code]:
        """Those that this site has answered with."""
        return [*{step.code: None for step in self.steps if step.code and step.cause == self.site}]

    @property
    def doing(self) -> str:
        if self.held_up:
            return self.held_up
        if self.next_step:
            return self.next_step.label
        if self.waiting_for:
            return f"waiting for {some_of(self.waiting_for)}"
        if not (causes := sorted({why_empty(step) for step in self.steps if step.code})):
            return "done"
        if self.approval is Approval.DECLINED:
            return "declined this version"
        if any(step.state == "done" for step in self.steps):
            return f"done, with empty cells: {some_of(causes)}"
        return f"no result: {some_of(self.codes or causes)}"


def site_status(
    study: Study,
    site: str,
    steps: list[Step],
    progress: Progress,
    enrolled: EnrolledSite | None,
    standing: Standing | None,
) -> SiteStatus:
    if progress.get(site, consent_step(study)):
        approval = Approval.DECLINED
    elif study.withdrawn or study.has_expired or (enrolled and enrolled.revoked):
        approval = Approval.NOT_NEEDED  # Its polls have stopped naming the study.
    elif not standing:
        approval = Approval.UNKNOWN
    elif site in standing.approved:
        approval = Approval.APPROVED
    else:
        approval = Approval.AGAINST_POLICY if site in standing.objecting else Approval.NOT_YET
    free = SiteStatus(site, steps, enrolled, approval)
    return SiteStatus(site, steps, enrolled, approval, *_hindrance(study, free, standing))


def _hindrance(
    study: Study, status: SiteStatus, standing: Standing | None
) -> tuple[Hindrance | None, str]:
    """Of several, the one that must be mended first."""
    if not status.left:
        return None, ""
    if study.withdrawn or study.has_expired:
        return Hindrance.ENDED, "stopped"
    if status.is_revoked:
        return Hindrance.REVOKED, "revoked"
    if standing and (trouble := standing.waiting.get(status.site)):
        return Hindrance.TROUBLE, TROUBLES[trouble]
    if status.approval is Approval.AGAINST_POLICY:
        return Hindrance.POLICY, "its policy refuses this version"
    if standing and status.approval is Approval.NOT_YET:
        release, needed = standing.releases.get(status.site), f"ipev {study.needs_ipev} or later"
        if release and study.is_too_new_for(release):
            return Hindrance.TOO_OLD, f"runs ipev {release}: ask it to upgrade to {needed}"
        unknown = not release and study.needs_ipev != FIRST_RELEASE
        since = f"waiting for approval since {standing.posted:%Y-%m-%d %H:%M} UTC"
        return Hindrance.UNAPPROVED, since + f"; it has not said whether it runs {needed}" * unknown
    if status.next_step and carries_files(status.enrolled):
        return Hindrance.FILES, "waiting for files to be carried"
    if status.next_step and is_silent(status.enrolled):
        return Hindrance.SILENT, f"silent at {status.next_step.label}"
    return None, ""


def carries_files(site: EnrolledSite | None) -> bool:
    return bool(site and not site.last_contact)


def is_silent(site: EnrolledSite | None) -> bool:
    heard = site.last_contact if site else None
    return bool(heard and datetime.now(UTC) - heard > LONGEST_SILENCE)


def last_contact(site: EnrolledSite | None) -> str:
    if site is None or site.revoked:
        return "revoked" if site else "not enrolled"
    if site.last_contact is None:
        return "by file only"
    minutes = int((datetime.now(UTC) - site.last_contact).total_seconds() // 60)
    for unit, length in (("days", 24 * 60), ("hours", 60), ("minutes", 1)):
        if minutes >= 2 * length:
            return f"{minutes // length} {unit} ago"
    return "just now"


class Member(NamedTuple):
    """A row of a lead's list of sites."""

    site: str
    state: str
    last_contact: str
    fingerprint: str
    release: str


MEMBER_HEADINGS = ["Site", "State", "Last contact", "Fingerprint", "Runs"]
NOT_CONFIRMED = "not confirmed"


def member(site: EnrolledSite, confirmed: Collection[str], releases: Mapping[str, str]) -> Member:
    if site.revoked:
        return Member(site.name, "revoked", "", fingerprint(site.key), "")
    release = f"ipev {releases[site.key]}" if site.key in releases else ""
    if site.key in confirmed:
        return Member(site.name, "confirmed", last_contact(site), fingerprint(site.key), release)
    # Copying the fingerprint from here would confirm only what the coordinator says.
    return Member(site.name, NOT_CONFIRMED, last_contact(site), "ask the site", release)


def why_empty(step: Step) -> str:
    return f"{step.code} at {step.cause}"


def some_of(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
