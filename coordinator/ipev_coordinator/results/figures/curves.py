"""Grids of calibration, ROC, precision-recall and decision curves, with a column for each site."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from ipev_coordinator.results.figures.canvas import (
    BLUE,
    COLOURS,
    FAINT,
    GREY,
    INK,
    VERMILION,
    Canvas,
)
from ipev_coordinator.results.figures.panel import Panel
from ipev_coordinator.results.figures.words import SMALL, widest
from ipev_coordinator.results.tables.curves import (
    FEWEST_BINS_FOR_A_CURVE,
    age_sex_calibration,
    risk_curves,
)
from ipev_coordinator.results.tables.labels import (
    model_label,
    number,
    origin_label,
    recipe_label,
    three_figures,
)
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import BASELINE, View
from ipev_protocol.study.definition import IMPORTED
from ipev_protocol.study.questions import TARGET

MOST_COLUMNS = 6
MOST_MODELS = 3
MOST_GROUPS = 5
SIDE, GAP = 1.2, 0.2
CORNERS = ((0, 1), (1, 0), (1, 1), (0, 0))
LABEL_LINE = 0.09
INTERNAL = "#f1f1f1"
FROM_BINS = "Drawn from banded counts in up to 20 bins of risk; fewer than five show as points."
RELEASED = "Printed values are the sites' own, not areas under these lines."


class _Grid:
    """Panels that share both scales. Only the outer ones carry numbers."""

    def __init__(self, results: Tables, view: View, rows: Sequence[str] = ("",)) -> None:
        self.results, self.view, self.rows = results, view, rows
        self.sites, selection = _columns(results, view)
        self.caption = view.describe(results.study) + selection
        self.panels: dict[tuple[int, str], Panel] = {}
        self.labels: dict[Panel, list[tuple[str, str]]] = defaultdict(list)
        self.internal: dict[Panel, None] = {}
        self.used: set[Panel] = set()
        self.why_not: dict[Panel, str] = {}

    def start(self, title: str, axes: tuple[str, str], notes: list[str]) -> None:
        caption = self.caption
        if not any(self.rows):
            caption = f"Model: {model_label(self.view.key())} · {caption}"
        left, top = 0.6, 0.2
        right = left + len(self.sites) * (SIDE + GAP) - GAP
        self.bottom = top + len(self.rows) * (SIDE + GAP) - GAP
        self.canvas = canvas = Canvas(right + 0.25, self.bottom + 0.65, title, caption, notes)
        for column, site in enumerate(self.sites):
            x = left + column * (SIDE + GAP)
            size = min(8, 8 * (SIDE + 0.1) / widest([site], bold=True))
            canvas.write(x + SIDE / 2, 0.08, site, ha="center", weight="bold", size=size)
            for row in range(len(self.rows)):
                self.panels[row, site] = Panel(canvas, x, top + row * (SIDE + GAP), SIDE, SIDE)
        for row, label in enumerate(self.rows):
            size = min(8, 8 * SIDE / max(widest([label], bold=True), SIDE))
            y = top + row * (SIDE + GAP) + SIDE / 2
            canvas.write_sideways(right + 0.14, y, label, 270, weight="bold", size=size)
        canvas.write((left + right) / 2, self.bottom + 0.3, axes[0], ha="center")
        canvas.write_sideways(0.05, (top + self.bottom) / 2, axes[1])

    def cells(self, row: int, view: View, table: str = "risk_table") -> list[tuple[Panel, Any]]:
        """The panels of a row that have something to draw. The others say why not."""
        found, drawn = self.results.model_cells(view), []
        for site in self.sites:
            panel, cell = self.panels[row, site], found.get(site)
            if cell is not None and cell.internal:
                self.internal[panel] = None
            if cell is not None and isinstance(getattr(cell, table), np.ndarray):
                drawn.append((panel, cell))
            elif panel not in self.used:
                status = STATUSES["not_planned" if cell is None else cell.reason]
                self.why_not[panel] = "no table" if status.look == "ok" else status.short
            self.used.add(panel)
        return drawn

    def finish(self, x: tuple[float, float], y: tuple[float, float], key: list[Line2D]) -> Canvas:
        for panel, text in self.why_not.items():
            if panel.lines:  # A baseline or another group is drawn there.
                self.labels[panel].insert(0, (f"Model: {text}", BLUE))
            else:
                panel.write(0.5, 0.5, text, ha="center", color=GREY)
        covered = {it: _covered(it, labels, (x, y)) for it, labels in self.labels.items()}
        for (row, site), panel in self.panels.items():
            panel.scale(x, y, row == len(self.rows) - 1, site == self.sites[0])
        for panel in self.internal:
            panel.shade(INTERNAL)
        # Words go where the curves leave room, and if they can, to one corner in every panel.
        corners = sorted(CORNERS, key=lambda corner: sum(each[corner] for each in covered.values()))
        for panel, labels in self.labels.items():
            _label(panel, labels, min(corners, key=covered[panel].__getitem__))
        if self.internal:
            shade = Line2D([], [], marker="s", ms=7, mfc=INTERNAL, mec=GREY, mew=0.5, ls="")
            shade.set_label("Internal validation")
            key = [*key, shade]
        self.canvas.key(self.bottom + 0.47, key)
        return self.canvas


def _columns(results: Tables, view: View) -> tuple[list[str], str]:
    """Every site, or in a large network the model's own and a spread from worst to best."""
    sites = list(results.study.sites)
    if len(sites) <= MOST_COLUMNS:
        return sites, ""
    cells = results.model_cells(replace(view, recalibrated=False, group=TARGET)).values()
    own = [cell.validated_at for cell in cells if cell.internal][:MOST_COLUMNS]
    ranked = sorted((c.auroc, c.validated_at) for c in cells if c.auroc > 0 and not c.internal)
    places = np.linspace(0, len(ranked) - 1, min(MOST_COLUMNS - len(own), len(ranked)))
    chosen = own + [ranked[round(place)][1] for place in places]
    order = "the model's own, then " * len(own) + "from lowest to highest external AUROC"
    return chosen, f" · {len(chosen)} of {len(sites)} sites: {order}"


