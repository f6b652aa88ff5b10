"""The steering site's next coefficients, from the sums so far and its own correlations.

It keeps no state: all that it knows of the other sites is in the rounds' sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ipev_agent.compiled import compiled

RIDGE = 0.05  # Times the penalty. It keeps the noisy objective bounded.
OWN_CORRELATION = 0.85  # One site's correlations overstate the network's.
LONGEST_STEP = 0.8  # The SD of the change in log odds, beyond which a parabola misleads.
ROUNDS_BEFORE_TUNING = 3
ROUNDS_AFTER_TUNING = 4
ROUNDS_AVERAGED = 3
PENALTIES_TRIED = 1.25 ** np.arange(2.0, -3, -1)
SWEEPS = 15


class Visit(NamedTuple):
    """Coefficients that the sites answered, and the sum of their slopes there."""

    coefficients: np.ndarray
    slopes: np.ndarray
    penalty: float


class Move(NamedTuple):
    coefficients: np.ndarray
    penalty: float
    has_converged: bool


@dataclass(frozen=True, eq=False)
class Search:
    """For the log likelihood less penalty × Σ (|b| + RIDGE × b² / 2), where b = shrinkage × β.

    The noise on a slope has one SD for the whole fit, and another that is fresh in each round.
    """

    visits: Sequence[Visit]
    rounds: int
    curvatures: np.ndarray
    shrinkage: np.ndarray
    sample: csr_array  # of the steering site's rows
    bends: np.ndarray  # their second derivatives
    fixed_noise: float
    fresh_noise: float
    fewest_cases: int  # that a feature can have

    def next(self) -> Move:
        if not len(self.curvatures):
            return Move(self.curvatures, 0, has_converged=True)
        penalty = self._tuned() if self._is_tuning else self._penalty
        start, working = self._here.coefficients.copy(), self._working
        step = self._solution(penalty) - start[working]
        spread = np.sqrt(step @ self._own_hessian @ step / self.bends.sum())
        # The share is worked out first, so that a whole step lands on exact zeros.
        start[working] += step * (LONGEST_STEP / max(spread, LONGEST_STEP))
        # What is left to gain, against what the fresh noise alone would seem to promise.
        gain = step @ self._hessian @ step / 2
        chance = self.fresh_noise**2 * (1 / np.diag(self._hessian))[step != 0].sum()
        return Move(start, penalty, gain < 1 + 2 * chance + 0.01 * self.curvatures.max())

    @property
    def _is_tuning(self) -> bool:
        return ROUNDS_BEFORE_TUNING < len(self.visits) <= self.rounds - ROUNDS_AFTER_TUNING

    @cached_property
    def _penalty(self) -> float:
        """It first comes down to a little over what chance gives the slope of a common feature.

        So the strongest features are in place before thousands that only echo them can enter.
        """
        if len(self.visits) > ROUNDS_BEFORE_TUNING:
            return self.visits[-1].penalty
        common = max(np.sort(self.curvatures)[-200:].mean(), 0)
        low = max(1.2 * np.sqrt(common + self.fixed_noise**2), self._least_penalty)
        high = max(np.abs(self.visits[0].slopes).max() / 2, low)
        return high * (low / high) ** (len(self.visits) / ROUNDS_BEFORE_TUNING)

    @property
    def _least_penalty(self) -> float:
        """The rarest features passed the gate by a chance excess of cases, which must not enter."""
        return 1.6 * np.sqrt(self.fewest_cases + self.fixed_noise**2)

    def _tuned(self) -> float:
        """Towards the penalty with the least expected loss on new rows, by Stein's estimate.

        Folds would be further sums of the same people, and would wear the noise away.
        """
        penalties, logs = self._penalty * PENALTIES_TRIED, np.log(PENALTIES_TRIED)
        bend, slope, _ = np.polyfit(logs, [self._expected_loss(each) for each in penalties], 2)
        best = -slope / (2 * bend) if bend > 0 else -np.sign(slope)
        # Each estimate is rough, so later ones move it less.
        share = 1 / max(len(self.visits) - ROUNDS_BEFORE_TUNING, 1.5)
        tuned = self._penalty * np.exp(share * np.clip(best, logs[-1], logs[0]))
        return max(tuned, self._least_penalty)

    def _expected_loss(self, penalty: float) -> float:
        found, working = self._solution(penalty), self._working
        step = found - self._here.coefficients[working]
        used = np.flatnonzero(found)
        ridge = RIDGE * penalty * self.shrinkage[working[used]] ** 2
        variances = np.diag(np.linalg.inv(self._hessian[np.ix_(used, used)] + np.diag(ridge)))
        optimism = len(used) + variances @ (self.fixed_noise**2 + self.fresh_noise**2 - ridge)
        loss = step @ self._hessian @ step / 2 - self._here.slopes[working] @ step
        return loss + optimism

    def _solution(self, penalty: float) -> np.ndarray:
        start, slopes, share = (it[self._working] for it in (*self._here[:2], self.shrinkage))
        return _descend(self._hessian, slopes, start, penalty * share, RIDGE * penalty * share**2)

    @cached_property
    def _here(self) -> Visit:
        """Where the step starts. At the end it is a mean, which has less of the fresh noise."""
        if len(self.visits) == self.rounds:
            last = zip(*self.visits[-ROUNDS_AVERAGED:], strict=True)
            return Visit(*(np.mean(each, axis=0) for each in last))
        here = self.visits[0]
        for visit in self.visits[1:]:
            here = self._short_of(here, visit)
        return here

    def _short_of(self, start: Visit, end: Visit) -> Visit:
        """A step that overshot by far is cut short, and the slopes there are interpolated."""
        step, turn = end.coefficients - start.coefficients, end.slopes - start.slopes
        parts = np.linspace(0, 1, 11)
        scaled = (start.coefficients + parts[:, None] * step) * self.shrinkage
        cost = end.penalty * (np.abs(scaled) + RIDGE * scaled**2 / 2).sum(axis=1)
        part = parts[np.argmin(cost - parts * (start.slopes @ step) - parts**2 / 2 * (turn @ step))]
        if part > 0.55:
            return end
        return Visit(start.coefficients + part * step, start.slopes + part * turn, end.penalty)

    @cached_property
    def _working(self) -> np.ndarray:
        """The features that are in the model, or could enter it in this step."""
        least = self._penalty * (PENALTIES_TRIED[-1] if self._is_tuning else 1)
        is_near = np.abs(self._here.slopes) > 0.8 * least * self.shrinkage
        return np.flatnonzero((self._here.coefficients != 0) | is_near)

    @cached_property
    def _own_hessian(self) -> np.ndarray:
        values = self.sample[:, self._working]
        values.sort_indices()
        upper = _products(values.indptr, values.indices, values.data, self.bends, values.shape[1])
        sums = values.T @ self.bends
        return upper + np.triu(upper, 1).T - np.outer(sums, sums) / self.bends.sum()

    @cached_property
    def _hessian(self) -> np.ndarray:
        """The site's own correlations at the network's curvatures, then corrected by secants."""
        working, own = self._working, np.diag(self._own_hessian).clip(1e-9)
        curvatures = np.maximum(self.curvatures[working], own + 1e-3)
        ratio = np.sqrt(curvatures / own)
        hessian = OWN_CORRELATION * self._own_hessian * np.outer(ratio, ratio)
        np.fill_diagonal(hessian, curvatures)
        for before, after in pairwise(self.visits):
            moved = (after.coefficients - before.coefficients)[working]
            expected = hessian @ moved
            missed = (before.slopes - after.slopes)[working] - expected
            is_above_noise = expected @ expected > 3 * len(working) * self.fresh_noise**2
            # Only upward: a curvature that noise had lowered would send the next step far astray.
            if is_above_noise and moved @ missed > 0.2 * moved @ expected:
                hessian += np.outer(missed, missed / (moved @ missed))
        return hessian


@compiled()
def _products(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, weight: np.ndarray, columns: int
) -> np.ndarray:
    """The upper triangle of the weighted sum of each row's products. Indices must be sorted."""
    products = np.zeros((columns, columns))
    for row in range(len(weight)):
        end = np.uint64(indptr[row + 1])
        for first in range(np.uint64(indptr[row]), end):
            line, value = products[indices[first]], weight[row] * data[first]
            for second in range(first, end):
                line[np.uint64(indices[second])] += value * data[second]
    return products


@compiled(fastmath=True)
def _descend(
    hessian: np.ndarray, slopes: np.ndarray, start: np.ndarray, l1: np.ndarray, l2: np.ndarray
) -> np.ndarray:
    """Coordinate descent on the penalised parabola."""
    found, slopes = start.copy(), slopes.copy()
    for _ in range(SWEEPS):
        for column in range(len(found)):
            line = hessian[column]
            pull = slopes[column] + line[column] * found[column]
            new = np.sign(pull) * max(abs(pull) - l1[column], 0.0) / (line[column] + l2[column])
            change = new - found[column]
            if change != 0:
                found[column] = new
                for other in range(len(found)):
                    slopes[other] -= change * line[other]
    return found
