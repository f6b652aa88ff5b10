"""Calibration tables, by risk and by age and sex, in which every bin passes the gate."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.groups import Group
from ipev_agent.evaluation.scores import Floats, risk_of
from ipev_protocol.releases.evaluations import AgeSexBin, RiskBin, Sex
from ipev_protocol.releases.values import significant

QUANTILE_BINS = 20
SEXES: dict[Sex, int] = {"female": 8532, "male": 8507}
AGE_STEP = 5
AGE_CELLS = 21  # The last is open: 100 and over.

Span = tuple[int, int]  # Neighbouring cells: the first, and the one after the last.


class _Cells:
    """A group's rows, sorted into fewer than 128 cells and by outcome."""

    def __init__(self, group: Group, cell: np.ndarray, size: int, gate: Gate) -> None:
        """`cell` goes on past the group's rows, with those of its people who are left out."""
        self._size, self._gate = size, gate
        key = cell.astype(np.uint8) + group.with_left_out("outcome") * np.uint8(size)
        self._key, left_out = np.split(key, [len(group.person)])
        self._left_out = np.bincount(left_out, minlength=2 * size).tolist()
        self._person = group.person[self._key.argsort(kind="stable")]
        self._starts = [0, *np.bincount(self._key, minlength=2 * size).cumsum().tolist()]

    def merged(self, first: int, last: int) -> list[Span]:
        """Join neighbours until each span passes. What is left over joins the last span."""
        edges = [first]
        for stop in range(first + 1, last + 1):
            if self._passes(edges[-1], stop):
                edges.append(stop)
        edges[-1] = last
        return list(pairwise(edges))

    def _passes(self, start: int, stop: int) -> bool:
        k = self._gate.k
        for offset in (self._size, 0):
            person = self._person[self._starts[offset + start] : self._starts[offset + stop]]
            # The first few rows nearly always settle it.
            if len(set(person[: 2 * k].tolist())) <= k and len(set(person.tolist())) <= k:
                return False
        return True

    def contents(self, spans: list[Span], risk: Floats) -> list[dict]:
        """Each span's banded rows, and its mean risk with the classes weighted by those bands."""
        sums = np.bincount(self._key, risk, minlength=2 * self._size).tolist()

        def band_and_total(start: int, stop: int) -> tuple[int, float]:
            rows = self._starts[stop] - self._starts[start]
            band = self._gate.band_or_half(rows + sum(self._left_out[start:stop]))
            self._gate.note(self._person[self._starts[start] : self._starts[stop]])
            return band, sum(sums[start:stop]) / rows * band

        contents = []
        for start, stop in spans:
            others, other_risk = band_and_total(start, stop)
            events, event_risk = band_and_total(self._size + start, self._size + stop)
            mean = significant((other_risk + event_risk) / (others + events), 2)
            contents.append({"events": events, "non_events": others, "mean_risk": mean})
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
    by_age: _Cells
    age_spans: list[Span]

    @classmethod
    def of(cls, group: Group, risk: Floats, ascending: Floats, gate: Gate, by_age: bool) -> "Bins":
        """A bin's mean risk would count its people at each of few risks, so `by_age` may be off."""
        age = np.nan_to_num(group.with_left_out("age"))
        ranks = np.arange(1, QUANTILE_BINS) * len(risk) // QUANTILE_BINS
        inner = {significant(quantile, 2) for quantile in ascending[ranks].tolist()} - {0, 1}
        edges = [0.0, *sorted(inner), 1.0]
        edges_below = np.zeros(len(risk), np.uint8)
        for edge in inner:
            edges_below += risk > edge
        typical = np.full(len(age) - len(risk), edges_below[0])
        by_risk = _Cells(group, np.append(edges_below, typical), len(edges) - 1, gate)

        unknown = len(SEXES) * AGE_CELLS
        sex = _sex_of(group, gate)
        age_cell = sex * AGE_CELLS + np.clip(age // AGE_STEP, 0, AGE_CELLS - 1)
        ages = _Cells(group, np.minimum(age_cell, unknown), unknown + 1, gate)
        spans = [ages.merged(first, first + AGE_CELLS) for first in range(0, unknown, AGE_CELLS)]
        is_shown = by_age and _covers_everyone(spans, sex)
        age_spans = [span for own in spans for span in own if is_shown]
        return cls(edges, by_risk, by_risk.merged(0, len(edges) - 1), ages, age_spans)

    def risk_table(
        self, risk: Floats, line: tuple[float, float] | None = None
    ) -> tuple[RiskBin, ...]:
        """For recalibrated risks, the released intercept and slope in `line` move the edges."""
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
