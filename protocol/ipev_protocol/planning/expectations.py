"""Decides whether the plan expects a document."""

from dataclasses import dataclass, field

from ipev_protocol.errors import Code
from ipev_protocol.planning.plan import consent_step, plan
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.releases.kinds import KINDS
from ipev_protocol.releases.release import Retry
from ipev_protocol.study.definition import Study


class Unexpected(Exception):
    """A sound document that does not fit the study as it stands."""


@dataclass
class Expectations:
    """Remembers each site's ready steps, so that an upload need not plan the study afresh."""

    study: Study
    progress: Progress = field(default_factory=Progress)
    _ready: dict[str, set[tuple[str | None, str, int | None]]] = field(default_factory=dict)
    _up_to_date: set[str] = field(default_factory=set)

    def amend(self, study: Study) -> None:
        self.study = study
        self._forget()

    def allow(self, retry: Retry) -> None:
        self.progress.allow(retry)
        self._forget()

    def add(self, receipt: Receipt) -> None:
        self.progress.add(receipt)
        self._up_to_date.clear()
        if KINDS[receipt.kind].blocks == "study":
            self._ready.pop(receipt.site, None)
        else:
            self._ready.get(receipt.site, set()).discard(_identity(receipt))

    def _forget(self) -> None:
        self._ready.clear()
        self._up_to_date.clear()

    def check_open(self) -> None:
        if self.study.withdrawn:
            raise Unexpected(f"{self.study.name} has been withdrawn.")
        if self.study.has_expired:
            raise Unexpected(f"{self.study.name} ended on {self.study.expires}.")

    def check_release(self, receipt: Receipt) -> None:
        self.check_open()
        if not (self._is_refusal(receipt) or self._is_ready(receipt)):
            raise Unexpected(
                f"Version {self.study.version} of {self.study.name} does not expect attempt "
                f"{receipt.attempt} of this {receipt.kind} step from {receipt.site}. If it was "
                "made for an earlier version, the site must first receive and approve this one."
            )

    def _is_refusal(self, receipt: Receipt) -> bool:
        return (
            _identity(receipt) == (consent_step(self.study), "consent", 1)
            and receipt.code in (Code.DECLINED, Code.POLICY_REFUSED)
            and not self.progress.get(receipt.site, receipt.step)
        )

    def _is_ready(self, receipt: Receipt) -> bool:
        site = receipt.site
        if _identity(receipt) not in self._ready.get(site, ()) and site not in self._up_to_date:
            self._ready[site] = {
                (step.digest, step.kind, step.attempt)
                for step in plan(self.study, site, self.progress)
                if step.attempt
            }
            self._up_to_date.add(site)
        return _identity(receipt) in self._ready[site]


def _identity(receipt: Receipt) -> tuple[str, str, int]:
    return receipt.step, receipt.kind, receipt.attempt


def check_amendment(previous: Study | None, study: Study, keys: dict[str, str]) -> None:
    """`keys` holds the key of every site that an earlier version named."""
    due = previous.version + 1 if previous else 1
    if previous and previous.withdrawn:
        raise Unexpected(f"{study.name} has been withdrawn. Post it under a new name.")
    if study.version != due:
        raise Unexpected(
            f"The next version of {study.name} is {due}. If the coordinator was restored from a "
            f"backup, run `ipev study resend {study.name}`. Then post again."
        )
    if previous and study.k != previous.k:
        raise Unexpected(
            f"k is {previous.k} and cannot change, since two widths of band would narrow a count. "
            "Put it back, or post a study with a new name."
        )
    names = {key: name for name, key in keys.items()}
    for key, name in study.site_keys.items():
        if keys.get(name, key) != key or names.get(key, name) != name:
            raise Unexpected(
                f"The key of {name} cannot change within a study. Invite the site under a new "
                "name, and put that name on the roster."
            )


def only_removes_sites(previous: Study, study: Study) -> bool:
    """Such a version tells a site that it removes nothing new about the study or its members."""
    rest = {"version", "expires", "withdrawn", "sites", "contributors"}
    same_science = previous.model_dump(exclude=rest) == study.model_dump(exclude=rest)
    return same_science and study.sites.keys() <= previous.sites.keys()
