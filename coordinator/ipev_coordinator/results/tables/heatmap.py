"""The IPEV heatmap as plain values, for the terminal, the figure and the page to draw."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ipev_coordinator.results.tables.labels import as_released, number, origin_label, recipe_label
from ipev_coordinator.results.tables.metrics import METRICS
from ipev_coordinator.results.tables.network import Network
from ipev_coordinator.results.tables.statuses import LARGE_UNRECORDED_WEIGHT, STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, recipes_of
from ipev_protocol.study.definition import AGE_SEX_SET, IMPORTED, PARSIMONIOUS_SET, Study
from ipev_protocol.study.learners import FEDERATED
from ipev_protocol.study.problems import Problem

# Viridis, and ColorBrewer's orange to purple: both read well with any colour vision.
SEQUENTIAL = (
    "#440154",
    "#46327e",
    "#365c8d",
    "#277f8e",
    "#1fa187",
    "#4ac16d",
    "#a0da39",
    "#fde725",
)
DIVERGING = ("#b35806", "#f1a340", "#fee0b6", "#f7f7f7", "#d8daeb", "#998ec3", "#542788")

MEANS = ("Mean", "External mean")
MOST_SITES_AT_FULL_SIZE = 12
# In a small cell, these stand for the words of a status.
LETTERS = {"ok": "0", "withheld": "W", "failed": "F", "pending": "P", "none": "–"}
INTERNAL = "Internal validation, at a site that developed the model."
FLAGGED = (
    f"* {LARGE_UNRECORDED_WEIGHT:.0%} or more of the model's weight is on features unrecorded at "
    "this site."
)


class Cell(NamedTuple):
    """A coarse value was released with one decimal fewer than usual."""

    status: str
    value: float = math.nan
    flagged: bool = False
    is_coarse: bool = False
    internal: bool = False

    @property
    def marks(self) -> str:
        return STATUSES[self.status].mark + "*" * self.flagged

    def key(self, compact: bool = False) -> list[tuple[str, str]]:
        """What the key must say of it: a look to show, if any, and a sentence."""
        status = STATUSES[self.status]
        if math.isnan(self.value):
            name = LETTERS[status.look] if compact else status.short
            return [(status.look, f"{name}: {status.reason}")]
        lines = [f"{status.mark} {status.reason}"] * bool(status.mark) + [FLAGGED] * self.flagged
        return [("", line) for line in lines]


class Row(NamedTuple):
    label: str
    cells: list[Cell]

    @property
    def means(self) -> list[float]:
        values, internal = np.array([(it.value, it.internal) for it in self.cells]).T
        return list(map(float, row_means(values, internal > 0)))


class Block(NamedTuple):
    title: str
    rows: list[Row]


class Scale(NamedTuple):
    """`ideal` is the middle of a diverging scale, and None for a sequential one."""

    title: str
    label: str
    decimals: int
    ideal: float | None = None
    high_is_good: bool = True
    signed: bool = False

    @staticmethod
    def of(name: str, difference: bool) -> "Scale":
        _, label, best, decimals = METRICS[name]
        if difference:
            title = f"{label} minus that of the site's own model"
            return Scale(title, f"Difference in {label}", decimals, 0.0, best != "low", signed=True)
        ideal = None if isinstance(best, str) else best
        return Scale(f"{label} of each model at each site", label, decimals, ideal, best != "low")

    @property
    def palette(self) -> tuple[str, ...]:
        colours = SEQUENTIAL if self.ideal is None else DIVERGING
        return colours if self.high_is_good else colours[::-1]

    def limits(self, lowest: Any, highest: Any) -> tuple[Any, Any]:
        """One scale serves every block, so that the baseline is seen for what it is."""
        least = 10.0**-self.decimals
        if self.ideal is None:
            return lowest, np.maximum(highest, lowest + least)
        reach = np.maximum(least, np.maximum(highest - self.ideal, self.ideal - lowest))
        return self.ideal - reach, self.ideal + reach

    def number(self, value: float) -> str:
        return number(value, self.decimals, self.signed)

    def text(self, cell: Cell, compact: bool = False) -> str:
        if math.isnan(cell.value):
            status = STATUSES[cell.status]
            return LETTERS[status.look] if compact else status.short
        decimals = self.decimals - (cell.is_coarse or (compact and self.decimals > 2))
        return number(cell.value, as_released(cell.value, decimals), self.signed) + cell.marks


@dataclass(frozen=True)
class Heatmap:
    scale: Scale
    caption: str
    sites: list[str]
    blocks: list[Block]
    of_models: bool = True

    @property
    def cells(self) -> list[Cell]:
        return [cell for block in self.blocks for row in block.rows for cell in row.cells]

    @property
    def limits(self) -> tuple[float, float]:
        values = [cell.value for cell in self.cells if not math.isnan(cell.value)] or [0.5]
        return self.scale.limits(min(values), max(values))

    def key(self, compact: bool = False) -> list[tuple[str, str]]:
        lines = {line for cell in set(self.cells) for line in cell.key(compact)}
        return sorted(lines, key=lambda line: (not line[0], line[1]))


def row_means(values: np.ndarray, internal: np.ndarray) -> list[np.ndarray]:
    """Over all sites, as the IPEV paper has it, and over the external ones alone."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return [values.sum(-1, where=it) / it.sum(-1) for it in (known, known & ~internal)]