def _line(panel: Panel, x: Any, y: Any, bins: int, **style: Any) -> None:
    if bins < FEWEST_BINS_FOR_A_CURVE:
        style |= {"linestyle": "", "marker": "^" if "linestyle" in style else "o"}
    panel.line(x, y, **style)


def _covered(
    panel: Panel, labels: list[tuple[str, str]], limits: Any
) -> dict[tuple[int, int], int]:
    """How much of the curves these labels would hide, in each corner."""
    curves = [np.asarray(each.get_xydata()) for each in panel.lines if each.get_color() != FAINT]
    between = [np.linspace(each[:-1], each[1:], 6).reshape(-1, 2) for each in curves]
    low, high = np.transpose(limits)
    points = (np.vstack(curves + between) - low) / (high - low)
    size = 0.06 + 0.045 * max(len(text) for text, _ in labels), 0.06 + LABEL_LINE * len(labels)
    return {corner: int((abs(points - corner) < size).all(axis=1).sum()) for corner in CORNERS}


def _label(panel: Panel, labels: list[tuple[str, str]], corner: tuple[int, int]) -> None:
    x, side = (0.97, "right") if corner[0] else (0.04, "left")
    first = 0.93 if corner[1] else LABEL_LINE * len(labels) - 0.03
    for line, (text, colour) in enumerate(labels):
        panel.write(x, first - LABEL_LINE * line, text, color=colour, size=SMALL - 0.5, ha=side)


def calibration(results: Tables, view: View) -> Canvas:
    title = f"Calibration {_when(view)}"
    return _calibration(_Grid(results, view), title, {"": view}, [view.group])


def calibration_of_the_best(results: Tables, view: View) -> Canvas:
    """The chosen model and the next best of its kind."""
    origins = results.origins_by_rank(view)[:MOST_MODELS]
    rows = {origin_label(view.key(each)): replace(view, developed_at=each) for each in origins}
    title = f"Calibration {_when(view)} of the best models: {recipe_label(*view.recipe)}"
    return _calibration(_Grid(results, view, list(rows)), title, rows, [view.group])


