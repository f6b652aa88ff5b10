"""What an opened cell shows: its numbers, its curves, and its own model's formula and file."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ipev_coordinator.results.report.explorer.grids import RowKey
from ipev_coordinator.results.report.formulas import formula, recalibration_step
from ipev_coordinator.results.report.layout import auroc_with_limits, people_and_events
from ipev_coordinator.results.tables.cells import MODEL
from ipev_coordinator.results.tables.curves import (
    FEWEST_BINS_FOR_A_CURVE,
    age_sex_calibration,
    risk_curves,
)
from ipev_coordinator.results.tables.exports import Export, exports
from ipev_coordinator.results.tables.intervals import three_figures_of
from ipev_coordinator.results.tables.labels import (
    ROWS,
    as_released,
    each_as_text,
    interval,
    number,
    p_value,
    percent,
)
from ipev_coordinator.results.tables.metrics import METRICS
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, in_split
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.study.definition import OTHER_SITES

MOST_CELLS_WITH_CURVES = 5000
MOST_TERMS = 1_000_000


def details(
    results: Tables, view: View, rows: Iterable[RowKey], on_offer: set[str]
) -> dict[str, Any]:
    """`on_offer` has the model files that the page can give. The lists go by cell, or by row."""
    cells, files = list(results.cells.itertuples()), exports(results.network)
    named = {(it.key, it.recalibrated_at, *it.fitted_on): name for name, it in files.items()}
    names = [named.get(_file_key(cell)) for cell in cells]
    near = _nearest(results.cells, view)
    return {
        "notes": [
            list(_notes(cell, cell.Index in near, bool(name)))
            for cell, name in zip(cells, names, strict=True)
        ],
        "facts": _facts(results, cells),
        "aurocs": results.cells[["auroc", "auroc_lower", "auroc_upper"]].to_numpy().tolist(),
        "pooled": _pooled(results, rows),
        "curves": {cell.Index: _curves(cell) for cell in cells if cell.Index in near},
        "fewestBins": FEWEST_BINS_FOR_A_CURVE,
        "fileOf": names,
        "files": {
            name: {
                "formula": named[files[name].key, None],
                "then": recalibration_step(files[name]),
                "offered": name in on_offer,
            }
            for name in dict.fromkeys(filter(None, names))
        },
        "formulas": _formulas(results, view, files),
    }


def _file_key(cell: Any) -> tuple[Any, ...]:
    """A recalibrated cell has the line that was fitted to its own people, or no file at all."""
    line = (cell.validated_at, cell.group, cell.rows) if cell.recalibrated else (None,)
    return ModelKey.of(cell), *line


def _notes(cell: Any, has_curves: bool, has_file: bool) -> Iterator[str]:
    if cell.internal:
        yield f"This is internal validation: {ROWS[cell.rows]}."
    if cell.reason != "ok":
        who = "Waiting for" if cell.reason == "pending" else "Reported by"
        cause = f" {who} {cell.cause.replace(' ', ', ')}." if isinstance(cell.cause, str) else ""
        yield STATUSES[cell.reason].reason + cause
    if cell.unrecorded_flag:
        yield "Much of this model's weight is on features that this site hardly or never records."
    if cell.proposed is False:
        yield "This site has not proposed features."
    if cell.developed_at == OTHER_SITES:
        yield "This model leaves the site out only to test the method, and so has no file."
        yield "Its intercept and slope do not fit the formula of all the sites' model."
    if cell.auroc >= 0 and cell.recalibrated:
        yield "Each person was scored by a recalibration line fitted to the other people here."
        if has_file:
            yield "The line in the model's file is fitted to all of them."
    if cell.auroc >= 0 and not has_curves:
        has_table = isinstance(cell.risk_table, np.ndarray)
        yield "This report has no room for its curves." if has_table else "It has no curves."


def _facts(results: Tables, cells: list[Any]) -> dict[str, list[str]]:
    """A text for each cell under each label, which is empty where the cell has no such number."""
    table, floors = results.cells, results.network.floors

    def texts(name: str, as_text: Any) -> list[str]:
        def column(end: str) -> np.ndarray:
            return each_as_text(table[name + end].to_numpy(), as_text)

        found = column("")
        if f"{name}_lower" in table:
            limits = " (" + column("_lower") + " to " + column("_upper") + ")"
            found += np.where(table[f"{name}_lower"].notna(), limits, "")
        return np.where(table[name].notna(), found, "").tolist()

    counts = (people_and_events(cell, floors.get(cell.validated_at)) for cell in cells)
    return {
        "AUROC": ["" if math.isnan(cell.auroc) else auroc_with_limits(cell) for cell in cells],
        "People (events)": ["{} ({})".format(*each) * (each[0] != "–") for each in counts],
        "Observed risk": texts("observed_risk", percent),
        "Mean predicted risk": texts("mean_risk", percent),
        **{
            metric.label: texts(name, partial(_number, decimals=metric.decimals))
            for name, metric in METRICS.items()
            if name != "auroc"
        },
        "Weight of a non-event, for drop-out": texts("drop_out_weight", str),
        "AUROC minus own model's, on held-out rows": texts("held_out_difference", number),
        "Its p (DeLong)": texts("held_out_difference_p", p_value),
    }


def _number(value: float, decimals: int) -> str:
    return number(value, as_released(value, decimals))


def _pooled(results: Tables, rows: Iterable[RowKey]) -> list[list[Any]]:
    """The last lines of each row's forest plot: a name, three values and their text."""
    table = results.pooled[results.pooled["metric"] == "auroc"].set_index([*MODEL, "group", "rows"])
    found = {row.Index: row for row in table[table["sites"] > 1].itertuples()}

    def lines(row: Any) -> Iterator[list[Any]]:
        for name, *ends in (
            ("Pooled", row.lower, row.upper),
            ("A new site", row.prediction_lower, row.prediction_upper),
        ):
            if not math.isnan(ends[0]):
                values = [round(each, 4) for each in (row.pooled, *ends)]
                yield [name, values, interval(row.pooled, *ends)]

    places = ((*vars(row.model).values(), row.group, row.rows) for row in rows)
    return [list(lines(found[place])) if place in found else [] for place in places]


