"""Two sets of people that differ by only a few. What is said of both describes those few."""

from collections.abc import Iterable

import numpy as np

from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.groups import Group
from ipev_agent.rows.people import count_people, first_rows

Counts = tuple[int, int]  # People, and those with the outcome.


def people_apart(group: Group, other: Group, gate: Gate) -> tuple[int, int]:
    """How many people tell two groups apart: without the outcome, and with it.

    They do so by being in only one or, if all are in both, by their rows. Past 2k, it is a minimum.
    """

    def within(mine: np.ndarray, theirs: np.ndarray) -> int:
        gap = abs(count_people(group.person[mine]) - count_people(other.person[theirs]))
        if gap >= 2 * gate.k:
            return gap
        (people, rows), (others, other_rows) = _tally(group, mine), _tally(other, theirs)
        _, here, there = np.intersect1d(people, others, True, return_indices=True)
        changed = np.count_nonzero((rows[here] != other_rows[there]).any(axis=1))
        return len(people) + len(others) - 2 * len(here) or int(changed)

    return within(~group.outcome, ~other.outcome), within(group.outcome, other.outcome)


def _tally(group: Group, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each person, with their rows counted and their ages summed."""
    person = group.person[rows]
    starts = first_rows(person)
    columns = np.column_stack((np.ones(len(person)), np.nan_to_num(group.age[rows])))
    return person[starts], np.add.reduceat(columns, starts)


def is_near_miss(distances: Iterable[int], gate: Gate) -> bool:
    """Whether something is nearly, but not quite, what has already been released.

    The limit is 2k, as for two bands side by side, so a refusal does not prove that 1 to k differ.
    """
    return 0 < min(distances, default=0) < 2 * gate.k


def twin_counts(
    group: Group, siblings: list[Group], others: list[Group], gate: Gate
) -> Counts | None:
    """If the group is too like one that is released, the counts to give in place of its own.

    Against a sibling, on the same kind of rows, those who differ must pass the gate. The counts of
    both are shown, so an identical sibling is withheld too: else withholding would prove 1 to k.
    """
    for sibling in siblings:
        apart = people_apart(group, sibling, gate)
        if sum(apart) < min(2 * gate.k, count_people(group.person)):
            return sibling.counts
        if min(apart) <= gate.k and gate.passes(sibling.person, sibling.outcome):
            cases = (each.person[each.outcome] for each in (group, sibling))
            return group.counts[0], gate.counted(*cases)
    distances = [sum(people_apart(group, other, gate)) for other in others]
    return others[np.argmin(distances)].counts if is_near_miss(distances, gate) else None
