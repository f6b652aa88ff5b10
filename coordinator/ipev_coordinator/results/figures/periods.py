"""A model's performance over calendar time, with a line for each site."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from ipev_coordinator.results.figures.canvas import (
    Canvas,
    site_colours,
)
from ipev_coordinator.results.figures.panel import Panel, limits_of, ratio_ticks
from ipev_coordinator.results.figures.words import SMALL
from ipev_coordinator.results.tables.labels import model_label, problem_label
from ipev_coordinator.results.tables.periods import over_time
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, recipes_of
from ipev_protocol.planning.model_key import Origin
from ipev_protocol.study.cohorts import narrowings
from ipev_protocol.study.definition import IMPORTED, Study

LEFT, HEIGHT, GAP, TOP = 0.6, 1.1, 0.2, 0.22
MOST_MODELS = 3
RATIO = "observed_expected"  # It is drawn by its logarithm.
PANELS = {
    "auroc": "AUROC (95% CI)",
    RATIO: "Observed ÷ expected",
    "observed_risk": "Observed risk",
}


def performance(results: Tables, view: View) -> Canvas:
    """The view's model, and beside it the problem's existing models."""
    study = results.study
    existing = (it for it in recipes_of(study, view) if it[1] == IMPORTED and view.rows == "all")
    keys = dict.fromkeys([view.key(), *(view.key(recipe=each) for each in existing)])
    own: dict[str, Any] = {"design": view.design, "repeat": view.repeat}
    tables = {it: over_time(results, replace(view, **vars(it) | own)) for it in keys}
    tables = {key: table for key, table in tables.items() if table["auroc"].notna().any()}
    shown = dict(islice(tables.items(), MOST_MODELS))
    cells = pd.concat(shown.values(), keys=range(len(shown)))
    first, last = _years(cells["first"]), _years(cells["last"])
    # An open period is drawn just beyond its one known end.
    cells["year"] = ((first + last) / 2).fillna(first + 0.5).fillna(last - 0.5)
    cells[RATIO] = np.log2(cells[RATIO].clip(lower=2.0**-30))
    sites = [site for site in study.sites if site in set(cells["validated_at"])]
    colours = site_colours(sites)

    caption = problem_label(study, view) + " · recalibrated in each period" * view.recalibrated
    if cells["target"].nunique() > 1:
        caption = caption.replace(f"Target: {view.target}", "Each period is a target")
    caption += f" · risk over {study.populations[view.risk_window].window}"
    if len(tables) > len(shown):
        caption += f" · {len(shown)} of {len(tables)} models"
    width, bottom = max(6.4 / len(shown), 2.6), TOP + len(PANELS) * (HEIGHT + GAP)
    size = LEFT + len(shown) * width, bottom + 0.62
    canvas = Canvas(*size, "Performance over time", caption, list(_notes(study, cells, view)))
    for column, key in enumerate(shown):
        x = LEFT + column * width
        canvas.write(x, 0.08, model_label(key), size=SMALL, weight="bold")
        canvas.write(x + width / 2 - 0.25, bottom + 0.12, "Index date", ha="center", size=SMALL)
        for row, (metric, label) in enumerate(PANELS.items()):
            top = TOP + row * (HEIGHT + GAP)
            panel, own_cells = Panel(canvas, x, top, width - 0.5, HEIGHT), cells.loc[[column]]
            _lines(panel, own_cells, metric, colours)
            years = limits_of(cells["year"]) if np.ptp(cells["year"]) else limits_of([first, last])
            dates = _dates(*years, round(width * 1.5), is_shown=row == len(PANELS) - 1)
            limits = _limits(own_cells if metric == RATIO else cells, metric)
            panel.scale(years, limits, dates, ratio_ticks(*limits) if metric == RATIO else True)
            if column == 0:
                canvas.write_sideways(0.06, top + HEIGHT / 2, label, size=SMALL)
    canvas.site_key(bottom + 0.28, colours)
    return canvas


def _notes(study: Study, cells: pd.DataFrame, view: View) -> Iterator[str]:
    yield "Each site's points stand side by side at the middle of the period."
    if (cells["first"] == date.min).any() or (cells["last"] == date.max).any():
        yield "A period with an open end has no middle, and stands half a year from its other end."
    if missing := cells["auroc"].isna().sum():
        yield f"{missing:,} of {len(cells):,} points have no result: see “Missing results”."
    if len(homes := cells.loc[cells["internal"], "validated_at"].unique()):
        yield f"At {', '.join(homes)}, where the model was developed, results are internal."
    if cells["target"].nunique() > 1 and view.origin is not Origin.IMPORTED:
        yield "Each period has a model of its own."
    if any(each.study_dates[1] for period in study.periods for each in narrowings(period)):
        yield (
            "As in PatientLevelPrediction, follow-up stops when a period ends. Later outcomes are "
            "missed, so observed risks are too low, and more so in a shorter period."
        )


def _lines(panel: Panel, cells: pd.DataFrame, metric: str, colours: dict[str, str]) -> None:
    span = np.ptp(cells["year"]) or 1
    if metric == RATIO:
        panel.rule("y", 0)
    for number, (site, colour) in enumerate(colours.items()):
        own = cells[cells["validated_at"] == site].sort_values("year")
        year = own["year"] + 0.015 * span * ((number + 0.5) / len(colours) - 0.5)
        panel.line(year, own[metric], colour, marker="o", linewidth=0.8, markersize=2.2)
        if metric == "auroc":
            panel.upright(year, own["auroc_lower"], own["auroc_upper"], colour, linewidth=0.4)


def _limits(cells: pd.DataFrame, metric: str) -> tuple[float, float]:
    """Alike for every model, but for a ratio: one model's may be a thousand times another's."""
    if metric == "auroc":
        return min(0.5, cells["auroc_lower"].min()), cells["auroc_upper"].max() + 0.02
    if metric == RATIO:
        return limits_of([-1, 1, *cells[metric]])
    return 0, 1.08 * cells[metric].fillna(0).max() or 1


def _years(days: pd.Series) -> pd.Series:
    def year(day: date) -> float:
        is_open = day in (date.min, date.max)
        return np.nan if is_open else day.year + (day.month - 1 + (day.day - 1) / 31) / 12

    return days.map(year).astype(float)


def _dates(low: float, high: float, most: int, is_shown: bool) -> dict[float, str]:
    steps = (1, 3, 6, 12, 24, 60, 120)
    months = next((step for step in steps if (high - low) * 12 <= most * step), 1200)
    ticks = range(math.ceil(low * 12 / months) * months, math.floor(high * 12) + 1, months)
    labels = [f"{tick // 12}" + f"-{tick % 12 + 1:02}" * (months < 12) for tick in ticks]
    return {tick / 12: label * is_shown for tick, label in zip(ticks, labels, strict=True)}
