"""What a site has already described in one study: other outcomes, and earlier versions.

It all follows from the signed versions and the snapshot, so nothing more is stored.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ipev_agent.disclosure.gate import Gate
from ipev_agent.disclosure.overlap import is_near_miss, people_apart
from ipev_agent.evaluation.groups import Group
from ipev_agent.steps.snapshot import Snapshot
from ipev_agent.steps.study_rows import ProblemRows
from ipev_protocol.document import digest_of
from ipev_protocol.errors import Code, StepError
from ipev_protocol.planning.model_key import Problem
from ipev_protocol.study.definition import Study

# Each earlier version, oldest first, with the problems for which something has left.
History = Sequence[tuple[Study, Sequence[Problem]]]


class _Asked(NamedTuple):
    """One version's problem. Equal digests mean equal people, with no need to look."""

    study: Study
    problem: Problem
    base: str
    outcome: str
    groups: str


class Precedents:
    def __init__(
        self, study: Study, history: Callable[[], History], snapshot: Snapshot, gate: Gate
    ) -> None:
        self._history, self._snapshot, self._gate = history, snapshot, gate
        self._current = {each.problem: each for each in _asked(study, map(Problem, study.outcomes))}
        self._cases: dict[tuple[str, str], Group] = {}
        self._verdicts: dict[Problem, bool] = {}

    @cached_property
    def _earlier(self) -> list[_Asked]:
        every = (each for study, problems in self._history() for each in _asked(study, problems))
        return list({each[2:]: each for each in every}.values())

    def rows(self, problem: Problem) -> ProblemRows:
        own = self._current[problem]
        versions: list[ProblemRows] = []
        for each in self._earlier:
            if each.outcome == own.outcome:
                if each[2:] == own[2:]:
                    break  # These very groups were judged then, against the versions before.
                versions.append(self._rows_of(each, versions))
        return self._rows_of(own, versions)

    def require_apart(self, problem: Problem, rows: ProblemRows) -> None:
        """Refuse a population, or its cases, that only a few people tell from a described one."""
        own, gate = self._current[problem], self._gate
        self._remember(own, rows)
        bases = {each.base: each for each in self._earlier}
        tables = (
            0 if base == own.base else self._apart(_base(rows), _base(self._rows_of(each)))
            for base, each in bases.items()
        )
        if is_near_miss(tables, gate) or not self._is_described(own):
            raise StepError(
                Code.TOO_FEW_PATIENTS,
                f"Fewer than {2 * gate.k} people tell this population, or those with its outcome, "
                "from that of an earlier outcome or version. The difference would describe them. "
                "The lead can keep the earlier definition.",
            )

    def _is_described(self, own: _Asked) -> bool:
        """Outcomes are judged in the study's order. One that is refused is no precedent."""
        for each in self._current.values():
            if each.problem not in self._verdicts:
                described = (self._current[it] for it, passed in self._verdicts.items() if passed)
                distances = [self._distance(each, other) for other in (*self._earlier, *described)]
                self._verdicts[each.problem] = not is_near_miss(distances, self._gate)
            if each is own:
                break
        return self._verdicts[own.problem]

    def _distance(self, own: _Asked, other: _Asked) -> int:
        if (own.base, own.outcome) == (other.base, other.outcome):
            return 0
        far = 2 * self._gate.k
        cases = self._remember(own), self._remember(other)
        apart = self._apart(*cases)
        if apart >= far:
            return far
        if own.outcome != other.outcome:
            # Two rare outcomes are close in having few cases, but neither gets a metric.
            if min(each.counts[1] for each in cases) <= self._gate.k:
                return far
            if apart:
                return apart
        return self._apart(*(self._rows_of(each).target.group for each in (own, other)))

    def _apart(self, group: Group, other: Group) -> int:
        return sum(people_apart(group, other, self._gate))

    def _remember(self, asked: _Asked, rows: ProblemRows | None = None) -> Group:
        """The cases alone, which are few enough to keep for hundreds of outcomes."""
        if (asked.base, asked.outcome) not in self._cases:
            group = (rows or self._rows_of(asked)).target.group
            self._cases[asked.base, asked.outcome] = group.part(group.outcome)
        return self._cases[asked.base, asked.outcome]

    def _rows_of(self, asked: _Asked, earlier: Sequence[ProblemRows] = ()) -> ProblemRows:
        snapshot = self._snapshot.of_version(asked.study)
        return ProblemRows(asked.study, asked.problem, snapshot, self._gate, tuple(earlier))


def _asked(study: Study, problems: Iterable[Problem]) -> Iterator[_Asked]:
    base = digest_of(study.target, study.sample, study.sample and study.seed, study.population)
    named = (list(study.subgroups.values()), list(study.validation_targets.values()))
    groups = digest_of(named, study.seed, [design for design, _ in study.splits])
    for problem in problems:
        yield _Asked(study, problem, base, digest_of(study.outcomes[problem.outcome]), groups)


def _base(rows: ProblemRows) -> Group:
    return rows.target.every_entry.part(rows.target.population.base)
