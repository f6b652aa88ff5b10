"""Figures about features and people: coefficients, the sites' proposals, and case mix."""

from dataclasses import replace

import numpy as np
from matplotlib.lines import Line2D

from ipev_coordinator.results.figures.canvas import (
    BLUE,
    FAINT,
    GREY,
    INK,
    VERMILION,
    Canvas,
)
from ipev_coordinator.results.figures.panel import Panel, limits_of
from ipev_coordinator.results.figures.words import SMALL, printable, widest
from ipev_coordinator.results.tables import features
from ipev_coordinator.results.tables.labels import model_label, problem_label, three_figures
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, of_problem
from ipev_protocol.study.models import PointsModel
from ipev_protocol.study.questions import TARGET

MOST_COEFFICIENTS = 20
MOST_COMBINATIONS = 20
ROW = 0.18


def coefficients(results: Tables, view: View) -> Canvas:
    view = results.linear_view(view)
    every = features.coefficients(results.network, view.released)
    table = every.head(MOST_COEFFICIENTS).sort_values("coefficient", ascending=False)
    names = [printable(name, 80) for name in table["name"]]
    values = table["coefficient"].to_numpy()
    left, width, height = widest(names, SMALL) + 0.1, 2.8, ROW * len(table)
    title = f"The {len(table)} largest of {len(every):,} coefficients"
    canvas = Canvas(
        left + width + 0.6,
        height + 0.4,
        title if len(table) < len(every) else "Coefficients",
        f"{problem_label(results.study, view)} · model: {model_label(view.released)}",
        ["Age, counts and scores are per unit. These weights are not causal effects."],
    )
    panel, rows = Panel(canvas, left, 0, width, height), np.arange(len(table))
    panel.boxes((0, values), (rows - 0.35, rows + 0.35), np.where(values > 0, VERMILION, BLUE))
    panel.rule("x", 0, INK, zorder=2)
    panel.scale_rows(limits_of([0, *values]), len(table))
    for row, (name, value) in enumerate(zip(names, values, strict=True)):
        y, text = ROW * (row + 0.5), three_figures(value)
        canvas.write(left - 0.06, y, name, ha="right", size=SMALL)
        canvas.write(left + width + 0.55, y, text, ha="right", size=SMALL)
    is_score = isinstance(features.models(results.network).get(view.released), PointsModel)
    unit = "Points" if is_score else "Coefficient (log odds ratio)"
    canvas.write(left + width / 2, height + 0.3, unit, ha="center")
    return canvas


def upset(results: Tables, view: View) -> Canvas:
    lists, supersets = features.proposals(results.network)[view.split]
    sites, step, bars = list(lists), 0.3, 1.1
    labels = [f"{site} ({len(each.chi_square):,})" for site, each in lists.items()]
    left = widest([*labels, "Features chosen"], SMALL) + 0.2
    overlaps = {score: features.overlaps(lists, score) for score in ("chi_square", "pnf")}
    columns = min(max(map(len, overlaps.values())), MOST_COMBINATIONS)
    block = 0.45 + bars + ROW * 0.8 * len(sites) + 0.15
    canvas = Canvas(
        left + step * columns,
        2 * block + (0.75 if supersets else 0),
        "Features that the sites proposed",
        f"{problem_label(results.study, view)} · each bar counts what exactly the marked "
        "sites chose",
    )
    for part, (score, title) in enumerate({"chi_square": "A. Chi-square", "pnf": "B. PNF"}.items()):
        shown, top = overlaps[score][:MOST_COMBINATIONS], part * block
        if len(shown) < len(overlaps[score]):
            title += f" (the {len(shown)} largest of {len(overlaps[score]):,} combinations)"
        canvas.write(0, top + 0.1, title, weight="bold")
        canvas.write(left - 0.1, top + 0.4 + bars / 2, "Features chosen", ha="right", size=SMALL)
        width, dots = step * max(columns, 1), top + 0.45 + bars
        counts, x = np.array([count for _, count in shown]), np.arange(len(shown))
        colours = [BLUE if len(members) > 1 else GREY for members, _ in shown]
        panel, most = Panel(canvas, left, top + 0.4, width, bars), max([1, *counts])
        panel.boxes((x - 0.35, x + 0.35), (0, counts), colours or GREY)
        matrix = Panel(canvas, left, dots, width, ROW * 0.8 * len(sites))
        every_x, every_y = np.indices((len(shown), len(sites))).reshape(2, -1)
        matrix.dots(every_x, every_y, "#e4e4e4", markersize=5)
        for column, (members, count) in enumerate(shown):
            place = (column + 0.5) / columns, count / most + 0.06
            panel.write(*place, f"{count:,}", ha="center", size=SMALL - 1)
            rows = [sites.index(site) for site in members]
            matrix.line([column] * len(rows), rows, colours[column], marker="o", markersize=5)
        across = -0.5, max(columns, 1) - 0.5
        panel.scale(across, (0, most), None, None)
        matrix.scale_rows(across, len(sites), None)
        named = [f"{site} ({len(getattr(each, score)):,})" for site, each in lists.items()]
        canvas.write_column(left - 0.1, dots, ROW * 0.8, named)
    if supersets:
        both = len(supersets.common_risk_factors)
        parts = {
            "Chi-square only": (len(supersets.intersect_chi_square) - both, "#a6cee3"),
            "Both: common risk factors": (both, BLUE),
            "PNF only": (len(supersets.intersect_pnf) - both, "#fdbf6f"),
        }
        title = f"C. The intersect superset: {len(supersets.intersect):,} features"
        canvas.write(0, 2 * block + 0.1, title, weight="bold")
        panel = Panel(canvas, 0, 2 * block + 0.25, canvas.width, 0.2)
        sizes, fills = zip(*parts.values(), strict=True)
        edges = np.cumsum([0, *sizes])
        panel.boxes((edges[:-1], edges[1:]), (0, 1), fills)
        panel.scale((0, max(sum(sizes), 1)), (0, 1), None, None)
        key = [
            Line2D([], [], color=fill, marker="s", ms=6, ls="", label=f"{name} ({size:,})")
            for name, (size, fill) in parts.items()
        ]
        canvas.key(2 * block + 0.55, key)
    return canvas


