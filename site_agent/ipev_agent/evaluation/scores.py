"""A model's predictions, split by outcome and sorted once for every measure."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
ClassSizes = tuple[float, float]  # Of (non-events, events).

# The log odds of 1 - 1e-15, to which PatientLevelPrediction moves a risk of exactly 1.
NEAR_CERTAIN = 34.538776394910684


def risk_of(log_odds: np.ndarray) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-log_odds))


def finite_log_odds(log_odds: np.ndarray) -> Floats:
    """Move risks of exactly 0 and 1 inward, keeping every rank."""
    values = np.ascontiguousarray(log_odds, dtype=np.float64)
    finite = np.isfinite(values)
    if finite.all():
        return values
    if np.isnan(values).any():
        raise ValueError("A prediction is not a number.")
    limit = max(NEAR_CERTAIN, np.abs(values[finite]).max(initial=0) + 1)
    return np.clip(values, -limit, limit)


@dataclass(frozen=True, eq=False)
class Scores:
    """Ascending log odds of the rows without and with the outcome. Neither class is empty.

    Each class counts as `sizes` says, so a measure reflects that prevalence and not the true one.
    """

    others: Floats
    events: Floats
    sizes: ClassSizes

    @classmethod
    def of(cls, log_odds: Floats, outcome: np.ndarray, sizes: ClassSizes | None = None) -> Self:
        others, events = log_odds[~outcome], log_odds[outcome]
        others.sort()
        events.sort()
        return cls(others, events, sizes or (len(others), len(events)))

    @cached_property
    def risks(self) -> tuple[Floats, Floats]:
        """Ascending too, whatever the rounding of the exponential."""
        others, events = (np.maximum.accumulate(risk_of(x)) for x in (self.others, self.events))
        return others, events

    @cached_property
    def all_risks(self) -> Floats:
        return np.sort(np.concatenate(self.risks), kind="stable")

    @property
    def weights(self) -> tuple[float, float]:
        """Of one row in each class."""
        return self.sizes[0] / len(self.others), self.sizes[1] / len(self.events)

    def mean(self, of_others: Floats, of_events: Floats) -> float:
        other_weight, event_weight = self.weights
        total = other_weight * of_others.sum() + event_weight * of_events.sum()
        return float(total) / sum(self.sizes)

    def merge(self, of_others: Floats, of_events: Floats) -> tuple[Floats, Floats]:
        """Both classes' values in ascending order, with their weights.

        A stable sort joins stretches that are already in order, and so takes about one pass.
        """
        values = np.concatenate((of_others, of_events))
        order = values.argsort(kind="stable")
        return values[order], np.where(order < len(of_others), *self.weights)
