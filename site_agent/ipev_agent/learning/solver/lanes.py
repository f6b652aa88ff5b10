"""Several logistic models on one matrix, which differ in their row weights.

Each model is a lane. Lanes are computed in groups of WIDTH, so that one reading of a nonzero
serves the whole group. Arrays by row have the shape (groups, rows, WIDTH).
"""

from typing import NamedTuple

import numpy as np

from ipev_agent.learning.solver import kernels
from ipev_agent.learning.solver.blocks import Block, BlockedMatrix, aligned_zeros
from ipev_agent.learning.solver.vectors import WIDTH

_NO_SQUARES = np.zeros((0, WIDTH))


class Snapshot(NamedTuple):
    coefficients: np.ndarray
    intercept: np.ndarray
    gradient: np.ndarray


class Lanes:
    """Coefficients, and the loss and derivatives that `evaluate` last found for them."""

    def __init__(self, matrix: BlockedMatrix, y: np.ndarray, weights: list[np.ndarray]) -> None:
        self.matrix = matrix
        self.all = np.arange(len(weights))
        self.all_columns = np.arange(matrix.x.shape[1])
        groups = -(-len(weights) // WIDTH)
        self.signed_weight, self.score, self.residual, self.curvature = (
            aligned_zeros(groups, len(y), WIDTH) for _ in range(4)
        )
        for lane, weight in enumerate(weights):
            of_lane(self.signed_weight, lane)[:] = np.where(y, -weight, weight)
        events = np.array([weight[y].sum() for weight in weights])
        others = np.array([weight[~y].sum() for weight in weights])
        self.total_weight = events + others
        self.intercept = np.log(events / others)
        self.coefficients = np.zeros((len(weights), len(self.all_columns)))
        self.gradient = np.zeros_like(self.coefficients)
        self.loss, self.intercept_gradient, self.total_curvature = np.zeros((3, len(weights)))
        self.evaluate(self.all, self.all_columns)

    def evaluate(self, lanes: np.ndarray, columns: np.ndarray) -> None:
        """Bring these lanes up to date with their coefficients; the gradient only at `columns`."""
        groups, places = np.unique(lanes // WIDTH, return_inverse=True)
        models = [self._model(group) for group in groups]

        def add(span: slice, block: Block, totals: np.ndarray) -> None:
            for group, (intercept, nonzero, coefficients), total in zip(
                groups, models, totals, strict=True
            ):
                score, residual = self.score[group, span], self.residual[group, span]
                weight, curvature = self.signed_weight[group, span], self.curvature[group, span]
                kernels.add_columns(*block, nonzero, coefficients, intercept, score)
                kernels.logistic_terms(
                    score, weight, np.empty_like(score), residual, curvature, total
                )
                kernels.sum_columns(*block, columns, residual, total[3:], _NO_SQUARES)

        totals = self.matrix.total((len(groups), 3 + len(columns), WIDTH), add)
        totals = totals[places, :, lanes % WIDTH]
        self.loss[lanes], self.intercept_gradient[lanes], self.total_curvature[lanes] = totals.T[:3]
        self.gradient[lanes[:, None], columns] = totals[:, 3:]

    def snapshot(self) -> Snapshot:
        return Snapshot(self.coefficients.copy(), self.intercept.copy(), self.gradient.copy())

    def restore(self, snapshot: Snapshot) -> None:
        self.coefficients[:], self.intercept[:] = snapshot.coefficients, snapshot.intercept
        self.evaluate(self.all, self.all_columns)

    def extrapolate(self, earlier: Snapshot, share: float) -> None:
        """Go on by this share of the way come since `earlier`, without reading the matrix.

        The gradient is then a forecast, and the loss is infinite until the next `evaluate`.
        """
        self.coefficients += share * (self.coefficients - earlier.coefficients)
        self.intercept += share * (self.intercept - earlier.intercept)
        self.gradient += share * (self.gradient - earlier.gradient)
        self.loss[:] = np.inf

    def column_sums(self, by_row: np.ndarray, lanes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Σ by_row × x and Σ by_row × x², in the shape (2, lanes, columns)."""
        groups, places = np.unique(lanes // WIDTH, return_inverse=True)

        def add(span: slice, block: Block, totals: np.ndarray) -> None:
            for group, total in zip(groups, totals, strict=True):
                kernels.sum_columns(*block, columns, by_row[group, span], total[0], total[1])

        totals = self.matrix.total((len(groups), 2, len(columns), WIDTH), add)
        return totals[places, :, :, lanes % WIDTH].swapaxes(0, 1)

    def _model(self, group: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        members = slice(group * WIDTH, (group + 1) * WIDTH)
        nonzero = np.flatnonzero(self.coefficients[members].any(axis=0))
        count = len(self.all[members])
        intercept, coefficients = np.zeros(WIDTH), np.zeros((len(nonzero), WIDTH))
        intercept[:count] = self.intercept[members]
        coefficients[:, :count] = self.coefficients[members, nonzero].T
        return intercept, nonzero, coefficients


def of_lane(by_row: np.ndarray, lane: int) -> np.ndarray:
    return by_row[lane // WIDTH, :, lane % WIDTH]
