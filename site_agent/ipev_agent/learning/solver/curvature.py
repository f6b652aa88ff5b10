"""An estimate of the Hessian, for Newton steps.

Its error changes how many steps are taken, never the solution, since gradients are exact. So the
columns' correlation comes from a sample of rows and serves several lanes, while each lane has its
own exact means and spreads.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipev_agent.learning.solver import kernels
from ipev_agent.learning.solver.blocks import BlockedMatrix
from ipev_agent.learning.solver.lanes import Lanes

# Below this share of a column's mean square, its variance is rounding error.
_SMALLEST_VARIANCE = 1e-13
_RIDGE = 1e-5  # Keeps the correlation positive definite in single precision.
_PIECE_ROWS = 2048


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
    weights = state.curvature_by_row(lanes)
    correlation = _correlation(state.matrix, columns, *_sample(weights, sample_rows))
    return Curvature(means, np.sqrt(np.where(variance > 0, variance, 1.0)), correlation)


def _sample(weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """About `size` rows, drawn in proportion to their weight, and the share each stands for."""
    chance = np.minimum(weights * (size / weights.sum()), 1.0)
    if size >= len(weights):
        chance = np.sign(chance)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chance)), prepend=0))
    shares = weights[rows] / chance[rows]
    return rows, shares / shares.sum()


def _correlation(
    matrix: BlockedMatrix, columns: np.ndarray, rows: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    size = len(columns)
    means, products = np.zeros(size), np.zeros((size, size))

    def read(start: int) -> tuple[np.ndarray, ...]:
        span = slice(start, start + _PIECE_ROWS)
        part = matrix.take(rows[span], columns)
        places = sparse.csr_array(
            (np.arange(part.nnz), part.indices, part.indptr), part.shape
        ).tocsc()
        by_row = (
            part.indptr.astype(np.int64),
            part.indices.astype(np.uint16),
            part.data.astype(float),
        )
        by_column = places.indptr.astype(np.int64), places.indices.astype(np.uint16), places.data
        return *by_row, shares[span], *by_column

    def add(pieces: list[tuple[np.ndarray, ...]], thread: int) -> None:
        for piece in pieces:
            kernels.add_products(*piece, np.arange(thread, size, matrix.threads), means, products)

    starts, batch = range(0, len(rows), _PIECE_ROWS), 4 * matrix.threads
    for first in range(0, len(starts), batch):
        pieces = list(matrix.run(read, starts[first : first + batch]))
        list(matrix.run(partial(add, pieces), range(matrix.threads)))
    variance = products.diagonal() - means**2
    varies = variance > 1e3 * _SMALLEST_VARIANCE * products.diagonal()
    inverse_spread = np.where(varies, variance * (1 + _RIDGE), np.inf) ** -0.5
    correlation = np.empty((size, size), np.float32)
    kernels.fill_correlation(products, means, inverse_spread, correlation)
    return correlation
