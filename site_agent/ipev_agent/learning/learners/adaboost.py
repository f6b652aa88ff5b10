"""AdaBoost on stumps that pass the gate. The score is the weighted sum of votes of −1 and 1.

It is scikit-learn's SAMME, with stumps chosen by the Gini index.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from ipev_agent.evaluation.ensembles import Ensemble, Nodes
from ipev_agent.learning.task import Fitted, Task
from ipev_agent.learning.tree_search import Sample, Settings, fit_trees
from ipev_protocol.study.models import LEAF


def fit(task: Task) -> Fitted:
    return fit_trees(task, grow)


def grow(sample: Sample, points: list[Settings]) -> Iterator[Ensemble]:
    stumps = _Stumps(sample)
    for settings in points:
        trees: list[Nodes] = []
        # Unweighted, the first stump's weight is often the exact odds of the outcome.
        weight, says = sample.weight / sample.weight.sum(), []
        while len(trees) < settings["trees"] and (found := stumps.best(weight)):
            tree, is_wrong = found
            # Not a dot product, which would leave BLAS's threads spinning between rounds.
            if (error := weight[is_wrong].sum()) >= 0.5:
                break
            trees.append(tree)
            says.append(settings["rate"] * math.log((1 - error) / error))
            weight = np.where(is_wrong, weight * math.exp(says[-1]), weight)
            weight /= weight.sum()
        yield Ensemble(trees, np.array(says), 0, "log_odds")


class _Stumps:
    """Each column has a bin for each of its ranks, and a cut follows each bin."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._ranks = sample, sample.by_column
        ranks, starts = self._ranks.data.astype(np.int32), self._ranks.indptr[:-1]
        lowest = np.minimum.reduceat(ranks, starts).clip(max=0)
        sizes = np.maximum.reduceat(ranks, starts).clip(min=0) - lowest + 1
        self._first = sizes.cumsum() - sizes
        self._column = np.repeat(np.arange(len(sizes)), sizes)
        self._zero = self._first - lowest
        by_row = sample.ranks
        cells = self._zero.astype(np.int32)[by_row.indices] + by_row.data.astype(np.int32)
        cells = 2 * cells + np.repeat(sample.outcome, np.diff(by_row.indptr))
        shape = len(sample.outcome), 2 * sizes.sum()
        self._cells = csr_array((np.ones(len(cells)), cells, by_row.indptr), shape).T

        left, right = self._sides(np.ones(len(sample.outcome)))
        self._below = left.sum(axis=1)
        is_held = np.diff(self._below, prepend=0) != 0
        is_held[self._first] = self._below[self._first] > 0
        # Rows are at least as many as people, who are counted only for a cut that wins.
        self._cuts = np.flatnonzero(is_held & (np.minimum(left, right).min(axis=1) > sample.gate.k))

    def best(self, weight: np.ndarray) -> tuple[Nodes, np.ndarray] | None:
        """The stump, and the rows that it gets wrong. The ladder may lack any cut that passes."""
        person, outcome, gate = self._sample.person, self._sample.outcome, self._sample.gate
        every = np.array(self._sides(weight))
        while len(self._cuts):
            sides = every[:, self._cuts]
            best = (
                (np.square(sides).sum(axis=2) / sides.sum(axis=2).clip(1e-300)).sum(axis=0).argmax()
            )
            column, threshold = self._split(self._cuts[best])
            is_right = self._ranks[:, [column]].toarray()[:, 0] > threshold
            if all(gate.passes(person[it], outcome[it]) for it in (is_right, ~is_right)):
                votes = sides[:, best].argmax(axis=1)
                return _stump(column, threshold, 2.0 * votes - 1), votes[1 * is_right] != outcome
            self._cuts = np.delete(self._cuts, best)
        return None

    def _sides(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(bins, classes): the weight at or below each bin, and above it."""
        total = np.bincount(self._sample.outcome, weight)
        bins = (self._cells @ weight).reshape(-1, 2)
        bins[self._zero] += total - np.add.reduceat(bins, self._first)
        left = bins.cumsum(axis=0) - self._column[:, None] * total
        return left, total - left

    def _split(self, cut: int) -> tuple[int, float]:
        """The threshold lies halfway to the next rank that anyone has."""
        following = cut + np.argmax(self._below[cut:] > self._below[cut])
        column = self._column[cut]
        return column, (cut + following) // 2 - self._zero[column] + 0.5


def _stump(column: int, threshold: float, votes: np.ndarray) -> Nodes:
    if votes[0] == votes[1]:  # The split changes no score, so it need not be shown.
        return Nodes(*map(np.array, ([0], [0.0], [LEAF], [LEAF], votes[:1])))
    parts = [column, 0, 0], [threshold, 0, 0], [1, LEAF, LEAF], [2, LEAF, LEAF], [0, *votes]
    return Nodes(*map(np.array, parts))
