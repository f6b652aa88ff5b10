"""Exact counts of every column for every fit of a split, from one pass that skips test rows."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ipev_agent.compiled import compiled
from ipev_agent.rows.splits import Split


@dataclass(frozen=True, eq=False)
class Counts:
    """The first axis is the fit (the last fit is the final one); classes are non-events, events."""

    rows: np.ndarray  # (fits, classes)
    carriers: np.ndarray  # (fits, classes, columns): stored entries, stored zeros included
    binary: np.ndarray  # (fits, columns): every stored value is 1
    largest: np.ndarray  # (fits, columns): the greatest absolute value
    spread: np.ndarray  # (fits, columns): the standard deviation, absent values being zeros


def count_columns(values: csr_array, outcome: np.ndarray, split: Split) -> Counts:
    learns, group = split.fitted_groups, split.fold.astype(np.int64) + 1
    groups, columns = learns.shape[1], values.shape[1]
    carriers = np.zeros((groups, 2, columns), np.int32)
    powers, largest = np.zeros((groups, columns, 3)), np.zeros((groups, columns))
    cell = 2 * group + outcome
    _tally(values.indptr, values.indices, values.data, cell, carriers, powers, largest)
    ones = carriers.sum(axis=1) - powers[:, :, 0]
    largest = np.maximum(largest, ones > 0)
    rows = learns @ np.bincount(cell[cell >= 0], minlength=2 * groups).reshape(groups, 2)
    sums = (powers[:, :, power] + ones for power in (1, 2))
    mean, mean_square = (learns @ each / rows.sum(axis=1, keepdims=True) for each in sums)
    return Counts(
        rows=rows,
        carriers=np.array([carriers[own].sum(axis=0) for own in learns]),
        binary=learns @ powers[:, :, 0] == 0,
        largest=np.array([largest[own].max(axis=0) for own in learns]),
        spread=np.sqrt(np.maximum(mean_square - mean**2, 0)),
    )


@compiled()
def _tally(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    cell: np.ndarray,
    carriers: np.ndarray,
    powers: np.ndarray,
    largest: np.ndarray,
) -> None:
    """`powers` (count, sum, sum of squares) and `largest` cover only values other than 1."""
    for row in range(len(cell)):
        if cell[row] < 0:
            continue
        group = cell[row] // 2
        counts = carriers[group, cell[row] % 2]
        # Unsigned indices spare numba its check for negative ones.
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = np.uint64(indices[entry])
            counts[column] += 1
            if data[entry] != 1:
                value = np.float64(data[entry])
                powers[group, column, 0] += 1
                powers[group, column, 1] += value
                powers[group, column, 2] += value * value
                largest[group, column] = max(largest[group, column], abs(value))
