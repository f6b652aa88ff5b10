"""A view picks the cells that belong side by side, and so keeps unlike results apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ipev_coordinator.results.tables.labels import ROWS, design_label, problem_label
from ipev_coordinator.results.tables.metrics import METRICS
from ipev_coordinator.results.tables.network import Network
from ipev_coordinator.results.tables.statuses import MEASURED
from ipev_protocol.errors import IpevError
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.plan import recipes
from ipev_protocol.study.definition import AGE_SEX_SET, ALL_SITES, IMPORTED, OTHER_SITES, Study
from ipev_protocol.study.learners import FEDERATED
from ipev_protocol.study.problems import Problem
from ipev_protocol.study.questions import TARGET

NOBODY = "nobody"  # Where no site develops and nothing is imported, a view still needs an origin.
BASELINE = ("lasso", AGE_SEX_SET)
_NAME = ["model", "feature_set", "developed_at"]  # What tells models apart within a view.


@dataclass(frozen=True)
class View(ModelKey):
    """`rows` applies to the external cells; the diagonal is always the internal estimate.

    `developed_at` picks the one model that curves, coefficients and the like are drawn for.
    """

    group: str
    rows: str
    recalibrated: bool
    metric: str

    @property
    def split(self) -> tuple[Problem, str, int]:
        return Problem.of(self), self.design, self.repeat

    def key(self, developed_at: str = "", recipe: tuple[str, str] | None = None) -> ModelKey:
        model, feature_set = recipe or self.recipe
        if feature_set == IMPORTED:
            return ModelKey.imported(Problem.of(self), model)
        origin = developed_at or self.developed_at
        return replace(ModelKey.of(self), model=model, feature_set=feature_set, developed_at=origin)

    @property
    def released(self) -> ModelKey:
        """The model that has a file. One that leaves a site out only shows how that one travels."""
        return self.key(ALL_SITES if self.developed_at == OTHER_SITES else "")

    @property
    def baseline(self) -> "View":
        """From the same site. The network's model meets the average of the other sites'."""
        origin = OTHER_SITES if self.developed_at == ALL_SITES else self.developed_at
        return replace(self, model=BASELINE[0], feature_set=BASELINE[1], developed_at=origin)

    def describe(self, study: Study) -> str:
        parts = [problem_label(study, self)]
        if study.subgroups or study.validation_targets:
            parts.append(f"group: {self.group}")
        if self.design != IMPORTED and len(study.splits) > 1:
            parts.append(f"{design_label(self.design)}, repeat {self.repeat}")
        parts.append(f"external: {ROWS[self.rows]}")
        return " · ".join([*parts, "recalibrated" if self.recalibrated else "not recalibrated"])


Ranker = Callable[[View], pd.DataFrame]  # It gives what `ranking` does.


def recipes_of(study: Study, problem: Problem) -> list[tuple[str, str]]:
    """Each kind of model for a problem: the study's own, then existing ones, then the baseline."""
    own = [(learner.name, name) for learner, name in recipes(study)]
    existing = [name for name, each in study.comparators.items() if each.is_for(problem)]
    if study.only_counts:
        return [BASELINE]  # A view needs one, though no site develops it.
    if study.comparators and not study.sites_that("develop"):
        own = []
    return [*own[1:], *((name, IMPORTED) for name in existing), *own[:1]]


def choices(network: Network) -> dict[str, list[Any]]:
    """The values that each field of a view can take, the usual one first."""
    study = network.study
    problems = study.problems
    every = dict.fromkeys(recipe for each in problems for recipe in recipes_of(study, each))
    developers = [origin for recipe in every for origin in network.origins[recipe]]
    # The best design for a first look has a test set and folds; `none` comes last.
    designs = sorted(
        {design.name: design for design, _ in study.splits}.values(),
        key=lambda each: (each.name != study.design.name, not each.test, not each.folds),
    )
    return {
        **{axis: [*{getattr(it, axis): None for it in problems}] for axis in Problem.columns()},
        "model": list(dict.fromkeys(model for model, _ in every)),
        "feature_set": list(dict.fromkeys(name for _, name in every)),
        "design": [design.name for design in designs] if recipes(study) else [IMPORTED],
        "repeat": sorted({repeat for _, repeat in study.splits}),
        "developed_at": list(dict.fromkeys(developers)) or [NOBODY],
        "group": [TARGET, *study.subgroups, *study.validation_targets],
        "rows": ["test", "all"] if study.selects_features else ["all", *["test"] * study.federates],
        "recalibrated": [False, True] if study.recalibration else [False],
        "metric": list(METRICS),
    }


