"""The three rules that every release is built from: band, gate and reweight."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ipev_agent.rows.people import count_people
from ipev_protocol.errors import Code, StepError
from ipev_protocol.study.questions import hidden_up_to

SMALLEST_BAND = 10


@dataclass(frozen=True)
class Gate:
    """`k` is the narrowest band's width. Groups are judged by their people, never their rows."""

    k: int = SMALLEST_BAND
    divides_people: bool = False

    def __post_init__(self) -> None:
        if self.k < SMALLEST_BAND or self.k % SMALLEST_BAND:
            raise ValueError(f"The band width must be a multiple of {SMALLEST_BAND}.")

    def band(self, count: int) -> int | None:
        """Hide 0 to k, and report the middle of the band for the rest: k + 1 to 2k is 1.5k."""
        return None if count <= self.k else self.upper_edge(count) - self._width(count) // 2

    def _width(self, count: int) -> int:
        """Where people are divided, bands past the floor are as wide as it is.

        A whole less its parts' bands may cap a hidden part at a little under that width, and a
        nested problem may prove it not empty. Together they must not read 1 to k.
        """
        return self.floor if count > self.floor else self.k

    @property
    def floor(self) -> int:
        return hidden_up_to(self.k, self.divides_people)

    @property
    def doubled(self) -> Self:
        """For counts that two ways could narrow to one band, which must then not read 1 to k."""
        return replace(self, k=2 * self.k, divides_people=False)

    def shown(self, count: int) -> int | None:
        """The band of a count that describes people, and is no random part of others."""
        return None if count <= self.floor else self.band(count)

    def band_or_half(self, count: int) -> int:
        """A band to compute with: a hidden count stands as k / 2."""
        return self.band(count) or self.k // 2

    def is_nearly_all(self, part: NDArray[np.int64], whole: NDArray[np.int64]) -> bool:
        """Whether k people or fewer set the two apart. Of two halves, the first person's is."""
        inside, everyone = count_people(part), count_people(whole)
        is_most = 2 * inside > everyone or (
            2 * inside == everyone and (part[:1] == whole[:1]).all()
        )
        return abs(everyone - inside) <= self.k and bool(is_most)

    def counted(self, part: NDArray[np.int64], whole: NDArray[np.int64]) -> int:
        """The people to report for a part: all of them, if only a few are not in it.

        A hidden rest beside a lower band than the whole's would prove that the rest is not zero.
        """
        return count_people(whole if self.is_nearly_all(part, whole) else part)

    def note(self, person: NDArray[np.int64]) -> None:
        """A released value rests on these people, who may come in any order."""

    def note_classes(self, person: NDArray[np.int64], outcome: NDArray[np.bool_]) -> None:
        self.note(person[outcome])
        self.note(person[~outcome])

    def lower_edge(self, count: int) -> int:
        """The smallest count in the same band. A rule that reads it tells no more than the band."""
        return 0 if count <= self.k else self.upper_edge(count) - self._width(count) + 1

    def upper_edge(self, count: int) -> int:
        width = self._width(count)
        return max(-(-int(count) // width), 1) * width

    def passes(self, person: NDArray[np.int64], outcome: NDArray[np.bool_]) -> bool:
        return min(count_people(person[outcome]), count_people(person[~outcome])) > self.k

    def require(self, person: NDArray[np.int64], outcome: NDArray[np.bool_], rows: str) -> None:
        if not self.passes(person, outcome):
            raise StepError(
                Code.TOO_FEW_PATIENTS,
                f"The {rows} need more than {self.k} people with the outcome and more than "
                f"{self.k} without. Only a wider cohort or a commoner outcome can change that.",
            )

    def class_sizes(self, outcome: NDArray[np.bool_], weight: float = 1) -> tuple[float, float]:
        """What (non-events, events) weigh in all: their bands, the first times `weight`.

        Both are then scaled, so that a fit is no surer of itself than the rows allow.
        """
        events = int(np.count_nonzero(outcome))
        others, events = self.band_or_half(len(outcome) - events), self.band_or_half(events)
        scale = (1 / events + 1 / (weight * others)) / (1 / events + 1 / others)
        return scale * weight * others, scale * events


@dataclass(frozen=True)
class Witness(Gate):
    """A gate that keeps, for the steward, the true size of each cell that it lets through."""

    sizes: list[int] = field(default_factory=list)

    def band(self, count: int) -> int | None:
        if count > self.k:
            self.sizes.append(int(count))
        return super().band(count)

    def note(self, person: NDArray[np.int64]) -> None:
        smallest = min(self.sizes, default=len(person))
        # The first rows nearly always show that it is not the smallest.
        if len(np.unique(person[: 2 * smallest])) <= smallest:
            self.sizes.append(len(np.unique(person)))
