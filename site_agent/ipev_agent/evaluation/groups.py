"""The rows on which a model is evaluated."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ipev_agent.rows.people import count_people
from ipev_protocol.releases.evaluations import Rows


@dataclass(frozen=True, eq=False)
class Group:
    """Parallel arrays in order of person. `fold` is given only for cross-validated rows.

    `left_out` holds a few people who are in no metric, and are counted as if without the outcome.
    """

    name: str
    rows: Rows
    person: NDArray[np.int64]
    outcome: NDArray[np.bool_]
    age: np.ndarray
    gender_concept_id: np.ndarray
    fold: np.ndarray | None = None
    first_repeat: "Group | None" = None
    left_out: "Group | None" = None

    @property
    def counts(self) -> tuple[int, int]:
        """The people to count, and those of them with the outcome."""
        more = count_people(self.left_out.person) if self.left_out else 0
        return count_people(self.person) + more, count_people(self.person[self.outcome])

    def part(self, rows: np.ndarray) -> "Group":
        columns = (self.person, self.outcome, self.age, self.gender_concept_id)
        person, outcome, age, gender = (column[rows] for column in columns)
        return Group(self.name, self.rows, person, outcome, age, gender)

    @property
    def counted(self) -> "Group":
        """Whose bands stand for these rows: many roundings of one count average to the truth."""
        return self.first_repeat or self
