"""Calibration tables, by risk and by age and sex, in which every bin passes the gate."""

from bisect import bisect
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.groups import Group
from ipev_agent.evaluation.scores import Floats, risk_of
from ipev_protocol.releases.evaluations import MOST_BINS, AgeSexBin, RiskBin, Sex, ThresholdCounts
from ipev_protocol.releases.values import significant
from ipev_protocol.study.questions import TARGET

QUANTILE_BINS = 20
SEXES: dict[Sex, int] = {"female": 8532, "male": 8507}
# Above the last quantile that passes the gate, these let a decision curve go on.
_PERCENTS = (90, 80, 70, 60, 50, 40, 30, 25, 20, 15, 10, 7.5, 5, 3, 2, 1, 0.5, 0.2, 0.1)
ROUND_RISKS = tuple(significant(percent / 100, 2) for percent in _PERCENTS)
AGE_STEP = 5
AGE_CELLS = 21  # The last is open: 100 and over.

Span = tuple[int, int]  # Neighbouring cells: the first, and the one after the last.


class _Cells:
    """A group's rows, sorted into fewer than 128 cells and by outcome."""

    def __init__(self, group: Group, cell: np.ndarray, size: int, gate: Gate) -> None:
        """`cell` goes on past the group's rows, with those of its people who are left out."""
        self._size, self._gate = size, gate
        self._weight = group.counted.reweighting.weight
        key = cell.astype(np.uint8) + group.with_left_out("outcome") * np.uint8(size)
        self._key, left_out = np.split(key, [len(group.person)])
        self._left_out = np.bincount(left_out, minlength=2 * size).tolist()
        self._person = group.person[self._key.argsort(kind="stable")]
        self._starts = [0, *np.bincount(self._key, minlength=2 * size).cumsum().tolist()]

    def merged(self, first: int, last: int, at: Container[int] = range(128)) -> list[Span]:
        """Join neighbours until a span passes and is `at` an edge. The rest joins the last."""
        edges = [first]
        for stop in range(first + 1, last + 1):
            if (stop in at or stop == last) and self.passes(edges[-1], stop, self._gate.k):
                edges.append(stop)
        edges[-1] = last
        return list(pairwise(edges))

    def passes(self, start: int, stop: int, k: int) -> bool:
        for offset in (self._size, 0):
            person = self._person[self._starts[offset + start] : self._starts[offset + stop]]
            # The first few rows nearly always settle it.
            if len(set(person[: 2 * k].tolist())) <= k and len(set(person.tolist())) <= k:
                return False
        return True

    def bands(self, start: int, stop: int) -> tuple[int, int]:
        """A span's banded rows: without the outcome, and with it."""

        def band(start: int, stop: int) -> int:
            self._gate.note(self._person[self._starts[start] : self._starts[stop]])
            rows = self._starts[stop] - self._starts[start]
            return self._gate.band_or_half(rows + sum(self._left_out[start:stop]))

        return band(start, stop), band(self._size + start, self._size + stop)

    def contents(self, spans: list[Span], risk: Floats) -> list[dict]:
        """Each span's banded rows, and its mean risk with the classes weighted by those bands."""
        sums = np.bincount(self._key, risk, minlength=2 * self._size).tolist()

        def mean(start: int, stop: int) -> float:
            return sum(sums[start:stop]) / (self._starts[stop] - self._starts[start])

        contents = []
        for start, stop in spans:
            others, events = self.bands(start, stop)
            weight = self._weight * others
            total = (
                mean(start, stop) * weight + mean(self._size + start, self._size + stop) * events
            )
            risk_there = significant(total / (weight + events), 2)
            contents.append({"events": events, "non_events": others, "mean_risk": risk_there})
        return contents


