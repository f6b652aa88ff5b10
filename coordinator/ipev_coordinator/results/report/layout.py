"""A table of the report, and the texts that many tables share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ipev_coordinator.results.tables.labels import as_released, interval
from ipev_coordinator.results.tables.statuses import MEASURED, STATUSES

PAGE_WIDTH = 112  # In letters, on A4.
WIDEST_LABEL = 18  # A longer one wraps.


@dataclass
class Table:
    """A row of one cell is a heading. The first `labels` columns hold words, the rest numbers.

    `links` gives each row's first cell an address.
    """

    title: str
    header: Sequence[str]
    rows: list[list[str]]
    note: str = ""
    labels: int = 1
    links: Sequence[str] = ()
    most_rows: int = 150

    def __post_init__(self) -> None:
        if len(self.rows) > self.most_rows:
            more = f"The first {self.most_rows} of {len(self.rows):,} rows. CSV files have all."
            self.rows, self.note = self.rows[: self.most_rows], f"{self.note} {more}".strip()

    @cached_property
    def is_wide(self) -> bool:
        """Such a table breaks its values before their brackets."""
        return sum(self._widths(lambda text: [text])) > PAGE_WIDTH

    def _widths(self, lines_of: Callable[[str], list[str]]) -> list[int]:
        full, widths = [row for row in self.rows if len(row) > 1], []
        for column, name in enumerate(self.header):
            cells = max((len(it) for row in full for it in lines_of(row[column])), default=0)
            cells = min(cells, WIDEST_LABEL) if column < self.labels else cells
            widths.append(2 + max(cells, *(min(len(it), WIDEST_LABEL) for it in name.split())))
        return widths

    def parts(self) -> list[list[int]]:
        """Its columns, in as many runs as a page needs. Each run repeats the labels."""
        widths = self._widths(lambda text: text.split(" ("))
        labels = list(range(self.labels))
        room = max(PAGE_WIDTH - sum(widths[: self.labels]), 1)
        values = np.arange(self.labels, len(widths))
        # Runs of even length, so that no column is left over alone.
        for count in range(max(1, sum(widths[self.labels :]) // room), len(values) + 2):
            runs = np.array_split(values, count)
            if all(len(run) < 2 or sum(widths[it] for it in run) <= room for run in runs):
                break
        return [[*labels, *run.tolist()] for run in runs]


def banded(count: Any, k: Any) -> str:
    return f"≤{k}" if pd.isna(count) else f"{count:,}"


def people_and_events(cell: Any, floor: int | None) -> list[str]:
    """An empty count is a hidden one only where something was released."""
    if pd.isna(cell.unrecorded_weight) or cell.reason in ("revealing", "not_recorded"):
        return ["–", "–"]
    return [banded(cell.patients, floor), banded(cell.events, floor)]


def site_of(row: Any) -> str:
    return row.validated_at + " (internal)" * row.internal


def auroc_with_limits(cell: Any) -> str:
    text = interval(cell.auroc, cell.auroc_lower, cell.auroc_upper, cell.decimals)
    return text.replace("(", "(folds: ") if cell.interval == "fold_spread" else text


def measured_auroc(cell: Any) -> str:
    if cell is None or pd.isna(cell.auroc):
        return STATUSES["not_planned" if cell is None else cell.reason].short
    return auroc_with_limits(cell) + lacking(cell.status)


def estimate(row: Any, column: str, decimals: int = 2) -> str:
    """A column that has limits beside it."""
    value, lower, upper = (getattr(row, column + end) for end in ("", "_lower", "_upper"))
    return interval(value, lower, upper, as_released(value, decimals))


def lacking(status: str) -> str:
    """Names a model that lacks age, sex or any predictor."""
    is_partial = status != "ok" and status in (*MEASURED, "intercept_only")
    return f" ({STATUSES[status].short})" * is_partial
