"""Which features may be used at all: those with a cut point that passes the gate on both sides."""

import numpy as np
from scipy.sparse import csr_array

from ipev_agent.compiled import compiled
from ipev_agent.disclosure.gate import Gate
from ipev_agent.rows.counts import Counts
from ipev_agent.rows.people import count_people, is_first_row
from ipev_agent.rows.splits import Split


def eligible_columns(
    values: csr_array,
    person: np.ndarray,
    outcome: np.ndarray,
    split: Split,
    counts: Counts,
    gate: Gate,
) -> np.ndarray:
    """(fits, columns), each fit judged on its own rows: the gate reads the outcome."""
    carriers = counts.carriers.min(axis=1)
    smallest_cell = np.minimum(carriers, (counts.rows[:, :, None] - counts.carriers).min(axis=1))
    # Counts of rows settle most columns. For the rest, people are counted one by one.
    eligible = counts.binary & (smallest_cell > gate.k * _most_rows_of_one(person))
    possible = np.where(counts.binary, smallest_cell, carriers) > gate.k
    doubtful = np.flatnonzero((possible & ~eligible).any(axis=0))
    if len(doubtful):
        eligible[:, doubtful] = _has_cut(values[:, doubtful], person, outcome, split, gate)
    return eligible


def person_classes(person: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Number each row by its person and outcome: the rows with one number count as one person."""
    return 2 * (np.cumsum(is_first_row(person)) - 1) + outcome


def _most_rows_of_one(person: np.ndarray) -> int:
    if count_people(person) == len(person):
        return 1
    return int(np.unique(person, return_counts=True)[1].max())


def _has_cut(
    values: csr_array, person: np.ndarray, outcome: np.ndarray, split: Split, gate: Gate
) -> np.ndarray:
    """A cut passes if in both classes it lies between the (k+1)th lowest and highest person."""
    unit, by_column = person_classes(person, outcome), values.tocsc()
    sizes, learns = np.bincount(unit), split.fitted_groups
    cell = np.full(len(sizes), -1)
    cell[unit] = 2 * (split.fold.astype(np.int64) + 1) + outcome
    people = np.bincount(cell[cell >= 0], minlength=2 * learns.shape[1])
    passes = np.zeros((len(learns), values.shape[1]), bool)
    matrix = (by_column.indptr, unit[by_column.indices], by_column.data.astype(float))
    _find_cuts(*matrix, sizes, cell, people, learns, gate.k, passes)
    return passes


@compiled()
def _find_cuts(
    indptr: np.ndarray,
    unit_of: np.ndarray,
    data: np.ndarray,
    sizes: np.ndarray,
    cell: np.ndarray,
    people: np.ndarray,
    learns: np.ndarray,
    k: int,
    passes: np.ndarray,
) -> None:
    """A unit is one person's rows with one outcome; a cell is one group's units of one class."""

    def keep_lowest(lowest: np.ndarray, value: float) -> None:
        if value < lowest[k]:
            place = k
            while place and lowest[place - 1] > value:
                lowest[place] = lowest[place - 1]
                place -= 1
            lowest[place] = value

    # Side 0 holds the lowest values; side 1 the highest, negated.
    extreme, seen = np.empty((len(sizes), 2)), np.zeros(len(sizes), np.int64)
    of_cell, of_fit = np.empty((len(people), 2, k + 1)), np.empty((2, 2, k + 1))
    for column in range(len(indptr) - 1):
        for entry in range(indptr[column], indptr[column + 1]):
            unit = unit_of[entry]
            for side in range(2):
                value = -data[entry] if side else data[entry]
                extreme[unit, side] = min(extreme[unit, side], value) if seen[unit] else value
            seen[unit] += 1
        of_cell.fill(np.inf)
        absent = people.copy()
        for unit in unit_of[indptr[column] : indptr[column + 1]]:
            if seen[unit] and cell[unit] >= 0:
                absent[cell[unit]] -= 1
                for side in range(2):
                    value = extreme[unit, side]
                    has_zero = seen[unit] < sizes[unit]
                    keep_lowest(of_cell[cell[unit], side], min(value, 0) if has_zero else value)
            seen[unit] = 0
        for fit in range(len(learns)):
            of_fit.fill(np.inf)
            for own in range(len(people)):
                if learns[fit, own // 2]:
                    for side in range(2):
                        for place in range(k + 1):
                            keep_lowest(of_fit[own % 2, side], of_cell[own, side, place])
                            if place < absent[own]:
                                keep_lowest(of_fit[own % 2, side], 0.0)
            low, high = (
                max(of_fit[0, 0, k], of_fit[1, 0, k]),
                -max(of_fit[0, 1, k], of_fit[1, 1, k]),
            )
            passes[fit, column] = low < high
