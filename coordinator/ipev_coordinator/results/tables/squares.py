"""Where each cell stands in a heatmap, and what it shows there. Worked out for all at once."""

from dataclasses import astuple
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ipev_coordinator.results.tables.cells import MODEL
from ipev_coordinator.results.tables.network import Network
from ipev_coordinator.results.tables.statuses import MEASURED, STATUSES
from ipev_coordinator.results.tables.views import View, choices, is_internal_estimate, recipes_of
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.study.definition import IMPORTED
from ipev_protocol.study.learners import FEDERATED
from ipev_protocol.study.problems import Problem

NOWHERE = -1  # The place of a square that has no cell. Each layer ends with a row for it.
_WITH_VALUES = [name for name, status in STATUSES.items() if status.look == "ok"]
_FITTED = ("calibration_intercept", "calibration_slope", "calibration_in_the_large")
_SPLIT = [*Problem.columns(), "design", "repeat", "group"]


class Squares:
    def __init__(self, network: Network, cells: pd.DataFrame) -> None:
        self.study, self.cells = network.study, cells
        self._usual_design = choices(network)["design"][0]
        # The internal estimate stands in every view, whatever its external rows.
        rows = (
            cells["rows"]
            .mask(is_internal_estimate(cells), "")
            .mask(cells["internal"] & ~is_internal_estimate(cells), "unshown")
        )
        parts = [*(cells[name] for name in (*MODEL, "group", "recalibrated", "validated_at")), rows]
        self._keys = list(zip(*(each.tolist() for each in parts), strict=True))
        self._places = {key: place for place, key in enumerate(self._keys)}
        compared = cells.loc[cells["held_out_difference_status"].notna(), _SPLIT]
        self._paired = set(compared.itertuples(index=False, name=None))

    def row(self, key: ModelKey, view: View) -> tuple[list[int], list[bool]]:
        """For each site, the place of the model's cell, and whether the model is at home there."""
        start, places, internal = (*vars(key).values(), view.group, view.recalibrated), [], []
        for site in self.study.sites:
            home = self._places.get((*start, site, ""))
            places.append(
                self._places.get((*start, site, view.rows), NOWHERE) if home is None else home
            )
            internal.append(home is not None or site == key.developed_at)
        return places, internal

    def is_paired(self, view: View) -> bool:
        """Whether sites compared visiting models with their own, on the same people."""
        return (*astuple(Problem.of(view)), view.design, view.repeat, view.group) in self._paired

    def layer(self, metric: str, difference: bool) -> pd.DataFrame:
        """Each cell's status, value, flag and coarseness."""
        status, value = (self._difference if difference else self._plain)(metric)
        flagged = np.append(self.cells["unrecorded_flag"], False) & ~np.isnan(value)
        is_coarse = np.append(self.cells["decimals"] < 3, False) & (metric == "auroc")
        columns = {"status": status, "value": value, "flagged": flagged, "is_coarse": is_coarse}
        return pd.DataFrame(columns)

    @cached_property
    def _statuses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's status, whether it has values, and whether its model has predictors."""
        status = pd.Series([*self.cells["reason"], "not_planned"], dtype=object)
        has_values, is_measured = (status.isin(it).to_numpy() for it in (_WITH_VALUES, MEASURED))
        return status.to_numpy(), has_values, is_measured

    def _plain(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        status, has_values, is_measured = self._statuses
        value = np.where(has_values, np.append(self.cells[metric], np.nan), np.nan)
        why = "not_estimable" if metric in _FITTED else "not_measured"
        return np.where(np.isnan(value) & is_measured, why, status), value

    def _difference(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        (status, value), hosts = self._plain(metric), self._hosts
        is_known = ~np.isnan(value)
        status = np.where(is_known & np.isnan(value[hosts]), status[hosts], status)
        value = (value - value[hosts]).round(10)
        if metric == "auroc" and self._paired:
            cells = self.cells
            usual = cells[_SPLIT].replace({"design": {IMPORTED: self._usual_design}})
            is_paired = [it in self._paired for it in usual.itertuples(index=False, name=None)]
            own = cells["held_out_difference_status"].fillna("not_planned")
            own = own.mask((own == "ok") & cells["status"].isin(MEASURED), cells["status"])
            status[:-1] = np.where(is_paired, own, status[:-1])
            value[:-1] = np.where(is_paired, cells["held_out_difference"], value[:-1])
        is_host = is_known & (hosts == np.arange(len(hosts)))
        return np.where(is_host, "own_model", status), np.where(is_host, np.nan, value)

    @cached_property
    def _hosts(self) -> np.ndarray:
        """The place of the site's own model that each cell is measured against."""
        first = {astuple(it): recipes_of(self.study, it)[:1] for it in self.study.problems}

        def host(*key: Any) -> int:
            *problem, model, feature_set, design, repeat, _, group, _, site, _ = key
            if feature_set == IMPORTED:  # It has no twin, so it meets the site's full model.
                (model, feature_set), design = first[tuple(problem)][0], self._usual_design
            model = "lasso" if model == FEDERATED else model
            own = (*problem, model, feature_set, design, repeat, site, group, False, site, "")
            return self._places.get(own, NOWHERE)

        return np.array([*(host(*key) for key in self._keys), NOWHERE])
