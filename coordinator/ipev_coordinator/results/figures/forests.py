"""Forest plots of AUROC and calibration, with their random-effects summaries."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from ipev_coordinator.results.answers.evidence import ratio_of, slope_of
from ipev_coordinator.results.figures.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Canvas,
)
from ipev_coordinator.results.figures.panel import Panel, limits_of
from ipev_coordinator.results.figures.words import SMALL, widest
from ipev_coordinator.results.tables.labels import (
    counted,
    interval,
    model_label,
)
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, pooled_in_view
from ipev_protocol.planning.model_key import ModelKey

MOST_LINES = 45
ROW = 0.165
PANEL, TEXT = 0.95, 1.38
# Each column's title, decimals, line of reference, and the range beyond which intervals are cut.
COLUMNS = {
    "auroc": ("AUROC (95% CI)", 3, 0.5, (0.3, 1.0)),
    "calibration_slope": ("Slope (95% CI)", 2, 1.0, (-0.5, 3.0)),
    "observed_expected": ("Observed ÷ expected (95% CI)", 2, 1.0, (0.0, 3.0)),
}
METHOD = (
    "External results are pooled by random effects (REML, Hartung-Knapp; AUROC on the logit "
    "scale, and observed ÷ expected on the log scale). A prediction interval needs three of them. "
    "Very wide intervals are cut at the edge."
)


class Estimate(NamedTuple):
    value: float = math.nan
    lower: float = math.nan
    upper: float = math.nan


class ForestRow(NamedTuple):
    label: str
    kind: str
    estimates: tuple[Estimate, ...] = ()
    predictions: tuple[Estimate, ...] = ()
    note: str = ""
    is_coarse: bool = False

    def text(self, column: int, decimals: int) -> str:
        if column < len(self.estimates):
            return interval(*self.estimates[column], min(decimals, 3 - self.is_coarse))
        if column < len(self.predictions):
            return interval(*self.predictions[column], decimals).removeprefix("– ")
        return self.note if column == 0 else ""


def by_site(results: Tables, view: View) -> Canvas:
    view = replace(view, recalibrated=False)
    cells = sorted(results.model_cells(view).values(), key=lambda cell: not cell.internal)
    lines = list(map(_site_line, cells))
    if (rows := _pooled(results, view).get(view.key())) and rows[0].sites > 1:
        summary = _pooled_line("Pooled external", rows)
        lines.append(summary._replace(predictions=()))
        if rows[0].sites >= 3:
            ranges = summary.predictions
            lines.append(ForestRow("Prediction interval", "prediction", predictions=ranges))
    return _draw(lines, f"Validation of {model_label(view.key())}", view.describe(results.study))


def by_model(results: Tables, view: View) -> Canvas:
    view = replace(view, recalibrated=False)
    order = results.ranked(view).index
    places = {index: place for place, index in enumerate(order)}
    ranked = sorted(
        _pooled(results, view).items(),
        key=lambda item: (places.get(item[1][0].Index, len(places)), -item[1][0].pooled),
    )
    caption = view.describe(results.study)
    caption += " · data-driven models first, by AUROC adjusted for site"
    if len(ranked) > MOST_LINES:
        caption += f" · the first {MOST_LINES - 5} and the last 5 of {len(ranked)} models"
        ranked = ranked[: MOST_LINES - 5] + ranked[-5:]
    lines = [
        _pooled_line(f"{model_label(key)}, {counted(rows[0].sites, 'site')}", rows)
        for key, rows in ranked
    ]
    return _draw(lines, "Pooled external performance of each model", caption)


def _pooled(results: Tables, view: View) -> dict[ModelKey, list[Any]]:
    """Each model's pooled AUROC, and then whatever else of it is pooled."""
    found: dict[ModelKey, list[Any]] = {}
    for metric in COLUMNS:
        for row in pooled_in_view(results.pooled, view, metric).itertuples():
            key = ModelKey.of(row)
            if metric == "auroc" or key in found:
                found.setdefault(key, []).append(row)
    return found