def choose_view(network: Network, cells: pd.DataFrame, ranked: Ranker, **asked: Any) -> View:
    """Fill in what was not asked for: the problem with most results, and its best model."""
    study, allowed = network.study, choices(network)
    asked = {name: value for name, value in asked.items() if value is not None}
    for name, value in asked.items():
        if name not in allowed:
            raise IpevError(f"A view has no {name!r}. Choose by {', '.join(allowed)}.")
        if value not in allowed[name]:
            options = ", ".join(map(str, allowed[name]))
            raise IpevError(f"This study has no {name} {value!r}. Use one of: {options}.")

    if not (problems := [each for each in study.problems if _models(network, each, asked)]):
        named = ", ".join(f"{name} {value}" for name, value in asked.items())
        raise IpevError(f"This study has no model with {named}. Leave one of them out.")
    # More events settle a tie, since they give the steadiest first look.
    measured = cells[cells["status"].isin(MEASURED)]
    done = measured.groupby(Problem.columns())["events"].agg(["size", "sum"])
    standing = {Problem(*problem): (size, events) for problem, size, events in done.itertuples()}
    problem = max(problems, key=lambda each: standing.get(each, (0, 0)))
    usual = View(**{name: options[0] for name, options in allowed.items()} | vars(problem))
    return best_view(network, cells, ranked, usual, asked)


def _models(network: Network, problem: Problem, asked: dict[str, Any]) -> list[dict[str, str]]:
    every = [
        vars(Problem.of(problem)) | {"model": model, "feature_set": name, "developed_at": origin}
        for model, name in recipes_of(network.study, problem)
        for origin in network.origins[model, name] or [NOBODY]
    ]
    return [each for each in every if all(asked.get(k, v) == v for k, v in each.items())]


def best_view(
    network: Network, cells: pd.DataFrame, ranked: Ranker, usual: View, asked: dict[str, Any]
) -> View:
    """Of the problem's models that fit what was asked, the one that travels best."""
    models = _models(network, usual, asked)
    fields: dict[str, Any] = dict(models[0]) if models else {}
    if fields.get("feature_set") == IMPORTED:
        fields["rows"] = "all"  # An existing model meets nobody's training rows.
    if asked.get("developed_at") == ALL_SITES:
        fields["rows"] = "test"  # All that the network's model may meet where it was fitted.
    start = replace(usual, **fields | asked)
    if start.recipe != BASELINE:
        models = [each for each in models if each["feature_set"] != AGE_SEX_SET]
    wanted: dict[Any, Any] = {tuple(each[name] for name in _NAME): each for each in models}
    best = next((name for name in _names(ranked(start)) if name in wanted), None)
    joint = [name for name in wanted if name[::2] == (FEDERATED, OTHER_SITES)]
    if best and joint:
        # The network's model meets every site, so it is judged on those that the best one met.
        aurocs = _external_aurocs(cells, start).reindex([best, *joint])
        best = (aurocs - aurocs.loc[best]).mean(axis=1).idxmax()
    elif not best:
        means = _external_aurocs(cells, start).mean(axis=1)
        existing = [
            it for it in means.sort_values(ascending=False, kind="stable").index if IMPORTED in it
        ]
        shown = in_view(cells, start)
        measured = _names(
            shown[shown["status"].isin(MEASURED) & (shown["feature_set"] != IMPORTED)]
        )
        best = next((name for name in (*existing, *measured) if name in wanted), None)
    return replace(start, **wanted.get(best, {}))


def _names(table: pd.DataFrame) -> Iterator[tuple[str, ...]]:
    return zip(*(table[name] for name in _NAME), strict=True)