def case_mix(results: Tables, view: View) -> Canvas:
    sites = list(results.study.sites)
    people = of_problem(results.people, view)

    def across(item: str, column: str) -> np.ndarray:
        lines = people[people["item"] == item]
        return lines.set_index("site")[column].reindex(sites).to_numpy(float)

    columns = {
        "With the outcome, %": across("events", "percent"),
        "Age (years), mean ± SD": across("age", "mean"),
        "Female, %": across("female", "percent"),
    }
    cells = results.model_cells(replace(view, group=TARGET, recalibrated=False))
    measured = {
        name: np.array([getattr(cells.get(site), name, np.nan) for site in sites])
        for name in ("log_odds_sd", "model_based_c", "auroc")
    }
    caption, notes = f"{problem_label(results.study, view)} · from banded counts", []
    if context := not np.isnan(measured["log_odds_sd"]).all():
        columns["SD of the log odds"] = measured["log_odds_sd"]
        columns["c-statistic"] = measured["model_based_c"]
        caption += f" · model: {model_label(view.key())}"
        notes.append(
            "The model-based c-statistic is what the case mix allows if the model is right. "
            "An AUROC below it points to the model; a low value of both, to the case mix."
        )
    left, width, height = widest(sites, SMALL) + 0.15, 1.4, ROW * len(sites)
    bottom = 0.25 + height + (0.5 if context else 0.2)
    canvas = Canvas(left + width * len(columns), bottom, "Case mix", caption, notes)
    rows = np.arange(len(sites))
    canvas.write_column(left - 0.08, 0.25, ROW, sites)
    for column, (title, values) in enumerate(columns.items()):
        x = left + width * column
        canvas.write(x + (width - 0.25) / 2, 0.1, title, ha="center", weight="bold", size=SMALL)
        panel = Panel(canvas, x, 0.25, width - 0.25, height)
        panel.dots(values, rows, BLUE, markersize=4)
        limits: tuple[float, float] = 0, np.nanmax([*values, 0.01]) * 1.12
        if title.startswith("Age"):
            ends = values + np.outer([-1, 1], across("age", "sd"))
            panel.across(rows, ends[0], ends[1], BLUE)
            limits = limits_of(ends)
        elif title == "c-statistic":
            panel.dots(measured["auroc"], rows, VERMILION, "x", markersize=4)
            limits = limits_of([values, measured["auroc"]], 0.1)
        panel.across(rows, *limits, FAINT, linewidth=0.4, zorder=0)
        panel.scale_rows(limits, len(sites))
    if context:
        expected = Line2D([], [], color=BLUE, marker="o", ls="", label="Model-based c-statistic")
        observed = Line2D([], [], color=VERMILION, marker="x", ls="", label="Observed AUROC")
        canvas.key(0.25 + height + 0.3, [expected, observed])
    return canvas
