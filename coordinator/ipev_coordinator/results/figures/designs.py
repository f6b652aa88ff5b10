"""The comparison of validation designs: estimates by outcome, and their optimism."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cbook import boxplot_stats
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ipev_coordinator.results.figures.canvas import (
    BLUE,
    COLOURS,
    FAINT,
    GREEN,
    GREY,
    INK,
    VERMILION,
    Canvas,
)
from ipev_coordinator.results.figures.panel import Panel, limits_of
from ipev_coordinator.results.figures.words import SMALL, widest
from ipev_coordinator.results.tables.comparisons import OPTIMISM_METRICS, OUTCOME_COUNTS
from ipev_coordinator.results.tables.labels import ROWS, design_label, model_label
from ipev_coordinator.results.tables.metrics import METRICS
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, is_internal_estimate, of_model
from ipev_protocol.study.designs import Design
from ipev_protocol.study.questions import TARGET

MOST_SITES_APART = 3
OPTIMISM = "Internal minus external performance"
EXTERNAL_STYLES: list[dict[str, Any]] = [
    {"marker": "x", "color": INK},
    {"marker": "v", "color": "#9a9a9a"},
    {"marker": "+", "color": GREEN},
]


def _designs(results: Tables) -> list[Design]:
    return list(dict.fromkeys(design for design, _ in results.study.splits))


def _by_site(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    if table["validated_at"].nunique() > MOST_SITES_APART:
        return [("all other sites", table)]
    return list(table.groupby("validated_at"))


def estimates(results: Tables, view: View, metric: str) -> Canvas:
    """Outcomes from the rarest to the most common, with a row for each number of folds."""
    cells = of_model(results.cells, view)
    cells = cells[(cells["group"] == TARGET) & ~cells["recalibrated"] & cells[metric].notna()]
    people = results.people.query("item == 'events'")
    cells, people = (
        each[(each["target"] == view.target) & (each["risk_window"] == view.risk_window)]
        for each in (cells, people)
    )
    events = people[people["site"] == view.developed_at].set_index("outcome")["count"].dropna()
    outcomes = sorted(set(cells["outcome"]), key=lambda name: (events.get(name, 0), name))
    labels = [f"{name} ({events[name]:,})" if name in events else name for name in outcomes]
    designs, repeats = _designs(results), cells["repeat"].max()
    has_test = cells["design"].map({design.name: bool(design.test) for design in designs})
    # Within an outcome, designs without a test set stand on the left, and repeats side by side.
    x = cells["outcome"].map(outcomes.index) + 0.07 + 0.45 * has_test.astype(float)
    cells = cells.assign(x=x + 0.41 * (cells["repeat"] - 0.5) / repeats, has_test=has_test)

    folds = sorted({design.folds for design in designs})
    left, high, gap = 0.6, 1.15, 0.12
    width = max(5.2, len(outcomes) * max(0.3, 0.09 * repeats))
    bottom, below = len(folds) * (high + gap) - gap, widest(labels, SMALL) * 0.72 + 0.2
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"}
    if widest(labels, SMALL) < width / len(outcomes) - 0.05:
        slant, below = {"ha": "center"}, 0.25
    else:
        left = max(left, widest(labels[:1], SMALL) * 0.72 - width / len(outcomes) / 2)
    note = "Outcomes are ordered by their events at the developing site. Each dot is one repeat."
    if metric == "auroc":
        note += " Bars: 95% CI on a test set; mean ± 1.96 SD over the folds in cross-validation."
    if any(design.name == "none" for design in designs):
        note += " With neither folds nor a test set, the estimate is optimistic."
    canvas = Canvas(
        left + width + 0.3,
        bottom + below + 0.2,
        f"{METRICS[metric].label} by validation design and outcome",
        f"Model: {model_label(view.key())} · external: {ROWS[view.rows]}",
        [note],
    )
    external = _by_site(cells[~cells["internal"] & (cells["rows"] == view.rows)])
    internal = cells[is_internal_estimate(cells)]
    low, top = cells[metric].min(), cells[metric].max()
    margin = 0.12 * (top - low) + 0.001
    for row, count in enumerate(folds):
        names = [design.name for design in designs if design.folds == count]
        y = row * (high + gap)
        panel = Panel(canvas, left, y, width, high)
        odd = np.arange(1, len(outcomes), 2)
        panel.boxes((odd, odd + 1), (low - margin, top + margin), "#f3f3f3", zorder=0)
        for (_, visits), style in zip(external, EXTERNAL_STYLES, strict=False):
            shown = visits[visits["design"].isin(names)]
            panel.dots(shown["x"], shown[metric], mew=0.6, **style)
        for tested, shown in internal[internal["design"].isin(names)].groupby("has_test"):
            colour = VERMILION if tested else BLUE
            if metric == "auroc":
                panel.upright(
                    shown["x"], shown["auroc_lower"], shown["auroc_upper"], colour, lw=0.6
                )
            panel.dots(shown["x"], shown[metric], colour, ms=2.6)
        panel.scale((0, len(outcomes)), (low - margin, top + margin), x_ticks=False)
        label = f"{count}-fold CV" if count else "No CV"
        canvas.write_sideways(left + width + 0.14, y + high / 2, label, 270, weight="bold")
    canvas.write_sideways(left - 0.53, bottom / 2, METRICS[metric].label)
    for column, label in enumerate(labels):
        middle = left + width * (column + 0.5) / len(outcomes)
        canvas.write(middle, bottom + 0.1, label, size=SMALL, **slant)
    key = [
        Line2D([], [], color=BLUE, marker="o", ls="", label="Internal, no test set"),
        Line2D([], [], color=VERMILION, marker="o", ls="", label="Internal, test set"),
    ]
    for (site, _), style in zip(external, EXTERNAL_STYLES, strict=False):
        key.append(Line2D([], [], ls="", label=f"At {site}", **style))
    canvas.key(bottom + below + 0.05, key)
    return canvas


def optimism(results: Tables, view: View) -> Canvas:
    table = of_model(results.optimism, view)
    return _box_plots(results, view, {"": table}, OPTIMISM)


def optimism_by_count(results: Tables, view: View) -> Canvas:
    table = of_model(results.optimism, view)
    strata = {f"Events: {name}": table[table["outcome_count"] == name] for name in OUTCOME_COUNTS}
    strata = {name: rows for name, rows in strata.items() if len(rows)}
    return _box_plots(results, view, strata, f"{OPTIMISM}, by outcome count")


def _box_plots(results: Tables, view: View, strata: dict[str, pd.DataFrame], title: str) -> Canvas:
    names = [design.name for design in _designs(results)]
    every = pd.concat(strata.values())
    sites = _by_site(every)
    left, width = widest(map(design_label, names), SMALL) + 0.15, 1.9
    row = 0.12 + 0.09 * len(sites)
    block = row * len(names) + 0.55
    canvas = Canvas(
        left + width * len(OPTIMISM_METRICS),
        block * len(strata) + 0.3,
        title,
        f"Model: {model_label(view.key())} · over outcomes and repeats",
        [
            "Boxes: median and quartiles; whiskers: 1.5 times the box. For AUROC and AUPRC, above "
            "0 is optimism. For the E-statistic, below 0 is worse calibration elsewhere."
        ],
    )
    for part, (heading, table) in enumerate(strata.items()):
        top = part * block + 0.25
        canvas.write(0, top - 0.13, heading, weight="bold", size=SMALL)
        canvas.write_column(left - 0.08, top, row, map(design_label, names))
        for column, metric in enumerate(OPTIMISM_METRICS):
            x, values = left + width * column, f"{metric}_difference"
            label = METRICS[metric].label
            canvas.write(x + width / 2 - 0.1, top - 0.13, label, ha="center", weight="bold")
            panel = Panel(canvas, x, top, width - 0.2, row * len(names))
            panel.across(np.arange(1, len(names)) - 0.5, -1, 1, FAINT, linewidth=0.4)
            panel.rule("x", 0, GREY, linestyle="--")
            for place, (_, visits) in enumerate(sites):
                rows = visits[visits.index.isin(table.index)]
                samples = [rows.loc[rows["design"] == name, values].to_numpy() for name in names]
                offset = 0.76 * ((place + 0.5) / len(sites) - 0.5)
                _boxes(panel, samples, offset, 0.62 / len(sites), COLOURS[place])
            panel.scale_rows(limits_of([0, *every[values]]), len(names))
    key = [Patch(color=c, label=f"At {site}") for (site, _), c in zip(sites, cycle(COLOURS))]
    canvas.key(block * len(strata) + 0.1, key)
    return canvas


def _boxes(
    panel: Panel, samples: list[np.ndarray], offset: float, size: float, colour: str
) -> None:
    found = {row + offset: boxplot_stats(each)[0] for row, each in enumerate(samples) if len(each)}
    if not found:
        return
    y, stats = np.array(list(found)), pd.DataFrame(found.values())
    panel.across(y, stats["whislo"], stats["whishi"], colour, linewidth=0.7)
    panel.boxes((stats["q1"], stats["q3"]), (y - size / 2, y + size / 2), colour, zorder=2)
    panel.upright(stats["med"], y - size / 2, y + size / 2, INK, linewidth=1, zorder=3)
    beyond = np.repeat(y, stats["fliers"].map(len))
    panel.dots(np.concatenate(stats["fliers"]), beyond, colour, markersize=1.3)
