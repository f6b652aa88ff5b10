"""Heatmaps: models by sites, and predictors by sites."""

import math
from collections import defaultdict
from dataclasses import replace

import pandas as pd
from matplotlib.collections import PathCollection
from matplotlib.patches import Patch
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from ipev_coordinator.results.figures.canvas import (
    GREY,
    INK,
    Canvas,
)
from ipev_coordinator.results.figures.words import SIZE, SMALL, printable, widest
from ipev_coordinator.results.tables.features import prevalence
from ipev_coordinator.results.tables.heatmap import (
    INTERNAL,
    MEANS,
    MOST_SITES_AT_FULL_SIZE,
    Block,
    Cell,
    Heatmap,
    Row,
    Scale,
    colour_at,
    heatmap,
)
from ipev_coordinator.results.tables.labels import model_label, problem_label
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, in_split, of_model

# Fill, hatching and its colour.
LOOKS = {
    "ok": ("#f2f2f2", "", "#f2f2f2"),
    "withheld": ("#ececec", "////", "#c4c4c4"),
    "failed": ("#fdeee6", "xxxx", "#f3bd9f"),
    "pending": ("#ffffff", "...", "#c9d5e2"),
    "none": ("#f7f7f7", "", "#f7f7f7"),
    "": ("none", "", "none"),
}
Square = list[tuple[float, float]]


def models(results: Tables, view: View, difference: bool = False) -> Canvas:
    return _draw(heatmap(results, view, difference))


def predictors(results: Tables, view: View) -> Canvas:
    view = results.linear_view(view)
    table, sites = prevalence(results.network, view.released), list(results.study.sites)
    released = replace(view, developed_at=view.released.developed_at)
    cells = of_model(in_split(results.cells, view), released)
    lacking = cells[cells["auroc"].isna() & ~cells["validated_at"].isin(table["site"])]
    reasons = lacking.groupby("validated_at")["reason"].first()

    def cell(percent: float | None, site: str) -> Cell:
        if percent is None:
            return Cell(reasons.get(site, "not_measured"))
        return Cell("few_carriers") if pd.isna(percent) else Cell("ok", percent)

    rows = []
    for (_, name), lines in table.groupby(["covariate_id", "name"]):
        percents = dict(zip(lines["site"], lines["percent"], strict=True))
        rows.append(Row(printable(name, 70), [cell(percents.get(site), site) for site in sites]))
    rows.sort(key=lambda row: -row.means[0] if row.means[0] > 0 else 0)
    title = "How common the model's main predictors are at each site"
    caption = f"{problem_label(results.study, view)} · model: {model_label(view.released)}"
    caption += " · from banded counts"
    caption += " · for an age, count or score, the share above zero"
    scale = Scale(title, "% of people", 1)
    return _draw(Heatmap(scale, caption, sites, [Block("", rows)], of_models=False))


def _draw(grid: Heatmap) -> Canvas:
    compact = len(grid.sites) > MOST_SITES_AT_FULL_SIZE
    wide, high, size = (0.3, 0.17, 6) if compact else (0.68, 0.3 if grid.of_models else 0.2, SIZE)
    if not compact and widest(grid.sites) < 0.8:
        wide = max(wide, widest(grid.sites) + 0.08)
    labels = [row.label for block in grid.blocks for row in block.rows]
    left = widest(labels, size) + (0.32 if grid.of_models else 0.08)
    right = left + wide * len(grid.sites)
    slanted = widest(grid.sites, size) > wide - 0.06
    heading = widest(grid.sites, size) * (1 if compact else 0.72) + 0.1 if slanted else 0.2
    # A tall block is far from the top of the page, and so repeats the sites' names.
    repeated = compact and len(grid.blocks[0].rows) > MOST_SITES_AT_FULL_SIZE
    top, gap = 0.25 + heading, 0.27 if grid.of_models else 0
    bottom = top + sum(gap + high * len(block.rows) for block in grid.blocks)
    bottom += repeated * (heading + 0.1) * (len(grid.blocks) - 1)
    means = [right + 0.32, right + 0.9] if grid.of_models else []
    scale = right + (1.35 if grid.of_models else 0.25)
    legend = _legend(grid, compact)
    width = max(scale + 0.85, widest([str(each.get_label()) for each in legend], SMALL) + 0.45)
    canvas = Canvas(width, bottom + 0.15 + 0.15 * len(legend), grid.scale.title, grid.caption)

    def name_columns(y: float) -> None:
        slant = {"rotation": 90 if compact else 45}
        style = slant if slanted else {"ha": "center"}
        for column, site in enumerate(grid.sites):
            x = left + wide * (column + 0.5)
            canvas.write(x, y - (0.03 if slanted else 0.08), site, size=size, **style)
        for x, name in zip(means, MEANS, strict=False):
            for line, word in enumerate(reversed(name.split())):
                canvas.write(x, y - 0.08 - 0.12 * line, word, ha="center", size=SMALL)

    across = "Validated at" if grid.of_models else "Site"
    canvas.write((left + right) / 2, 0.08, across, ha="center")
    if grid.of_models:
        canvas.write_sideways(0.05, (top + bottom) / 2, "Developed at")
    placed, y = [], top
    for position, block in enumerate(grid.blocks):
        if repeated or position == 0:
            name_columns(y := y + (heading + 0.1) * (position > 0))
        canvas.write(left, y + gap - 0.11, block.title, weight="bold")
        y += gap
        for row in block.rows:
            canvas.write(left - 0.06, y + high / 2, row.label, ha="right", size=size)
            placed += [(left + wide * column, y, cell) for column, cell in enumerate(row.cells)]
            for x, mean in zip(means, row.means, strict=False):
                text = grid.scale.number(mean)
                canvas.write(x, y + high / 2, text, ha="center", size=size, weight="bold")
            y += high
    _paint(canvas, grid, placed, wide, high, compact)
    if any(not math.isnan(cell.value) for cell in grid.cells):
        _colour_bar(canvas, grid, scale, top + gap, min(bottom - top - gap, 2.4))
    if legend:
        canvas.key(bottom + 0.15, legend, columns=1)
    return canvas


