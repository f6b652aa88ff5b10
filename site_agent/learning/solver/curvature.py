"""An estimate of the Hessian, for Newton steps.

Its error changes how many steps are taken, never the solution, since gradients are exact. So the
columns' correlation comes from a sample of rows and serves several lanes, while each lane has its
own exact means and spreads.
"""

from typing import NamedTuple

import numpy as np

from site_agent.learning.solver import kernels
from site_agent.learning.solver.blocks import BlockedMatrix
from site_agent.learning.solver.lanes import Lanes, of_lane

# Below this share of a column's mean square, its variance is rounding error.
_SMALLEST_VARIANCE = 1e-13
SHRINK = 0.5


class Curvature(NamedTuple):
    means: np.ndarray  # (lanes, columns)
    spread: np.ndarray  # (lanes, columns): the root of the centred Hessian's diagonal
    correlation: np.ndarray  # (columns, columns)


def estimate_curvature(
    state: Lanes, lanes: np.ndarray, columns: np.ndarray, sample_rows: int
) -> Curvature:
    sums, squares = state.column_sums(state.curvature, lanes, columns)
    means = sums / state.total_curvature[lanes, None]
    variance = np.maximum(squares - means * sums, _SMALLEST_VARIANCE * squares)
    weights = sum(of_lane(state.curvature, lane) for lane in lanes)
    correlation = _correlation(state.matrix, columns, *_sample(weights, sample_rows))
    return Curvature(means, np.sqrt(np.where(variance > 0, variance, 1.0)), correlation)


def _sample(weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Rows drawn in proportion to their weight, their new weights, and the sampling variance."""
    chance = np.minimum(weights * (size / weights.sum()), 1.0)
    if size >= len(weights):
        chance = (chance > 0) * 1.0
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chance)), prepend=0))
    shares = weights[rows] / chance[rows]
    shares /= shares.sum()
    return rows, shares, float((shares**2 * (1 - chance[rows])).sum())


def _correlation(
    matrix: BlockedMatrix, columns: np.ndarray, rows: np.ndarray, shares: np.ndarray, noise: float
) -> np.ndarray:
    size = len(columns)
    part = matrix.take(rows, columns)
    arrays = part.indptr.astype(np.int64), part.indices.astype(np.uint16), part.data.astype(float)
    means, products = np.zeros(size), np.zeros((size, size))
    owner = np.arange(size) // 8 % matrix.threads
    list(
        matrix.run(
            lambda thread: kernels.add_products(*arrays, shares, owner == thread, means, products),
            range(matrix.threads),
        )
    )
    variance = products.diagonal() - means**2
    varies = variance > 1e3 * _SMALLEST_VARIANCE * products.diagonal()
    # Shrinking towards no correlation keeps the matrix positive definite, despite the sample.
    shrunk_variance = variance * (1 + 1e-5 + SHRINK * size * noise)
    inverse_spread = np.where(varies, shrunk_variance, np.inf) ** -0.5
    correlation = np.empty((size, size), np.float32)
    kernels.fill_correlation(products, means, inverse_spread, correlation)
    return correlation
