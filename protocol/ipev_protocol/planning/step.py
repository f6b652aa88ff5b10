"""One piece of work at one site."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ipev_protocol.errors import Code
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.progress import Receipt
from ipev_protocol.releases.evaluations import Rows
from ipev_protocol.releases.kinds import StepKind
from ipev_protocol.study.designs import Design
from ipev_protocol.study.problems import Problem

State = Literal["ready", "waiting", "done", "failed", "blocked"]
Evaluations = tuple[tuple[str, Rows], ...]  # The group and rows of each.


class Sum(NamedTuple):
    """The sites whose rows one model of the network is fitted to. Only `steerer` can unmask it."""

    without: str | None
    members: tuple[str, ...]
    steerer: str


class Round(NamedTuple):
    """Where a step stands in the network's fit, with the releases of each round so far."""

    number: int
    last: int
    sums: tuple[Sum, ...]  # That of all the sites is first.
    population: str
    offers: tuple[Receipt, ...]
    proposals: tuple[Receipt, ...]
    steerings: tuple[tuple[Receipt, ...], ...] = ()
    shares: tuple[tuple[Receipt, ...], ...] = ()
    without: str | None = None  # For a step that concludes, the site that its model leaves out.

    def __str__(self) -> str:
        return f"round {self.number} of {self.last}"


@dataclass(frozen=True, slots=True)
class Step:
    """`failed` means that the site released `code`; `blocked` that an earlier step did, at `cause`.
    `digest` is None until the inputs are known. `receipt` is the release that counts so far, and
    `attempt` the one that would count if it came now.
    """

    kind: StepKind
    site: str
    problem: Problem
    problem_name: str
    design: Design | None
    repeat: int
    model: ModelKey | None
    evaluations: Evaluations
    inputs: Mapping[str, tuple[Receipt, ...]]
    digest: str | None
    receipt: Receipt | None
    state: State
    attempt: int | None = None
    code: Code | None = None
    cause: str | None = None
    waiting_for: tuple[str, ...] = ()
    round: Round | None = None

    @property
    def is_open(self) -> bool:
        return self.state in ("ready", "waiting")

    @property
    def label(self) -> str:
        words = [self.kind, self.problem_name, *(self.model.recipe if self.model else ())]
        if self.design:
            words.append(self.design.name + (f" #{self.repeat}" if self.repeat > 1 else ""))
        if self.model and self.model.developed_at != self.site:
            words.append(f"from {self.model.developed_at}")
        if self.round and self.round.without:
            words.append(f"without {self.round.without}")
        if self.round and not self.model:
            words.append(str(self.round))
        return " ".join(words)


StepAt = Callable[[str], Step]  # The same work's step at each site.


def successes(steps: Iterable[Step]) -> tuple[Receipt, ...]:
    return tuple(step.receipt for step in steps if step.state == "done" and step.receipt)
