"""People among rows. A site keeps its rows in order of person, so each change is a new one."""

import numpy as np
from numpy.typing import NDArray


def is_first_row(person: NDArray[np.int64]) -> NDArray[np.bool_]:
    is_first = np.ones(len(person), dtype=bool)
    is_first[1:] = person[1:] != person[:-1]
    return is_first


def first_rows(person: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.flatnonzero(is_first_row(person))


def count_people(person: NDArray[np.int64]) -> int:
    return int(np.count_nonzero(is_first_row(person)))