def colour_at(palette: tuple[str, ...], share: float) -> tuple[str, str]:
    """The fill at a share of the scale, and the colour of text that can be read on it."""
    position = min(max(share, 0), 1) * (len(palette) - 1)
    first = min(int(position), len(palette) - 2)
    ends = zip(*(bytes.fromhex(each[1:]) for each in palette[first : first + 2]), strict=True)
    red, green, blue = (round(a + (b - a) * (position - first)) for a, b in ends)
    light = 0.299 * red + 0.587 * green + 0.114 * blue > 112
    return f"#{red:02x}{green:02x}{blue:02x}", "#000000" if light else "#ffffff"


def blocks_of(study: Study, view: View) -> list[tuple[str, str]]:
    """A full model, the network's, the small one, the existing ones and the baseline."""
    recipes = recipes_of(study, view)
    full = [each for each in recipes if each[1] not in (PARSIMONIOUS_SET, IMPORTED, AGE_SEX_SET)]
    shown = [view.recipe] if view.recipe in full else [*full[:1], view.recipe]
    model, feature_set = shown[0]
    shown.append(("lasso" if model == FEDERATED else FEDERATED, feature_set))
    beside = {PARSIMONIOUS_SET, AGE_SEX_SET, *([IMPORTED] if view.rows == "all" else [])}
    return [each for each in recipes if each in shown or each[1] in beside]


def block_label(network: Network, problem: Problem, recipe: tuple[str, str]) -> str:
    is_baseline = recipe[1] == AGE_SEX_SET
    return network.baseline_label(Problem.of(problem)) if is_baseline else recipe_label(*recipe)


def caption(results: Tables, view: View, difference: bool = False) -> str:
    study = results.study
    if not difference:
        return view.describe(study)
    if view.metric == "auroc" and results.squares.is_paired(view):
        return replace(view, rows="test").describe(study) + " · paired (DeLong)"
    parts = [view.describe(study)]
    if view.rows == "all":
        parts.append("against the own model's internal estimate, so on different people")
    if view.recalibrated:
        parts.append("a site's own model needs no recalibration, and is as developed")
    if study.comparators and len(study.splits) > 1:
        parts.append("an existing model meets the own model of the usual design")
    return " · ".join(parts)


def heatmap(results: Tables, view: View, difference: bool = False) -> Heatmap:
    network, squares = results.network, results.squares
    layer = squares.layer(view.metric, difference)

    def row(origin: str, recipe: tuple[str, str]) -> Row:
        key = view.key(origin, recipe)
        places, internal = squares.row(key, view)
        values = layer.take(places).to_numpy().tolist()
        cells = [Cell._make((*each, it)) for each, it in zip(values, internal, strict=True)]
        return Row(origin_label(key), cells)

    blocks = [
        Block(
            block_label(network, view, recipe), [row(it, recipe) for it in network.origins[recipe]]
        )
        for recipe in blocks_of(results.study, view)
    ]
    scale, sites = Scale.of(view.metric, difference), list(results.study.sites)
    return Heatmap(scale, caption(results, view, difference), sites, blocks)
