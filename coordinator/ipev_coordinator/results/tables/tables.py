"""A study's verified results, as pandas tables."""

from dataclasses import astuple, replace
from functools import cached_property
from typing import Any

import pandas as pd

from ipev_coordinator.results.tables import comparisons, features, populations
from ipev_coordinator.results.tables.cells import METRICS_COLUMNS, cell_table
from ipev_coordinator.results.tables.curves import risk_curves
from ipev_coordinator.results.tables.fairness import fairness_table
from ipev_coordinator.results.tables.feasibility import feasibility
from ipev_coordinator.results.tables.follow_up import follow_up, risks
from ipev_coordinator.results.tables.network import Network
from ipev_coordinator.results.tables.pooling import pooled_table
from ipev_coordinator.results.tables.quality import data_quality
from ipev_coordinator.results.tables.sample_size import sample_size_table
from ipev_coordinator.results.tables.squares import Squares
from ipev_coordinator.results.tables.statuses import MEASURED
from ipev_coordinator.results.tables.thresholds import threshold_table
from ipev_coordinator.results.tables.views import (
    View,
    best_view,
    choices,
    choose_view,
    in_view,
    of_recipe,
    ranking,
)
from ipev_protocol.errors import IpevError
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.study.problems import Problem
from ipev_protocol.trust.signing import fingerprint


