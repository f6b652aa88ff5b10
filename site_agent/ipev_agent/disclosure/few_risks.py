"""The metrics of a small model are a table in disguise, so it is gated as one."""

from collections.abc import Callable
from dataclasses import replace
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
# Past this a table is much harder to solve, and its bands would add more noise.
MOST_BANDED_RISKS = 4


class Predictions(NamedTuple):
    """For some rows: the entry whose risk stands for each, that risk, and its set of flags."""

    entry: np.ndarray
    log_odds: np.ndarray
    combination: np.ndarray

    def of(self, rows: np.ndarray) -> "Predictions":
        return Predictions(*(each[rows] for each in self))


CellOf = Callable[[Predictions], np.ndarray]
_RISK: CellOf = attrgetter("log_odds")
_COMBINATION: CellOf = attrgetter("combination")


def combinations(covariates: Covariates, flags: np.ndarray) -> np.ndarray:
    """Number each row by which of these flags it has. All are 0 if the flags make no table."""
    if not 0 < len(flags) <= MOST_CELLS:
        return np.zeros(covariates.values.shape[0], np.uint8)
    columns = np.flatnonzero(np.isin(covariates.ids, flags))
    bits = np.searchsorted(flags, covariates.ids[columns])
    return ((covariates.values[:, columns] != 0) @ 2**bits).astype(np.uint8)


def without_rare_cells(population: Group, model: Predictions, gate: Gate) -> Predictions:
    """If k people or fewer lie outside a table's large cells, give them the nearest risk inside.

    They must look like nobody, and withholding in both cases would cost women's cohorts a baseline.
    """
    flags = _each_flag(population, model, gate)
    tables = [(_RISK, MOST_CELLS), *[(_COMBINATION, MOST_BLURRED_CELLS)] * bool(flags)]
    for cell_of, most in (*tables, *((flag, 2) for flag in flags)):
        cell = cell_of(model)
        if not _is_table(population, cell, most, gate):
            continue
        large = [
            it for it in _largest(cell) if count_people(population.person[cell == it]) > gate.k
        ]
        is_large, rows = np.isin(cell, large), np.arange(len(cell))
        if large and 0 < count_people(population.person[~is_large]) <= gate.k:
            risks, first = np.unique(model.log_odds[is_large], return_index=True)
            nearest = np.searchsorted((risks[1:] + risks[:-1]) / 2, model.log_odds[~is_large])
            rows[~is_large] = rows[is_large][first[nearest]]
            model = model.of(rows)
    return model


class Screen(NamedTuple):
    """A model in one group. `rest` completes a subgroup's target."""

    group: Group
    model: Predictions
    rest: tuple[Group, Predictions] | None
    gate: Gate

    def has_few_risks(self) -> bool:
        return _is_table(self.group, self.model.log_odds, MOST_CELLS, self.gate)

    def risks_pass(self) -> bool:
        """Each of a few different risks must pass the gate, or else each of a few flags alone."""
        if self.has_few_risks():
            return len(np.unique(self.model.log_odds)) > 1 and self._cells_pass(_RISK)
        return all(map(self._cells_pass, _each_flag(self.group, self.model, self.gate)))

    def combinations_pass(self, has_few_risks: bool) -> bool:
        cell, most = self.model.combination, MOST_CELLS if has_few_risks else MOST_BLURRED_CELLS
        is_table = cell.any() and _is_table(self.group, cell, most, self.gate)
        return not is_table or self._cells_pass(_COMBINATION)

    def _cells_pass(self, cell_of: CellOf) -> bool:
        cell, gate = cell_of(self.model), self.gate
        cells = np.unique(cell).tolist()
        parts = [self.group.part(cell == each) for each in cells]
        if not all(gate.passes(part.person, part.outcome) for part in parts):
            return False
        if self.rest and not _leaves_no_small_cell(
            self.rest[0], cell_of(self.rest[1]), cells, gate
        ):
            return False
        for part in parts:
            gate.note_classes(part.person, part.outcome)
        return True


def banded_table(group: Group, log_odds: np.ndarray, gate: Gate) -> tuple[Group, np.ndarray]:
    """For the fewest risks, made-up rows to compute the metrics on: as many as the bands say.

    The true rows would give each cell exactly. Those of two outcomes or versions may differ by few.
    """
    risks, level = np.unique(log_odds, return_inverse=True)
    if len(risks) > MOST_BANDED_RISKS:
        return group, log_odds
    outcome = group.with_left_out("outcome")
    level = np.append(level, np.full(len(outcome) - len(level), np.bincount(level).argmax()))
    sizes = [gate.band_or_half(size) for size in np.bincount(2 * level + outcome)]
    cell = np.repeat(np.arange(len(sizes)), sizes)
    person, unknown = np.arange(len(cell)), np.zeros(len(cell))
    made_up = Group(group.name, group.rows, person, cell % 2 == 1, unknown, unknown)
    return replace(made_up, counted_as=group.counted), risks[cell // 2]


def _each_flag(group: Group, model: Predictions, gate: Gate) -> list[CellOf]:
    """There are none unless the flags make a table."""
    if not (model.combination.any() and _is_table(group, model.combination, MOST_CELLS, gate)):
        return []
    return [partial(_flag, bit) for bit in range(int(model.combination.max()).bit_length())]


def _flag(bit: int, model: Predictions) -> np.ndarray:
    return model.combination >> bit & 1


def _is_table(group: Group, cell: np.ndarray, most: int, gate: Gate) -> bool:
    """Whether so many cells hold all but k people."""
    # For most models, the first people settle it.
    if len(np.unique(cell[first_rows(group.person[: 50 * gate.k])])) > most + gate.k:
        return False
    return count_people(group.person[~np.isin(cell, _largest(cell)[:most])]) <= gate.k


def _largest(cell: np.ndarray) -> list[float]:
    values, rows = np.unique(cell, return_counts=True)
    return values[np.argsort(-rows, kind="stable")[:MOST_CELLS]].tolist()


def _leaves_no_small_cell(rest: Group, cell: np.ndarray, cells: list[float], gate: Gate) -> bool:
    """The target's table less a subgroup's is a table too. A cell may be empty by definition."""
    parts = (rest.part(cell == each) for each in cells)
    return all(
        gate.passes(part.person, part.outcome)
        or not (part.outcome.any() or count_people(part.person) > gate.k)
        for part in parts
    )
