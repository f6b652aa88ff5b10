"""Every heatmap that the page's menus can choose. They share their rows, and rows their cells."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ipev_coordinator.results.tables.heatmap import (
    INTERNAL,
    MEANS,
    MOST_SITES_AT_FULL_SIZE,
    Cell,
    Scale,
    block_label,
    blocks_of,
    caption,
    colour_at,
    row_means,
)
from ipev_coordinator.results.tables.labels import (
    LEARNERS,
    ROWS,
    design_label,
    each_as_text,
    feature_set_label,
    model_label,
    origin_label,
)
from ipev_coordinator.results.tables.metrics import METRICS
from ipev_coordinator.results.tables.squares import NOWHERE
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, choices, recipes_of
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.study.definition import IMPORTED
from ipev_protocol.study.problems import Problem

SHADES = 64
# Each menu's title, and the words for a value. A menu offers what goes with those before it.
MENUS: dict[str, tuple[str, Any]] = {
    "target": ("Target", str),
    "outcome": ("Outcome", str),
    "risk_window": ("Risk window", str),
    "model": ("Learner", lambda name: LEARNERS.get(name, name)),
    "feature_set": ("Feature set", feature_set_label),
    "design": ("Design", design_label),
    "repeat": ("Repeat", str),
    "group": ("Group", str),
    "rows": ("People at other sites", ROWS.get),
    "recalibrated": ("Risks", {False: "as developed", True: "recalibrated"}.get),
    "metric": ("Measure", lambda name: METRICS[name].label),
    "difference": ("Show", {False: "values", True: "minus the site's own model"}.get),
}


class RowKey(NamedTuple):
    model: ModelKey
    group: str
    rows: str
    recalibrated: bool


class Grids:
    def __init__(self, results: Tables, featured: View) -> None:
        self.results, self.featured, self.study = results, featured, results.study
        measured = [name for name in METRICS if results.cells[name].notna().any()]
        self.allowed: dict[str, list[Any]] = choices(results.network) | {
            "metric": [it for it in METRICS if it in (*measured, "auroc", featured.metric)],
            "difference": [False, True] if results.network.meets_own_models else [False],
        }
        self.rows: dict[RowKey, int] = {}
        self._squares: list[tuple[list[int], list[bool]]] = []
        every = () if self.study.only_counts else self.study.problems
        self.grids = {view: self._blocks(view) for each in every for view in self._views(each)}

    def _views(self, problem: Problem) -> Iterator[View]:
        """A model that is always shown beside an earlier one is no choice of its own."""
        allowed, shown = self.allowed, []
        others = ("design", "repeat", "group", "rows", "recalibrated")
        for model, feature_set in recipes_of(self.study, problem):
            usual = replace(self.featured, **vars(problem), model=model, feature_set=feature_set)
            options = allowed | ({"rows": ["all"]} if feature_set == IMPORTED else {})
            if (
                blocks := blocks_of(self.study, replace(usual, rows=options["rows"][0]))
            ) not in shown:
                shown.append(blocks)
                for values in product(*(options[name] for name in others)):
                    fields: dict[str, Any] = dict(zip(others, values, strict=True))
                    yield replace(usual, **fields)

    def _blocks(self, view: View) -> dict[tuple[str, str], list[int]]:
        origins = self.results.network.origins
        recipes = blocks_of(self.study, view)
        return {it: [self._row(view.key(at, it), view) for at in origins[it]] for it in recipes}

    def _row(self, model: ModelKey, view: View) -> int:
        key = RowKey(model, view.group, view.rows, view.recalibrated)
        if key not in self.rows:
            self.rows[key] = len(self.rows)
            self._squares.append(self.results.squares.row(model, view))
        return self.rows[key]

    def for_the_page(self) -> dict[str, Any]:
        layers = product(self.allowed["metric"], self.allowed["difference"])
        shape = len(self.rows), 2, len(self.study.sites)
        places, internal = np.array(self._squares, int).reshape(shape).transpose(1, 0, 2)
        members = [[row for rows in it.values() for row in rows] for it in self.grids.values()]
        return {
            "menus": {
                name: [title, {_spelt(it): words(it) for it in self.allowed[name]}]
                for name, (title, words) in MENUS.items()
            },
            "featured": self._opening(),
            "sites": list(self.study.sites),
            "compact": len(self.study.sites) > MOST_SITES_AT_FULL_SIZE,
            "internal": INTERNAL,
            "rows": [
                {"label": origin_label(key.model), "name": model_label(key.model)}
                | {"model": [key.model.model, key.model.feature_set, key.model.developed_at]}
                | {"cells": cells, "internal": at_home}
                for key, (cells, at_home) in zip(self.rows, self._squares, strict=True)
            ],
            "grids": [self._grid(view, blocks) for view, blocks in self.grids.items()],
            "layers": [
                self._layer(it, minus, places, internal > 0, members) for it, minus in layers
            ],
        }

    def _opening(self) -> dict[str, str]:
        """The choice whose heatmap holds the featured model."""
        view = self.featured
        alike = (
            each
            for each, blocks in self.grids.items()
            if view.recipe in blocks
            and replace(each, model=view.model, feature_set=view.feature_set) == view
        )
        return _choice(next(alike, view)) | {"metric": view.metric, "difference": "false"}

    def _grid(self, view: View, blocks: dict[tuple[str, str], list[int]]) -> dict[str, Any]:
        results = self.results
        kinds = ((False, "auroc"), (True, "auroc"), (True, ""))
        return {
            "choice": _choice(view),
            "captions": [caption(results, replace(view, metric=m), minus) for minus, m in kinds],
            "blocks": [
                [block_label(results.network, view, it), rows] for it, rows in blocks.items()
            ],
        }

    def _layer(
        self,
        metric: str,
        difference: bool,
        places: np.ndarray,
        internal: np.ndarray,
        members: list[list[int]],
    ) -> dict[str, Any]:
        """One measure in every grid. Cells that look alike share an entry of `looks`."""
        scale, layer = Scale.of(metric, difference), self.results.squares.layer(metric, difference)
        compact = len(self.study.sites) > MOST_SITES_AT_FULL_SIZE
        entries = layer.groupby(list(layer), dropna=False, sort=False).ngroup()
        looks = map(Cell._make, layer[~entries.duplicated()].assign(at=False).to_numpy().tolist())
        values = layer["value"].to_numpy()[places]
        ends = []
        for pick in (np.fmin, np.fmax):
            of_rows = pick.reduce(values, axis=1, initial=np.nan)
            ends.append(np.array([pick.reduce(of_rows[it], initial=np.nan) for it in members]))
        limits = np.transpose(scale.limits(*ends))
        means = dict(zip(MEANS, row_means(values, internal), strict=True))
        return {
            "choice": {"metric": metric, "difference": _spelt(difference)},
            "title": scale.title,
            "caption": difference and 1 + (metric != "auroc"),
            "palette": [colour_at(scale.palette, it / (SHADES - 1)) for it in range(SHADES)],
            "looks": [
                [scale.text(it, compact), it.value, STATUSES[it.status].look, it.key(compact)]
                for it in looks
            ],
            "entries": entries.tolist()[:NOWHERE],
            "nowhere": int(entries.iloc[NOWHERE]),
            "means": {name: each_as_text(it, scale.number).tolist() for name, it in means.items()},
            "limits": limits.round(6).tolist(),
            "ends": each_as_text(limits, scale.number).tolist(),
        }


def _choice(view: View) -> dict[str, str]:
    return {name: _spelt(getattr(view, name)) for name in list(MENUS)[:-2]}


def _spelt(value: object) -> str:
    """As in an address."""
    return str(value).lower() if isinstance(value, bool) else str(value)
