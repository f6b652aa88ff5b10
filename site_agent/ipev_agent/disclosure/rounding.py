"""Chooses a linear model's three-figure numbers so that its risks stay where they were fitted.

With a value far from zero, such as blood pH or the year, the intercept is large and its third
figure is coarse: rounding 104.4 would move every risk by a third. Numbers of three figures whose
errors cancel are nearly always close by, so no further figure needs to leave.
"""

from itertools import permutations

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from ipev_agent.disclosure.models import released_coefficients

SAMPLED_ROWS = 20_000
HARMLESS_ERROR = 0.01  # The root mean square of the change in log odds.
MOVABLE_TERMS = 6
MOVES = np.arange(-40, 41)  # In units of a number's third figure.


def spread_sample(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // SAMPLED_ROWS]


def rounded_together(
    coefficients: np.ndarray, intercept: float, values: csr_array, weight: np.ndarray
) -> tuple[np.ndarray, float]:
    """`values` and `weight` are rows like those of the fit. Their outcomes are not read."""
    risk = expit(values @ coefficients + intercept)
    share = weight * risk * (1 - risk)
    share /= max(share.sum(), np.finfo(float).tiny)
    released = released_coefficients(coefficients)
    size = np.abs(coefficients) * np.sqrt(share @ values**2)
    largest = np.argsort(-size, kind="stable")[: min(MOVABLE_TERMS, np.count_nonzero(size))]
    # The intercept takes up the mean error of all terms, and gives back what the largest undo.
    shift = share @ (values @ (coefficients - released))
    terms = np.column_stack([np.ones(len(share)), values[:, largest].toarray()])
    moments = terms.T @ (share[:, None] * terms)
    undone = moments[0, 1:] @ (coefficients - released)[largest]
    exact = np.append(intercept + shift - undone, coefficients[largest])
    start = released_coefficients(np.append(intercept + shift, released[largest]))
    best = _nearest(exact, start, moments)
    released[largest] = best[1:]
    return released, float(best[0])


def _nearest(exact: np.ndarray, numbers: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Move one number by whole units and let another follow, for as long as that helps."""

    def squared_error(trials: np.ndarray) -> np.ndarray:
        return (((trials - exact) @ moments) * (trials - exact)).sum(axis=-1)

    def neighbours(moved: int, follower: int) -> np.ndarray:
        trials = np.tile(numbers, (len(MOVES), 1))
        unit = 10 ** (np.floor(np.log10(abs(numbers[moved]) or 1)) - 2)
        trials[:, moved] = released_coefficients(numbers[moved] + MOVES * unit)
        slope = (trials - exact) @ moments[follower] / moments[follower, follower]
        trials[:, follower] = released_coefficients(numbers[follower] - slope)
        return trials

    while (error := squared_error(numbers)) > HARMLESS_ERROR**2:
        pairs = permutations(range(len(exact)), 2)
        trials = np.vstack([numbers, *(neighbours(*pair) for pair in pairs)])
        errors = squared_error(trials)
        if errors.min() > 0.9 * error:
            break
        numbers = trials[errors.argmin()]
    return numbers
