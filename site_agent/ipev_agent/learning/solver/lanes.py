"""Several logistic models on one matrix, which differ in their row weights.

Each model is a lane. Lanes are computed in groups of WIDTH, so that one reading of a nonzero
serves the whole group. Arrays by row have the shape (groups, rows, WIDTH).
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ipev_agent.learning.solver import kernels
from ipev_agent.learning.solver.blocks import Block, BlockedMatrix, aligned_zeros
from ipev_agent.learning.solver.vectors import WIDTH

_NO_SQUARES = np.zeros((0, WIDTH))


class Snapshot(NamedTuple):
    lanes: np.ndarray
    coefficients: np.ndarray
    intercept: np.ndarray
    gradient: np.ndarray


class Lanes:
    """Coefficients, and the loss and derivatives that `evaluate` last found for them."""

    def __init__(
        self, matrix: BlockedMatrix, signed_weights: Sequence[np.ndarray], columns: np.ndarray
    ) -> None:
        """An event's weight is negative. Only `columns` are ever read."""
        self.matrix, self.all, self.columns = matrix, np.arange(len(signed_weights)), columns
        self.signed_weight, self.score, self.residual, self.curvature = (
            aligned_zeros(-(-len(self.all) // WIDTH), len(matrix.used), WIDTH) for _ in range(4)
        )
        for first, group in zip(self.all[::WIDTH], self.signed_weight, strict=True):
            members = signed_weights[first : first + WIDTH]
            group[:, : len(members)] = np.transpose(members)
        events = np.array([-np.minimum(weight, 0).sum() for weight in signed_weights])
        others = np.array([np.maximum(weight, 0).sum() for weight in signed_weights])
        self.total_weight = events + others
        self.intercept = np.log(events / others)
        self.coefficients = np.zeros((len(self.all), matrix.x.shape[1]))
        self.gradient = np.zeros_like(self.coefficients)
        self.loss, self.intercept_gradient, self.total_curvature = np.zeros((3, len(self.all)))
        self.evaluate(self.all, columns)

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

    def snapshot(self, lanes: np.ndarray) -> Snapshot:
        return Snapshot(
            lanes, self.coefficients[lanes], self.intercept[lanes], self.gradient[lanes]
        )

    def restore(self, *snapshots: Snapshot) -> None:
        for lanes, coefficients, intercept, gradient in snapshots:
            self.coefficients[lanes], self.intercept[lanes] = coefficients, intercept
            self.gradient[lanes] = gradient
        self.evaluate(np.hstack([each.lanes for each in snapshots]), self.columns[:0])

    def extrapolate(self, earlier: Snapshot, share: float) -> None:
        """Go on by this share of the way come since `earlier`, without reading the matrix.

        The gradient is then a forecast, and the loss is infinite until the next `evaluate`.
        """
        lanes = earlier.lanes
        self.coefficients[lanes] += share * (self.coefficients[lanes] - earlier.coefficients)
        self.intercept[lanes] += share * (self.intercept[lanes] - earlier.intercept)
        self.gradient[lanes] += share * (self.gradient[lanes] - earlier.gradient)
        self.loss[lanes] = np.inf

    def curvature_by_row(self, lanes: np.ndarray) -> np.ndarray:
        """Summed over these lanes."""
        is_chosen = np.isin(np.arange(len(self.curvature) * WIDTH), lanes).reshape(-1, WIDTH)
        groups = zip(self.curvature, is_chosen.astype(float), strict=True)
        return reduce(np.add, (np.einsum("rl,l->r", it, own) for it, own in groups if own.any()))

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