def _nearest(cells: pd.DataFrame, view: View) -> set[int]:
    """In a vast study, only the cells nearest the view keep their curves."""
    drawable = cells[cells["risk_table"].notna() & cells["observed_risk"].notna()]
    nearness = (
        4 * drawable.index.isin(in_split(drawable, view).index)
        + 2 * (drawable["group"] == view.group)
        + ((drawable["model"] == view.model) & (drawable["feature_set"] == view.feature_set))
    )
    return set(nearness.sort_values(ascending=False, kind="stable").index[:MOST_CELLS_WITH_CURVES])


def _curves(cell: Any) -> dict[str, Any]:
    def rounded(points: dict[str, Any]) -> dict[str, list[float]]:
        return dict(
            zip(points, three_figures_of(np.array([*points.values()])).tolist(), strict=True)
        )

    points = risk_curves(cell.risk_table, cell.observed_risk)
    del points["rows"]
    has_ages = isinstance(cell.age_sex_table, np.ndarray)
    ages = has_ages and rounded(age_sex_calibration(cell.age_sex_table))
    return rounded(points) | {"incidence": cell.observed_risk, "ages": ages}


def _formulas(results: Tables, view: View, files: dict[str, Export]) -> dict[str, Any]:
    """As many as there is room for, the featured problem's first."""
    plain = {name: each for name, each in files.items() if not each.recalibration}
    stem, found, room = results.study.name_of(view.split[0]), {}, MOST_TERMS
    for name in sorted(plain, key=lambda it: (not it.startswith(stem), plain[it].key.repeat)):
        if room > 0:
            found[name] = formula(results.network, plain[name])
            room -= len(found[name]["terms"])
    return found
