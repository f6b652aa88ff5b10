"""The rows on which a model is evaluated."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from protocol.evaluations import Rows


@dataclass(frozen=True, eq=False)
class Group:
    """Parallel arrays in order of person. `fold` is given only for cross-validated rows."""

    name: str
    rows: Rows
    person: NDArray[np.int64]
    outcome: NDArray[np.bool_]
    age: np.ndarray
    gender_concept_id: np.ndarray
    fold: np.ndarray | None = None


def first_rows(person: NDArray[np.int64]) -> NDArray[np.intp]:
    """Where each person's rows begin."""
    is_first = np.ones(len(person), dtype=bool)
    is_first[1:] = person[1:] != person[:-1]
    return np.flatnonzero(is_first)