def _square(x: float, y: float, wide: float, high: float, inset: float = 0) -> Square:
    left, right, top, bottom = x + inset, x + wide - inset, y + inset, y + high - inset
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _paint(
    canvas: Canvas,
    grid: Heatmap,
    placed: list[tuple[float, float, Cell]],
    wide: float,
    high: float,
    compact: bool,
) -> None:
    (low, top), palette = grid.limits, grid.scale.palette
    squares, fills, empty, words = [], [], defaultdict(list), defaultdict(list)
    for x, y, cell in placed:
        square, ink = _square(x, y, wide, high, 0.006), INK
        if math.isnan(cell.value):
            empty[STATUSES[cell.status].look].append(square)
        else:
            fill, ink = colour_at(palette, (cell.value - low) / (top - low))
            squares.append(square)
            fills.append(fill)
        words[_text(cell, grid, compact), ink].append((x + wide / 2, y + high / 2))
    canvas.shapes(squares, facecolors=fills, linewidths=0)
    for look, members in empty.items():
        fill, hatch, edge = LOOKS[look]
        canvas.shapes(members, facecolors=fill, edgecolors=edge, hatch=hatch, linewidths=0.4)
    for inset, colour in ((0.022, "white"), (0.008, "black")):
        diagonal = [_square(x, y, wide, high, inset) for x, y, cell in placed if cell.internal]
        thickness = 0.8 if compact else 1.4
        canvas.shapes(diagonal, facecolors="none", edgecolors=colour, linewidths=thickness)
    for (text, ink), centres in words.items():
        if compact:
            _stamp(canvas, text, centres, ink)
        else:
            for x, y in centres:
                canvas.write(x, y, text, ha="center", color=ink, size=SIZE - (len(text) > 8) * 1.5)


def _stamp(canvas: Canvas, text: str, centres: list[tuple[float, float]], ink: str) -> None:
    """Repeat one outline of a text, which for thousands of cells is far faster than text."""
    outline = TextPath((0, 0), text, size=min(6, 33 / len(text)))
    centred = Affine2D().translate(-widest([text], min(6, 33 / len(text))) * 36, -2.1).scale(1 / 72)
    stamps = PathCollection(
        [outline.transformed(centred)],
        offsets=centres,
        offset_transform=canvas.inches,
        facecolors=ink,
        linewidths=0,
    )
    stamps.set_transform(canvas.dpi_scale_trans)
    canvas.add_artist(stamps)


def _text(cell: Cell, grid: Heatmap, compact: bool) -> str:
    return "<0.1" if not grid.of_models and cell.value < 0.1 else grid.scale.text(cell, compact)


def _legend(grid: Heatmap, compact: bool) -> list[Patch]:
    entries = []
    if any(cell.internal for cell in grid.cells):
        entries.append(Patch(facecolor="white", edgecolor="black", linewidth=1.4, label=INTERNAL))
    for look, label in grid.key(compact):
        fill, hatch, edge = LOOKS[look]
        entries.append(Patch(facecolor=fill, edgecolor=edge, hatch=hatch, label=label))
    return entries


def _colour_bar(canvas: Canvas, grid: Heatmap, x: float, y: float, height: float) -> None:
    steps = 48
    squares = [_square(x, y + height * step / steps, 0.12, height / steps) for step in range(steps)]
    fills = [colour_at(grid.scale.palette, 1 - (step + 0.5) / steps)[0] for step in range(steps)]
    canvas.shapes(squares, facecolors=fills, edgecolors=fills, linewidths=0.3)
    low, high = grid.limits
    for share in (0, 0.5, 1):
        text = grid.scale.number(high - share * (high - low))
        canvas.write(x + 0.16, y + height * share, text, size=SMALL, color=GREY)
    canvas.write_sideways(x + 0.74, y + height / 2, grid.scale.label)