def _site_line(cell: Any) -> ForestRow:
    label = cell.validated_at + (" (internal)" if cell.internal else "")
    if pd.isna(cell.auroc):
        return ForestRow(label, "external", note=STATUSES[cell.reason].short)
    auroc = Estimate(cell.auroc, cell.auroc_lower, cell.auroc_upper)
    label += ", spread of folds" * (cell.interval == "fold_spread")
    kind = "internal" if cell.internal else "external"
    estimates = auroc, Estimate(*slope_of(cell)), Estimate(*ratio_of(cell))
    return ForestRow(label, kind, estimates, is_coarse=cell.decimals < 3)


def _pooled_line(label: str, rows: list[Any]) -> ForestRow:
    estimates, ranges = [Estimate()] * len(COLUMNS), [Estimate()] * len(COLUMNS)
    for row in rows:
        column = list(COLUMNS).index(row.metric)
        estimates[column] = Estimate(row.pooled, row.lower, row.upper)
        ranges[column] = Estimate(math.nan, row.prediction_lower, row.prediction_upper)
    return ForestRow(label, "pooled", tuple(estimates), tuple(ranges))


def _draw(lines: list[ForestRow], title: str, caption: str) -> Canvas:
    left, top = widest((line.label for line in lines), SMALL) + 0.15, 0.25
    height = ROW * len(lines)
    canvas = Canvas(
        left + len(COLUMNS) * (PANEL + TEXT), top + height + 0.45, title, caption, [METHOD]
    )
    for row, line in enumerate(lines):
        canvas.write(0, top + ROW * (row + 0.5), line.label, size=SMALL)
    for column, (label, decimals, reference, widest_range) in enumerate(COLUMNS.values()):
        x = left + column * (PANEL + TEXT)
        canvas.write(x, 0.1, label, weight="bold")
        _marks(Panel(canvas, x, top, PANEL, height), lines, column, reference, widest_range)
        texts = [line.text(column, decimals) for line in lines]
        canvas.write_column(x + PANEL + TEXT - 0.15, top, ROW, texts)
    handles = {
        "internal": Line2D([], [], color=GREY, marker="s", mfc="white", label="Internal"),
        "external": Line2D([], [], color=INK, marker="s", label="External"),
        "pooled": Line2D([], [], color=BLUE, marker="D", ms=5, ls="", label="Pooled external"),
    }
    shown = [handle for kind, handle in handles.items() if any(x.kind == kind for x in lines)]
    if any(not math.isnan(each.lower) for line in lines for each in line.predictions):
        shown.append(Line2D([], [], color=ORANGE, lw=2, label="95% prediction interval, new site"))
    canvas.key(top + height + 0.3, shown)
    return canvas


def _marks(
    panel: Panel,
    lines: list[ForestRow],
    column: int,
    reference: float,
    widest_range: tuple[float, float],
) -> None:
    def gather(field: str, *kinds: str) -> Any:
        """The line numbers, values, lower limits and upper limits."""
        found = [
            (row, *getattr(line, field)[column])
            for row, line in enumerate(lines)
            if line.kind in kinds and column < len(getattr(line, field))
        ]
        return np.array(found, dtype=float).reshape(-1, 4).T

    rows, _, lower, upper = gather("predictions", "pooled", "prediction")
    panel.across(rows, lower, upper, ORANGE, linewidth=2, zorder=1)
    ends = [*lower, *upper]
    for kind, colour, fill in (("internal", GREY, "white"), ("external", INK, INK)):
        rows, value, lower, upper = gather("estimates", kind)
        panel.across(rows, lower, upper, colour, linewidth=0.9)
        panel.dots(value, rows, colour, "s", markerfacecolor=fill, markersize=3.5)
    diamonds = [
        [(low, row), (middle, row - 0.33), (high, row), (middle, row + 0.33)]
        for row, middle, low, high in gather("estimates", "pooled").T
    ]
    panel.shapes(diamonds, BLUE, zorder=2)
    _, value, lower, upper = gather("estimates", "internal", "external", "pooled")
    panel.rule("x", reference)
    known = [*np.clip([*ends, *lower, *upper], *widest_range), *value]
    panel.scale_rows(limits_of(known), len(lines))