class Tables:
    """Methods that take `**view` accept the fields of `View`, such as `outcome=` or `metric=`.

    What is left out is filled in with the model that travels best.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.study = network.study
        self._cells_by_model: dict[View, dict[ModelKey, dict[str, Any]]] = {}
        self._rankings: dict[View, pd.DataFrame] = {}

    def __repr__(self) -> str:
        waiting = "" if self.is_complete else ", still running"
        return f"<Results of {self.study.name}: {len(self.cells):,} cells{waiting}>"

    @property
    def lead_fingerprint(self) -> str:
        return fingerprint(self.study.lead)

    @property
    def is_complete(self) -> bool:
        return not any(step.is_open for step in self.network.steps())

    @property
    def simulated_sites(self) -> list[str]:
        return self.sites.loc[self.sites["simulated"], "site"].tolist()

    @cached_property
    def cells(self) -> pd.DataFrame:
        """`metrics`, with the released tables from which curves are drawn."""
        return cell_table(self.network)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self.cells[METRICS_COLUMNS]

    @cached_property
    def features(self) -> pd.DataFrame:
        return features.feature_table(self.network)

    @cached_property
    def models(self) -> pd.DataFrame:
        return features.model_table(self.network)

    @cached_property
    def pooled(self) -> pd.DataFrame:
        return pooled_table(self.cells)

    @cached_property
    def sites(self) -> pd.DataFrame:
        return populations.site_table(self.network)

    @cached_property
    def people(self) -> pd.DataFrame:
        return populations.people(self.network)

    @cached_property
    def table1(self) -> pd.DataFrame:
        return self.people.drop(columns="item")

    @cached_property
    def attrition(self) -> pd.DataFrame:
        return populations.attrition(self.network)

    @cached_property
    def feasibility(self) -> pd.DataFrame:
        return feasibility(self.network)

    @cached_property
    def data_quality(self) -> pd.DataFrame:
        return data_quality(self.network)

    @cached_property
    def follow_up(self) -> pd.DataFrame:
        return follow_up(self.network)

    @cached_property
    def risks(self) -> pd.DataFrame:
        return risks(self.network)

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        return threshold_table(self.study, self.cells)

    @cached_property
    def fairness(self) -> pd.DataFrame:
        return fairness_table(self.study, self.cells)

    @cached_property
    def sample_size(self) -> pd.DataFrame:
        return sample_size_table(self.network, self.cells)

    @cached_property
    def table2(self) -> pd.DataFrame:
        return comparisons.table2(self.cells, self._compared_rows)

    @cached_property
    def paired_tests(self) -> pd.DataFrame:
        return comparisons.paired_tests(self.cells, self._compared_rows)

    @cached_property
    def optimism(self) -> pd.DataFrame:
        return comparisons.optimism(self.cells, self.people, self._compared_rows)

    @property
    def _compared_rows(self) -> str:
        """The rows on which every model of the study is validated."""
        return choices(self.network)["rows"][0]

    def view(self, **view: Any) -> View:
        return choose_view(self.network, self.cells, self.ranked, **view)

    def best_for(self, problem: Problem, view: View) -> View:
        """Like the view, but for this problem's best model."""
        usual = replace(view, **vars(problem), rows=self._compared_rows)
        return best_view(self.network, self.cells_of(usual), self.ranked, usual, {})

    def ranking(self, **view: Any) -> pd.DataFrame:
        """The data-driven models by external AUROC, adjusted for the sites that each one met."""
        return self.ranked(self.view(**view)).copy()

    def matrix(self, **view: Any) -> pd.DataFrame:
        """One metric of one kind of model: development site by validation site."""
        chosen = self.view(**view)
        cells = of_recipe(in_view(self.cells, chosen), chosen.recipe)
        return cells.pivot(index="developed_at", columns="validated_at", values=chosen.metric)

    def coefficients(self, **view: Any) -> pd.DataFrame:
        return features.coefficients(self.network, self.view(**view).released)

    def prevalence(self, **view: Any) -> pd.DataFrame:
        return features.prevalence(self.network, self.view(**view).released)

    def curves(self, validated_at: str, **view: Any) -> pd.DataFrame:
        """The points of one cell's calibration, ROC, precision-recall and decision curves."""
        chosen = self.view(**view)
        cell = self.model_cells(chosen).get(validated_at)
        if cell is None or not hasattr(cell.risk_table, "shape"):
            raise IpevError(
                f"There is no risk table for this model at {validated_at!r}. Sites release one "
                "for the first repeat of each cell whose status is ok."
            )
        return pd.DataFrame(risk_curves(cell.risk_table, cell.observed_risk))

    @cached_property
    def squares(self) -> Squares:
        return Squares(self.network, self.cells)

    @cached_property
    def _places(self) -> list[dict[Any, Any]]:
        """The rows of each problem in `cells` and `pooled`, so that none searches them all."""
        return [each.groupby(Problem.columns()).indices for each in (self.cells, self.pooled)]

    def cells_of(self, problem: Problem) -> pd.DataFrame:
        return self.cells.take(self._places[0].get(astuple(Problem.of(problem)), []))

    def pooled_of(self, problem: Problem) -> pd.DataFrame:
        return self.pooled.take(self._places[1].get(astuple(Problem.of(problem)), []))

    def ranked(self, view: View) -> pd.DataFrame:
        if (shared := _any_model(view)) not in self._rankings:
            self._rankings[shared] = ranking(self.cells_of(view), self.pooled_of(view), view)
        return self._rankings[shared]

    def model_cells(self, view: View) -> dict[str, Any]:
        """The view's one model at each site, in the order of the roster."""
        if (shared := _any_model(view)) not in self._cells_by_model:
            found = self._cells_by_model[shared] = {}
            order = {site: place for place, site in enumerate(self.study.sites)}
            rows = in_view(self.cells_of(view), view).itertuples()
            for row in sorted(rows, key=lambda row: order[row.validated_at]):
                found.setdefault(ModelKey.of(row), {})[row.validated_at] = row
        return self._cells_by_model[shared].get(view.key(), {})

    def external_cells(self, view: View) -> dict[str, Any]:
        """Those with a result, at sites that had no part in the model."""
        cells = self.model_cells(view).items()
        return {site: it for site, it in cells if not it.internal and it.status in MEASURED}

    def origins_by_rank(self, view: View) -> list[str]:
        """Where the view's model comes from, and then the others of its kind, best first."""
        ranked = of_recipe(self.ranked(view), view.recipe)
        return list(dict.fromkeys([view.developed_at, *ranked["developed_at"]]))

    def linear_view(self, view: View) -> View:
        """Trees have no coefficients to draw, so the best LASSO model stands in for them."""
        development = self.network.developments.get(view.key())
        if development is None or development.model.kind == "linear":
            return view
        lassos = self.ranked(view).query("model == 'lasso'")
        best = lassos[["model", "feature_set", "developed_at"]].head(1).to_dict("records")
        return replace(view, **best[0]) if best else view


def _any_model(view: View) -> View:
    return replace(view, model="", feature_set="", developed_at="", metric="")
