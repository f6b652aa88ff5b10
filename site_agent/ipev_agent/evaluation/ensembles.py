"""Trees as arrays over a site's own columns, and the kernel that scores them on sparse rows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logit

from ipev_agent.compiled import compiled
from ipev_protocol.study.models import LEAF

SMALLEST_RISK = 1e-9


class Nodes(NamedTuple):
    """One tree, root first. A row goes left if its value is at most the threshold."""

    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Score = base + Σ weight × leaf value. The column past a matrix's last reads as zero."""

    trees: list[Nodes]
    weights: np.ndarray
    base: float
    scale: Literal["log_odds", "probability"]

    def log_odds(self, values: csr_array, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(values.shape[0]) if rows is None else rows
        score = np.full(len(rows), float(self.base))
        if self.trees:
            _add_leaves(
                values.indptr, values.indices, values.data, rows, score, *self._flat(values)
            )
        if self.scale == "probability":
            return logit(score.clip(SMALLEST_RISK, 1 - SMALLEST_RISK))
        return score

    def _flat(self, values: csr_array) -> tuple[np.ndarray, ...]:
        column, threshold, left, right, value = map(np.concatenate, zip(*self.trees, strict=True))
        sizes = np.array([len(tree.left) for tree in self.trees])
        roots = sizes.cumsum() - sizes
        is_split = left != LEAF
        # Only the columns in use get a slot of their own, which keeps a row in the cache.
        used = np.unique(column[is_split])
        slot_of = np.zeros(values.shape[1] + 1, np.uint32)
        slot_of[used] = np.arange(1, len(used) + 1)
        children = np.column_stack([left, right]) + np.repeat(roots, sizes)[:, None]
        return (
            slot_of,
            roots.astype(np.uint32),
            np.where(is_split, slot_of[column], 0),
            np.where(is_split, threshold, value * np.repeat(self.weights, sizes)).astype(float),
            children.astype(np.uint32),
        )


@compiled()
def _add_leaves(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    score: np.ndarray,
    slot_of: np.ndarray,
    roots: np.ndarray,
    slot: np.ndarray,
    number: np.ndarray,
    children: np.ndarray,
) -> None:
    """A leaf has slot 0. `number` is a split's threshold, or a leaf's weighted value."""
    dense = np.zeros(len(slot_of) + 1)
    for position in range(len(rows)):
        start, end = np.uint64(indptr[rows[position]]), np.uint64(indptr[rows[position] + 1])
        for entry in range(start, end):
            dense[slot_of[np.uint32(indices[entry])]] = data[entry]
        total = 0.0
        for node in roots:
            while slot[node]:
                node = children[node, 0] if dense[slot[node]] <= number[node] else children[node, 1]
            total += number[node]
        score[position] += total
        for entry in range(start, end):
            dense[slot_of[np.uint32(indices[entry])]] = 0