def recalibrated(results: Tables, view: View) -> Canvas:
    return calibration(results, replace(view, recalibrated=True))


def calibration_by_group(results: Tables, view: View) -> Canvas:
    view = replace(view, group=TARGET, recalibrated=results.study.recalibration)
    title = f"Calibration in subgroups {_when(view)}"
    groups = [TARGET, *results.study.subgroups][:MOST_GROUPS]
    grid = _Grid(results, view)
    grid.caption = grid.caption.replace(f" · group: {TARGET}", "")
    if view.recalibrated and len(grid.sites) > 1:
        grid.sites = [site for site in grid.sites if site != view.developed_at]
    return _calibration(grid, title, {"": view}, groups)


def _when(view: View) -> str:
    return "after recalibration" if view.recalibrated else "as developed"


def _calibration(grid: _Grid, title: str, rows: dict[str, View], groups: list[str]) -> Canvas:
    notes = [FROM_BINS]
    if len(groups) > 1:
        notes.append("A group is missing from a panel where the site released no table for it.")
    if grid.view.recalibrated:
        notes.append(
            "Recalibration is cross-fitted at each validating site, never at a model's own."
        )
    grid.start(title, ("Predicted risk", "Observed risk"), notes)
    highest = 0.001
    for row, view in enumerate(rows.values()):
        for group, colour in zip(groups, COLOURS, strict=False):
            for panel, cell in grid.cells(row, replace(view, group=group)):
                points = risk_curves(cell.risk_table, cell.observed_risk)
                x, y = points["predicted"], points["observed"]
                highest = max(highest, x.max(), y.max())
                if not panel.lines:
                    panel.line([0, 1], [0, 1], FAINT, linewidth=0.8, zorder=0)
                _line(
                    panel, x, y, len(cell.risk_table), color=colour, marker="o", ms=2, linewidth=0.8
                )
                grid.labels[panel].append((f"Brier {three_figures(cell.brier)}", colour))
                if len(groups) == 1:
                    slope = number(cell.calibration_slope, 2)
                    grid.labels[panel].append((f"Slope {slope}", colour))
    named = zip(groups, COLOURS, strict=False) if len(groups) > 1 else ()
    key = [Line2D([], [], color=colour, marker="o", label=group) for group, colour in named]
    key.append(Line2D([], [], color=FAINT, label="Ideal"))
    limits = (0, min(highest * 1.08, 1.02))
    return grid.finish(limits, limits, key)


def age_and_sex(results: Tables, view: View) -> Canvas:
    grid = _Grid(results, view)
    note = (
        "Age groups are merged until each has enough people; the outer ones are open-ended. A "
        "level line across a panel is one group of all ages, and is dotted for the observed risk."
    )
    grid.start("Calibration by age and sex", ("Age in years", "Risk"), [note])
    colours, tables = {"Female": VERMILION, "Male": BLUE}, []
    for panel, cell in grid.cells(0, view, "age_sex_table"):
        tables.append(pd.DataFrame(age_sex_calibration(cell.age_sex_table)))
        for male, bins in tables[-1].sort_values("age").groupby("male"):
            age, colour = bins["age"].to_numpy(), colours["Male" if male else "Female"]
            if np.isnan(age).all():
                panel.rule("y", bins["predicted"].item(), colour)
                panel.rule("y", bins["observed"].item(), colour, linestyle=":")
            panel.line(age, bins["predicted"], colour, marker="_", ms=4)
            panel.dots(age, bins["observed"], colour, mfc="white", mew=0.8)
    every = pd.concat(tables or [pd.DataFrame({"age": [50], "observed": 1, "predicted": 1})])
    key = [Line2D([], [], color=colour, label=sex) for sex, colour in colours.items()]
    key.append(Line2D([], [], color=INK, label="Predicted"))
    key.append(Line2D([], [], color=INK, marker="o", mfc="white", ls="", label="Observed"))
    highest = every[["observed", "predicted"]].to_numpy().max()
    ages = every["age"].dropna().tolist() or [5, 95]
    return grid.finish((min(ages) - 5, max(ages) + 5), (0, highest * 1.1), key)