@dataclass(frozen=True)
class Bins:
    """Which rows share a bin.

    Recalibrated risks reuse the raw model's bins. Bins of their own would cut the same ranking at
    other places, and the few rows between two cuts could be found by subtraction.
    """

    edges: list[float]
    by_risk: _Cells
    risk_spans: list[Span]
    thresholds: list[int]  # The edges at those of the study's that pass.
    by_age: _Cells
    age_spans: list[Span]

    @classmethod
    def of(
        cls,
        group: Group,
        risk: Floats,
        ascending: Floats,
        thresholds: Sequence[float],
        gate: Gate,
        by_age: bool,
    ) -> "Bins":
        """A bin's mean risk would count its people at each of few risks, so `by_age` may be off."""
        least, gate = _least(group, gate), _for_tables(group, gate)
        age = np.nan_to_num(group.with_left_out("age"))
        ranks = np.arange(1, QUANTILE_BINS) * len(risk) // QUANTILE_BINS
        quantiles = {significant(quantile, 2) for quantile in ascending[ranks].tolist()} - {0, 1}
        upper = [it for it in ROUND_RISKS if ascending[len(risk) // 2] < it < ascending[-1]]
        edges = [0.0, *sorted({*quantiles, *thresholds, *upper}), 1.0]
        edges_below = np.zeros(len(risk), np.uint8)
        for edge in edges[1:-1]:
            # A score's table may give the very risk of a threshold, and it is then reached.
            edges_below += risk > (edge * (1 - 1e-9) if edge in thresholds else edge)
        typical = np.full(len(age) - len(risk), edges_below[0])
        by_risk = _Cells(group, np.append(edges_below, typical), len(edges) - 1, gate)
        asked, rounded, free = (
            [edges.index(edge) for edge in kind]
            for kind in (thresholds, upper, quantiles - set(thresholds))
        )
        risk_spans, chosen = _spans(by_risk, asked, rounded, free, last=len(edges) - 1, least=least)

        unknown = len(SEXES) * AGE_CELLS
        sex = _sex_of(group, gate)
        age_cell = sex * AGE_CELLS + np.clip(age // AGE_STEP, 0, AGE_CELLS - 1)
        ages = _Cells(group, np.minimum(age_cell, unknown), unknown + 1, gate)
        spans = [ages.merged(first, first + AGE_CELLS) for first in range(0, unknown, AGE_CELLS)]
        is_shown = by_age and _covers_everyone(spans, sex)
        age_spans = [span for own in spans for span in own if is_shown]
        return cls(edges, by_risk, risk_spans, chosen, ages, age_spans)

    def risk_table(
        self, risk: Floats, line: tuple[float, float] | None = None
    ) -> tuple[RiskBin, ...]:
        """For recalibrated risks, the released intercept and slope in `line` move the edges."""
        if not self.risk_spans:  # The group passes the gate, but not the wider one of its tables.
            return ()
        contents = self.by_risk.contents(self.risk_spans, risk)
        inner = [self.edges[start] for start, _ in self.risk_spans[1:]]
        if line:
            intercept, slope = line
            moved = risk_of(intercept + slope * (np.log(inner) - np.log1p(np.negative(inner))))
            inner = sorted(significant(edge, 2) for edge in moved.tolist())
            if slope < 0:
                contents.reverse()
        return tuple(
            RiskBin(lower=lower, upper=upper, **content)
            for (lower, upper), content in zip(pairwise([0, *inner, 1]), contents, strict=True)
        )

    def at_thresholds(self) -> tuple[ThresholdCounts, ...]:
        """What lies above is banded whole, which is closer than a sum of its bins."""
        counts = []
        for edge in self.thresholds:
            others, events = self.by_risk.bands(edge, len(self.edges) - 1)
            counts.append(
                ThresholdCounts(
                    threshold=self.edges[edge], events_above=events, non_events_above=others
                )
            )
        return tuple(counts)

    def age_sex_table(self, risk: Floats) -> tuple[AgeSexBin, ...]:
        contents = self.by_age.contents(self.age_spans, risk)
        return tuple(
            AgeSexBin(
                sex=list(SEXES)[start // AGE_CELLS],
                age_from=start % AGE_CELLS * AGE_STEP,
                age_below=stop % AGE_CELLS * AGE_STEP or None,
                **content,
            )
            for (start, stop), content in zip(self.age_spans, contents, strict=True)
        )


def _least(group: Group, gate: Gate) -> int:
    """Groups share their fixed edges, and add up. One that lacks an edge must not read 1 to k."""
    return gate.floor if group.name == TARGET else 2 * gate.k


def _for_tables(group: Group, gate: Gate) -> Gate:
    """Where people are divided, narrower bins would add up to more than the totals' bands tell."""
    is_random_part = (group.name, group.rows) == (TARGET, "test")
    return gate.doubled if gate.divides_people and not is_random_part else gate


def _spans(
    cells: _Cells,
    thresholds: list[int],
    round_risks: list[int],
    quantiles: list[int],
    last: int,
    least: int,
) -> tuple[list[Span], list[int]]:
    """The bins, and the thresholds among their edges.

    In turn, a threshold or a round risk is fixed if over `least` people lie on both its sides.
    Quantiles divide what lies between. If that makes too many bins, the lowest risks share.
    """
    passing = (edge for edge in sorted(quantiles, reverse=True) if cells.passes(edge, last, least))
    highest, fixed = next(passing, 0), [0, last]
    for edge in dict.fromkeys([*thresholds, *(it for it in round_risks if it > highest)]):
        place = bisect(fixed, edge)
        if cells.passes(fixed[place - 1], edge, least) and cells.passes(edge, fixed[place], least):
            fixed.insert(place, edge)
    starts = [start for ends in pairwise(fixed) for start, _ in cells.merged(*ends, quantiles)]
    while (excess := len(starts) - MOST_BINS) > 0:
        spare = [start for start in starts[1:] if start not in thresholds][::2][:excess]
        starts = [start for start in starts if start not in spare]
    return list(pairwise([*starts, last])), sorted(set(thresholds) & set(fixed))


def _covers_everyone(spans: list[list[Span]], sex: np.ndarray) -> bool:
    """One sex's bands, taken from the total's, could prove that the other has a few events."""
    return all(spans) or sex.min() == sex.max()


def _sex_of(group: Group, gate: Gate) -> np.ndarray:
    """Each row's place in SEXES, or one past them. A few beside one sex are counted with it."""
    gender = group.with_left_out("gender_concept_id")
    sex = np.full(len(gender), len(SEXES))
    for position, concept in enumerate(SEXES.values()):
        if gate.is_nearly_all(group.person[group.gender_concept_id == concept], group.person):
            return np.full(len(gender), position)
        sex[gender == concept] = position
    return sex