def _external_aurocs(cells: pd.DataFrame, view: View) -> pd.DataFrame:
    """A row for each model, and a column for each site."""
    is_visit = ~cells["internal"] & cells["status"].isin(MEASURED)
    is_visit &= _equal(cells, group=view.group, rows=view.rows, recalibrated=False)
    visits = cells.loc[is_visit & _is_in_split(cells, view), [*_NAME, "validated_at", "auroc"]]
    return visits.pivot(index=_NAME, columns="validated_at", values="auroc")


def _equal(table: pd.DataFrame, **values: Any) -> np.ndarray:
    return np.logical_and.reduce([table[name].array == value for name, value in values.items()])


def of_problem(table: pd.DataFrame, problem: Problem) -> pd.DataFrame:
    return table[_equal(table, **vars(Problem.of(problem)))]


def _is_in_split(table: pd.DataFrame, view: View) -> np.ndarray:
    split = _equal(table, design=view.design, repeat=view.repeat) | _equal(table, design=IMPORTED)
    return split & _equal(table, **vars(Problem.of(view)))


def in_split(table: pd.DataFrame, view: View) -> pd.DataFrame:
    """The rows for the view's problem, design and repeat, with the existing models."""
    return table[_is_in_split(table, view)]


def of_recipe(table: pd.DataFrame, recipe: tuple[str, str]) -> pd.DataFrame:
    return table[_equal(table, model=recipe[0], feature_set=recipe[1])]


def of_model(table: pd.DataFrame, view: View) -> pd.DataFrame:
    """The rows for the view's one model, over every problem, design and repeat."""
    return table[_equal(table, **{name: getattr(view, name) for name in _NAME})]


def is_internal_estimate(cells: pd.DataFrame) -> pd.Series:
    """Results on training rows stand in for one only where the design has no other."""
    return cells["internal"] & ((cells["rows"] != "train") | (cells["design"] == "none"))


def in_view(cells: pd.DataFrame, view: View, every_group: bool = False) -> pd.DataFrame:
    """One cell for each model at each site."""
    external = ~cells["internal"] & (cells["rows"] == view.rows)
    alike = (cells["recalibrated"] == view.recalibrated) & (
        (cells["group"] == view.group) | every_group
    )
    return cells[_is_in_split(cells, view) & alike & (external | is_internal_estimate(cells))]


def pooled_in_view(pooled: pd.DataFrame, view: View, metric: str = "auroc") -> pd.DataFrame:
    alike = _equal(pooled, group=view.group, rows=view.rows, metric=metric)
    return pooled[alike & _is_in_split(pooled, view)]


def ranking(cells: pd.DataFrame, pooled: pd.DataFrame, view: View) -> pd.DataFrame:
    """The sites' data-driven models, best first, as rows of `pooled` with an `adjusted` AUROC.

    No model visits its own site, so the plain average would favour the one from the hardest site.
    A model with far fewer results than the others comes after them.
    """
    pooled = pooled_in_view(pooled, view)
    by_a_site = ~pooled["developed_at"].isin([ALL_SITES, OTHER_SITES, IMPORTED])
    models = pooled[by_a_site & (pooled["feature_set"] != AGE_SEX_SET)]
    if models.empty:
        return models.assign(adjusted=0.0)
    aurocs = _external_aurocs(cells, view).loc[list(_names(models))].dropna(axis=1, how="all")
    models = models.assign(
        adjusted=_row_effects(aurocs.to_numpy()), tested=models["sites"] > models["sites"].max() / 2
    )
    return models.sort_values(["tested", "adjusted"], ascending=False, kind="stable")


def _row_effects(values: np.ndarray) -> np.ndarray:
    """Least squares for value = row + column. Rows that share no column keep their means."""
    columns = np.zeros(values.shape[1])
    for _ in range(200):
        rows = np.nanmean(values - columns, axis=1)
        columns, earlier = np.nanmean(values - rows[:, None], axis=0), columns
        if np.abs(columns - earlier).max() < 1e-9:
            break
    return (rows + columns.mean()).round(8)