def _with_baseline(grid: _Grid) -> tuple[list[tuple[Panel, Any, dict[str, Any]]], list[Line2D]]:
    """Each cell of the chosen model and of its site's baseline, with its style; and their key."""
    view = grid.view
    series: list[tuple[View, dict[str, Any]]] = [(view, {"color": BLUE})]
    if view.recipe != BASELINE and view.feature_set != IMPORTED:
        baseline = view.baseline
        series.append((baseline, {"color": VERMILION, "linestyle": "--"}))
    cells = [(*pair, style) for each, style in series for pair in grid.cells(0, each)]
    dotted = any(len(cell.risk_table) < FEWEST_BINS_FOR_A_CURVE for _, cell, _ in cells)
    key = [
        Line2D([], [], label=recipe_label(*each.recipe), marker=marker * dotted, **style)
        for (each, style), marker in zip(series, "o^", strict=False)
    ]
    return cells, key


def roc(results: Tables, view: View) -> Canvas:
    grid = _Grid(results, replace(view, recalibrated=False))
    grid.start("ROC curves", ("1 − specificity", "Sensitivity"), [FROM_BINS, RELEASED])
    cells, key = _with_baseline(grid)
    for panel, cell, style in cells:
        points = risk_curves(cell.risk_table, cell.observed_risk)
        x, y = [0, *points["false_positive_rate"]], [0, *points["sensitivity"]]
        if not panel.lines:
            panel.line([0, 1], [0, 1], FAINT, linewidth=0.8, zorder=0)
        _line(panel, x, y, len(cell.risk_table), **style)
        grid.labels[panel].append((f"AUROC {number(cell.auroc, cell.decimals)}", style["color"]))
    return grid.finish((-0.02, 1.02), (-0.02, 1.02), key)


def precision_recall(results: Tables, view: View) -> Canvas:
    grid = _Grid(results, replace(view, recalibrated=False))
    axes = ("Recall (sensitivity)", "Precision (PPV)")
    grid.start("Precision-recall curves", axes, [FROM_BINS, RELEASED])
    (cells, key), highest = _with_baseline(grid), 0.001
    for panel, cell, style in cells:
        points = risk_curves(cell.risk_table, cell.observed_risk)
        highest = max(highest, points["precision"].max())
        if not panel.lines:
            panel.rule("y", cell.observed_risk)
        _line(panel, points["sensitivity"], points["precision"], len(cell.risk_table), **style)
        grid.labels[panel].append((f"AUPRC {cell.auprc:.3f}", style["color"]))
    key.append(Line2D([], [], color=FAINT, label="Incidence"))
    return grid.finish((0, 1.02), (0, highest * 1.3), key)


def decision(results: Tables, view: View) -> Canvas:
    grid = _Grid(results, view)
    grid.start("Decision curves", ("Risk threshold", "Net benefit"), [FROM_BINS])
    (cells, key), highest, furthest = _with_baseline(grid), 0.001, 0.001
    for panel, cell, style in cells:
        points = risk_curves(cell.risk_table, cell.observed_risk)
        incidence = cell.observed_risk
        highest = max(highest, incidence)
        furthest = max(furthest, points["threshold"].max(), min(incidence * 1.5, 1))
        if not panel.lines:
            # Treating everyone needs no model, so it is known at every threshold.
            thresholds = np.linspace(0, min(incidence * 2, 0.99), 30)
            everyone = incidence - (1 - incidence) * thresholds / (1 - thresholds)
            panel.line(thresholds, everyone, GREY, linewidth=0.8, linestyle=":")
            panel.rule("y", 0, INK)
        _line(panel, points["threshold"], points["net_benefit"], len(cell.risk_table), **style)
    key.append(Line2D([], [], color=GREY, linestyle=":", label="Treat all"))
    key.append(Line2D([], [], color=INK, linewidth=0.7, label="Treat none"))
    # Few people have far higher risks, and those would squeeze out the thresholds that matter.
    furthest = max([min(furthest, 3 * highest), *results.study.thresholds])
    return grid.finish((0, furthest * 1.05), (-0.2 * highest, highest * 1.08), key)
