"""The metrics of a small model are a table in disguise, so it is gated as one.

Each screen gives None if a model gets no metrics here. `rest` completes a subgroup's target.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.groups import Group
from ipev_agent.rows.covariates import Covariates
from ipev_agent.rows.people import count_people, first_rows

MOST_CELLS = 8  # As many as three flags make. Further flags may only repeat those three.
# A numeric feature blurs the table. Past two flags, only each flag's own count still shows.
MOST_BLURRED_CELLS = 4


class Predictions(NamedTuple):
    """For some rows: the entry whose risk stands for each, that risk, and its set of flags."""

    entry: np.ndarray
    log_odds: np.ndarray
    combination: np.ndarray
    has_few_risks: bool = False

    def of(self, rows: np.ndarray) -> "Predictions":
        return Predictions(
            self.entry[rows], self.log_odds[rows], self.combination[rows], self.has_few_risks
        )


Rest = tuple[Group, Predictions] | None


def combinations(covariates: Covariates, flags: np.ndarray) -> np.ndarray:
    """Number each row by which of these flags it has. All are 0 if the flags make no table."""
    if not 0 < len(flags) <= MOST_CELLS:
        return np.zeros(covariates.values.shape[0], np.uint8)
    columns = np.flatnonzero(np.isin(covariates.ids, flags))
    bits = np.searchsorted(flags, covariates.ids[columns])
    return ((covariates.values[:, columns] != 0) @ 2**bits).astype(np.uint8)


def screen_risks(group: Group, model: Predictions, rest: Rest, gate: Gate) -> Predictions | None:
    """Each of a few different risks must pass the gate, or else each of a few flags by itself."""
    if _is_table(group, model.log_odds, MOST_CELLS, gate):
        if len(_common_cells(group, model.log_odds, gate)) < 2:
            return None
        return _gated(group, model._replace(has_few_risks=True), rest, attrgetter("log_odds"), gate)
    screened: Predictions | None = model
    if model.combination.any() and _is_table(group, model.combination, MOST_CELLS, gate):
        for bit in range(int(model.combination.max()).bit_length()):
            screened = screened and _gated(group, screened, rest, partial(_flag, bit), gate)
    return screened


def screen_flags(group: Group, model: Predictions, rest: Rest, gate: Gate) -> Predictions | None:
    """Each combination of a few flags must pass the gate."""
    most = MOST_CELLS if model.has_few_risks else MOST_BLURRED_CELLS
    if model.combination.any() and _is_table(group, model.combination, most, gate):
        return _gated(group, model, rest, attrgetter("combination"), gate)
    return model


def _flag(bit: int, model: Predictions) -> np.ndarray:
    return model.combination >> bit & 1


def _gated(
    group: Group,
    model: Predictions,
    rest: Rest,
    cell_of: Callable[[Predictions], np.ndarray],
    gate: Gate,
) -> Predictions | None:
    """An empty cell and one of a few people must look the same.

    Withholding for both would cost a cohort of women its baseline, so the few get a typical risk.
    """
    cell = cell_of(model)
    common = _common_cells(group, cell, gate)
    is_rare = ~np.isin(cell, common)
    parts = [group.part(cell == each) for each in common]
    if not common or count_people(group.person[is_rare]) > gate.k:
        return None
    if not all(gate.passes(part.person, part.outcome) for part in parts):
        return None
    if rest and not _leaves_no_small_cell(rest[0], cell_of(rest[1]), common, gate):
        return None
    for part in parts:
        gate.note(part.person[part.outcome])
        gate.note(part.person[~part.outcome])
    largest = np.flatnonzero(cell == common[0])
    typical = largest[np.argsort(model.log_odds[largest], kind="stable")[len(largest) // 2]]
    return model.of(np.where(is_rare, typical, np.arange(len(cell))))


def _is_table(group: Group, cell: np.ndarray, most: int, gate: Gate) -> bool:
    """Whether so many cells hold all but k people."""
    # For most models, the first people settle it.
    if len(np.unique(cell[first_rows(group.person[: 50 * gate.k])])) > most + gate.k:
        return False
    return count_people(group.person[~np.isin(cell, _largest(cell)[:most])]) <= gate.k


def _largest(cell: np.ndarray) -> list[float]:
    values, rows = np.unique(cell, return_counts=True)
    return values[np.argsort(-rows, kind="stable")[:MOST_CELLS]].tolist()


def _common_cells(group: Group, cell: np.ndarray, gate: Gate) -> list[float]:
    return [each for each in _largest(cell) if count_people(group.person[cell == each]) > gate.k]


def _leaves_no_small_cell(rest: Group, cell: np.ndarray, common: list[float], gate: Gate) -> bool:
    """The target's table less a subgroup's is a table too. A cell may be empty by definition."""
    parts = (rest.part(cell == each) for each in common)
    return all(
        gate.passes(part.person, part.outcome)
        or not (part.outcome.any() or count_people(part.person) > gate.k)
        for part in parts
    )
