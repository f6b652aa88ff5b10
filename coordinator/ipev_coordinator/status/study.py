"""The state of a whole study."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from ipev_coordinator.status.advice import TO_EXTEND, TO_WIDEN, Advice, advice_on_sites
from ipev_coordinator.status.codes import CODES
from ipev_coordinator.status.sites import Approval, Hindrance, SiteStatus, site_status, some_of
from ipev_coordinator.status.versions import changes, last_versions
from ipev_protocol.errors import Code
from ipev_protocol.planning.plan import plan, plan_network
from ipev_protocol.planning.progress import Progress
from ipev_protocol.planning.step import Step
from ipev_protocol.releases.kinds import KINDS, StepKind
from ipev_protocol.study.definition import Study
from ipev_protocol.transport.wire import SiteList


class State(StrEnum):
    WAITING_FOR_APPROVAL = "waiting for approval"
    RUNNING = "running"
    HELD_UP = "held up"
    FINISHED = "finished"
    FINISHED_WITH_GAPS = "finished with gaps"
    FAILED = "failed"
    DECLINED = "declined"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"


class Gap(NamedTuple):
    """A code, and by the site that gave it, the steps anywhere that it leaves with no result."""

    code: Code
    meaning: str
    steps: dict[str, list[Step]]

    @property
    def where(self) -> str:
        return ", ".join(f"{site} ({_steps(len(own))})" for site, own in self.steps.items())

    @property
    def answered(self) -> str:
        """The other steps depend on these, or on a refusal of the whole study."""
        failed = (it for own in self.steps.values() for it in own if it.state == "failed")
        return some_of([*{step.label: None for step in failed}]) or "the whole study"


@dataclass(frozen=True)
class StudyStatus:
    """`revoked` holds the keys that the lead has shut out.

    `fullest` has, for each site that has left, the version with most of its results, if any has.
    """

    versions: Sequence[Study]
    sites: list[SiteStatus]
    revoked: set[str]
    fullest: dict[str, int | None]

    @property
    def study(self) -> Study:
        return self.versions[-1]

    @cached_property
    def steps(self) -> list[Step]:
        return [step for site in self.sites for step in site.steps]

    @property
    def total(self) -> int:
        return len(self.steps)

    @cached_property
    def done(self) -> int:
        return sum(step.state == "done" for step in self.steps)

    @property
    def left(self) -> int:
        return sum(site.left for site in self.sites)

    @property
    def empty(self) -> int:
        return self.total - self.done - self.left

    @property
    def kinds(self) -> list[StepKind]:
        return kinds_among(step.kind for step in self.steps)

    @property
    def failures(self) -> list[Step]:
        return [step for site in self.sites for step in site.failures]

    @property
    def troubled(self) -> list[str]:
        return [each.site for each in self.sites if each.hindrance is Hindrance.TROUBLE]

    @property
    def is_running(self) -> bool:
        """Whether more can come without a word from the lead, even if nothing moves just now."""
        return self.state in (State.WAITING_FOR_APPROVAL, State.RUNNING, State.HELD_UP)

    @cached_property
    def state(self) -> State:
        if self.study.withdrawn:
            return State.WITHDRAWN
        if self.left and self.study.has_expired:
            return State.EXPIRED
        if self.left:
            hindrances = {site.hindrance for site in self.sites if site.next_step}
            if hindrances == {Hindrance.UNAPPROVED}:
                return State.WAITING_FOR_APPROVAL
            return State.RUNNING if None in hindrances else State.HELD_UP
        if not self.empty:
            return State.FINISHED
        if all(site.approval is Approval.DECLINED for site in self.sites):
            return State.DECLINED
        # Counts of patients alone are no result of a study that asks for more.
        answers = [step for step in self.steps if step.evaluations] or self.steps
        has_result = any(step.state == "done" for step in answers)
        return State.FINISHED_WITH_GAPS if has_result else State.FAILED

    @property
    def overall(self) -> str:
        if self.is_running:
            hindered = [each.site for each in self.sites if each.hindrance]
            waits = f"; waiting for {some_of(hindered)}" if hindered else ""
            if self.state is State.WAITING_FOR_APPROVAL:
                return f"{self.state} at {some_of(hindered)}; {self._to_go}{self._rounds}"
            return f"{self.state}; {self._to_go}{waits}{self._rounds}"
        return self.state + {
            State.FINISHED_WITH_GAPS: f": no result for {self.empty:,} of {_steps(self.total)}",
            State.FAILED: ": no site gave a result",
            State.DECLINED: " by every site",
            State.EXPIRED: f" on {self.study.expires}, with {_steps(self.left)} not taken",
        }.get(self.state, "")

    @property
    def _to_go(self) -> str:
        return f"steps to go: {self.left:,}"

    @property
    def _rounds(self) -> str:
        """Where the least advanced of the network's fits stands."""
        ready = [step for step in self.steps if step.state == "ready"]
        numbers = [(it.round.number, str(it.round), it.site) for it in ready if it.round]
        if not numbers:
            return ""
        least, at, _ = min(numbers)
        awaited = [*{site: None for number, _, site in numbers if number == least}]
        return f"; the network's fit is in {at}, and awaits {some_of(awaited)}"

    @property
    def headline(self) -> str:
        until = f" (expires {self.study.expires})" if self.is_running else ""
        return f"{self.study.name} version {self.study.version}: {self.overall}{until}"

    @property
    def gaps(self) -> list[Gap]:
        found: dict[Code, Gap] = {}
        for step in self.steps:
            if step.code:
                gap = found.setdefault(step.code, Gap(step.code, CODES[step.code].meaning, {}))
                gap.steps.setdefault(step.cause or step.site, []).append(step)
        return list(found.values())

    @property
    def notes(self) -> list[str]:
        """What has happened to the study that its steps do not show."""
        return list(self._notes())

    def _notes(self) -> Iterator[str]:
        study, command = self.study, f"ipev study results {self.study.name}"
        if study.withdrawn:
            yield "Sites do no more work on it. What they had released stays in its results."
        elif len(self.versions) > 1:
            keys = {setting.partition(".")[0]: None for setting in changes(*self.versions[-2:])}
            yield f"Version {study.version} changed {', '.join(keys) or 'no setting'}."
            if self.state is not State.FINISHED:
                yield f"For an earlier version's results, add `--version N` to `{command}`."
        if any(each.approval is Approval.UNKNOWN for each in self.sites):
            yield (
                "The coordinator does not say who has approved, so a site may not have begun. It "
                f"runs ipev 0.1, or was restored and needs `ipev study resend {study.name}`."
            )
        for site, last in last_versions(self.versions).items():
            why = "was revoked, and left" if last.sites[site].key in self.revoked else "left"
            kept = f"What it had released is in `{command} --version {self.fullest[site]}`."
            rest = kept if self.fullest[site] else "It had released no result."
            yield f"{site} {why} with version {last.version + 1}. {rest}"
        for each in self.sites:
            if each.is_revoked:
                yield f"{each.site} was revoked. What it had released is still in the results."

    @property
    def advice(self) -> list[Advice]:
        """Whom to contact and what to type next."""
        study, found = self.study, []
        if self.state is State.EXPIRED:
            found = [TO_EXTEND]
        elif not study.withdrawn:
            found = advice_on_sites(study, self.sites)
            if found and study.has_expired:  # No step can be tried again until then.
                found = [TO_EXTEND]
            elif self.state is State.FAILED and not found:
                found = [TO_WIDEN]
        command = f"ipev study results {study.name}"
        if self.state is State.RUNNING and not found:
            words = (
                "Write the results once the sites have finished. If one stays at a step for long, "
                "ask whether it holds releases for its steward's review."
            )
            return [Advice(words, (f"{command} --wait",))]
        if self.state in (State.FINISHED, State.FINISHED_WITH_GAPS):
            found.append(Advice("Verify the results, and write their folder.", (command,)))
        elif self.done and not self.is_running:
            found.append(Advice("Write what was released to a folder.", (command,)))
        return found


def summarise(versions: Sequence[Study], progress: Progress, sites: SiteList) -> StudyStatus:
    study, enrolled = versions[-1], {site.key: site for site in sites.sites}
    statuses = [
        site_status(
            study, site, steps, progress, enrolled.get(study.sites[site].key or ""), sites.standing
        )
        for site, steps in plan_network(study, progress).items()
    ]
    revoked = {site.key for site in sites.sites if site.revoked}
    fullest = {site: _fullest(versions, site, progress) for site in last_versions(versions)}
    return StudyStatus(versions, statuses, revoked, fullest)


def _fullest(versions: Sequence[Study], site: str, progress: Progress) -> int | None:
    done, version = max(
        (sum(step.state == "done" for step in plan(study, site, progress)), study.version)
        for study in versions
        if site in study.sites
    )
    return version if done else None


def kinds_among(kinds: Iterable[StepKind]) -> list[StepKind]:
    """Each once, in the order of the work."""
    return sorted(set(kinds), key=list(KINDS).index)


def _steps(count: int) -> str:
    return f"{count:,} step{'s' * (count != 1)}"
