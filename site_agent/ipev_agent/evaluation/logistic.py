"""Logistic regression on a few dense columns: baselines, intercepts and calibration lines."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ipev_agent.compiled import compiled
from ipev_protocol.errors import Code, StepError

# Too slight to move a rounded coefficient, but it keeps the fit finite and unique.
RIDGE = 1e-6
MOST_PASSES = 200


class Optimum(NamedTuple):
    coefficients: np.ndarray  # The intercept first.
    curvature: np.ndarray


def fit_logistic(
    columns: Sequence[np.ndarray],
    outcome: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray | float = 0,
) -> np.ndarray:
    """Return the intercept, then one coefficient for each column."""
    start = np.zeros(1 + len(columns))
    start[0] = np.log(weight[outcome].sum() / weight[~outcome].sum()) - np.mean(offset)
    if found := newton(columns, np.where(outcome, weight, -weight), offset, start, RIDGE):
        return found.coefficients
    raise StepError(
        Code.NOT_CONVERGED,
        "A logistic regression did not converge. Check the features for extreme values.",
    )


def newton(
    columns: Sequence[np.ndarray],
    signed_weight: np.ndarray,
    offset: np.ndarray | float,
    start: np.ndarray,
    ridge: float,
) -> Optimum | None:
    """A row without the outcome has a negative weight. A step that raises the loss is halved."""
    # As a tuple, their number is known when the loop is compiled, and it is unrolled.
    offsets = offset if np.ndim(offset) else np.full(len(signed_weight), offset)
    x = tuple(np.ascontiguousarray(each, float) for each in (offsets, *columns))
    best, fit, step = math.inf, start, np.zeros(len(start))
    for _ in range(MOST_PASSES):
        trial = fit + step
        loss, descent, curvature = _loss_sums(x, signed_weight, trial, ridge)
        if loss > best * (1 + 1e-12):
            step /= 2
            continue
        best, fit = loss, trial
        try:
            step = np.linalg.solve(curvature, descent)
        except np.linalg.LinAlgError:
            return None
        if descent @ step < 1e-7:
            return Optimum(fit + step, curvature)
    return None


@compiled()
def _loss_sums(
    x: tuple[np.ndarray, ...], signed_weight: np.ndarray, fit: np.ndarray, ridge: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The log loss, its direction of descent, and its second derivatives. `x[0]` is the offset."""
    size = len(x)
    loss, descent, curvature = ridge / 2 * (fit * fit).sum(), -ridge * fit, ridge * np.eye(size)
    values = np.ones(size)
    product, shared = 1.0, 0.0  # One logarithm serves a run of rows of equal weight.
    for row in range(len(signed_weight)):
        weight, score = abs(signed_weight[row]), x[0][row] + fit[0]
        for column in range(1, size):
            values[column] = x[column][row]
            score += fit[column] * values[column]
        margin = score if signed_weight[row] > 0 else -score
        small = math.exp(-abs(margin))
        if weight != shared or product > 1e300:
            loss += shared * math.log(product)
            product, shared = 1.0, weight
        product *= 1 + small
        loss += weight * max(-margin, 0.0)
        likelier = 1 / (1 + small)
        residual = signed_weight[row] * likelier * (small if margin > 0 else 1.0)
        bend = weight * small * likelier * likelier
        for first in range(size):
            descent[first] += residual * values[first]
            for second in range(size):
                curvature[first, second] += bend * values[first] * values[second]
    return loss + shared * math.log(product), descent, curvature
