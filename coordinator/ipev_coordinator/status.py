"""Where each site stands in a study, for the terminal and the web pages alike."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args

from ipev_protocol.planning.plan import State, Step, plan_network
from ipev_protocol.planning.progress import Progress
from ipev_protocol.releases.release import StepKind
from ipev_protocol.study.definition import Study
from ipev_protocol.transport.wire import EnrolledSite

_NAMES_SHOWN = 4


@dataclass(frozen=True)
class SiteStatus:
    """`counts` holds each kind of step that the site has, in the order of the work."""

    site: str
    counts: dict[StepKind, Counter[State]]
    next_step: Step | None
    waiting_for: tuple[str, ...]
    failures: tuple[Step, ...]
    empty_because: tuple[str, ...]
    has_released: bool

    @property
    def total(self) -> int:
        return sum(states.total() for states in self.counts.values())

    @property
    def settled(self) -> int:
        """The steps that are done, or that will not be."""
        return self.total - sum(each["ready"] + each["waiting"] for each in self.counts.values())

    @property
    def doing(self) -> str:
        if self.next_step:
            return self.next_step.label
        if self.waiting_for:
            return f"waiting for {some_of(self.waiting_for)}"
        if self.empty_because:
            return f"done, with empty cells: {some_of(self.empty_because)}"
        return "done"


def summarise(study: Study, progress: Progress) -> list[SiteStatus]:
    return [site_status(site, steps) for site, steps in plan_network(study, progress).items()]


def site_status(site: str, steps: list[Step]) -> SiteStatus:
    counts: dict[StepKind, Counter[State]] = {}
    for step in steps:
        counts.setdefault(step.kind, Counter())[step.state] += 1
    awaited = dict.fromkeys(name for step in steps for name in step.waiting_for if name != site)
    return SiteStatus(
        site=site,
        counts=counts,
        next_step=next((step for step in steps if step.state == "ready"), None),
        waiting_for=tuple(awaited),
        failures=tuple(step for step in steps if step.state == "failed"),
        empty_because=tuple(sorted({why_empty(step) for step in steps if step.code})),
        has_released=any(step.receipt for step in steps),
    )


def why_empty(step: Step) -> str:
    return f"{step.code} at {step.cause}"


def kinds_among(sites: Collection[Collection[StepKind]]) -> list[StepKind]:
    """The kinds of step that any of these sites has, in the order of the work."""
    return [kind for kind in get_args(StepKind) if any(kind in own for own in sites)]


def some_of(names: tuple[str, ...]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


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
