"""The rows on which a model is evaluated."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ipev_protocol.releases.evaluations import Rows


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
    first_repeat: "Group | None" = None

    @property
    def counted(self) -> "Group":
        """Whose bands stand for these rows: many roundings of one count average to the truth."""
        return self.first_repeat or self
