"""The report's tables that set models, groups and designs side by side."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from ipev_coordinator.results.answers.claims import sentence
from ipev_coordinator.results.answers.comparisons import aurocs_by_feature_set
from ipev_coordinator.results.answers.network import rivals_of
from ipev_coordinator.results.report.layout import Table, lacking, measured_auroc
from ipev_coordinator.results.tables.comparisons import (
    OPTIMISM_METRICS,
    OUTCOME_COUNTS,
    optimism_summary,
)
from ipev_coordinator.results.tables.heatmap import MEANS, heatmap
from ipev_coordinator.results.tables.labels import (
    LEARNERS,
    ROWS,
    design_label,
    feature_set_label,
    interval,
    listed,
    model_label,
    number,
    origin_label,
    p_value,
    problem_label,
    recipe_label,
)
from ipev_coordinator.results.tables.metrics import METRICS
from ipev_coordinator.results.tables.statuses import MEASURED, STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import (
    View,
    in_split,
    in_view,
    of_model,
    pooled_in_view,
    recipes_of,
)
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.study.definition import IMPORTED
from ipev_protocol.study.questions import TARGET

MOST_GROUPS_ACROSS = 11


def matrices(results: Tables, view: View) -> Table:
    """The heatmap, for a reader whose browser runs no script."""
    grid, rows = heatmap(results, view), []
    for block in grid.blocks:
        rows.append([block.title])
        for row in block.rows:
            cells = (grid.scale.text(cell) + " (internal)" * cell.internal for cell in row.cells)
            rows.append([row.label, *cells, *map(grid.scale.number, row.means)])
    note = " ".join([f"{grid.caption}.", *(line for _, line in grid.key())])
    return Table(grid.scale.title, ["Developed at", *grid.sites, *MEANS], rows, note)


def network_model(results: Tables, view: View) -> Table:
    if not results.study.federates:
        return Table("", [], [])
    rivals, rows = rivals_of(results, view, "test"), []
    named = rivals_of(results, view, "all")
    is_wider = named.other_sites.rows == "all" and results.external_cells(named.other_sites)
    if is_wider:  # The table shows the rivals that the answer names.
        best = named.best and replace(named.best, rows="test")
        rivals = rivals._replace(average=replace(named.average, rows="test"), best=best)
    header = [
        "Site",
        "Network (internal)",
        "Network less this site",
        "Its own model",
        "Other sites' average",
    ]
    for site in results.study.sites_that("validate"):
        views = [*rivals[:2], replace(rivals.average, developed_at=site), rivals.average]
        views += [rivals.best] if rivals.best else []
        rows.append([site, *(measured_auroc(results.model_cells(it).get(site)) for it in views)])
    header += [f"Best: {model_label(rivals.best)}"] if rivals.best else []
    note = (
        f"AUROC (95% CI) on each site's {ROWS['test']}."
        f" The own and averaged models are {recipe_label(*rivals.average.recipe)}."
    )
    if is_wider:
        note += (
            " Only those rows can test a model that was fitted at the site. The answer's gains "
            f"differ from these, and are more precise: they are on each {ROWS['all']}, and leave "
            "out the best model's own site when comparing with it."
        )
    return Table("The network's model against the sites' own", header, rows, note)


def feature_sets(results: Tables, view: View) -> Table:
    aurocs = aurocs_by_feature_set(results, view).dropna(axis=1, how="all").dropna()
    rows = [
        [LEARNERS[learner], str(len(own)), *map(number, own.mean())]
        for learner, own in aurocs.groupby("model")
        if len(aurocs.columns) > 1
    ]
    header = ["Learner", "Validations", *(sentence(feature_set_label(it)) for it in aurocs)]
    note = (
        f"{problem_label(results.study, view)}. Over the same people: each site's models at each "
        "other site that has a result for every set."
    )
    return Table("Mean external AUROC with each set of features", header, rows, note)


def pooled(results: Tables, view: View) -> Table:
    def by_model(table: pd.DataFrame) -> dict[tuple[str, str, str], Any]:
        return {(row.model, row.feature_set, row.developed_at): row for row in table.itertuples()}

    aurocs = by_model(pooled_in_view(results.pooled, view).sort_values("pooled", ascending=False))
    ranked = by_model(results.ranked(view))
    cells = in_view(results.cells, view)
    measured = by_model(cells[cells["status"].isin(MEASURED)])
    rows = []
    featured = (*view.recipe, view.developed_at)
    for key in sorted(ranked | aurocs, key=lambda it: it != featured or it in ranked):
        row = aurocs[key]
        prediction = f"{row.prediction_lower:.3f} to {row.prediction_upper:.3f}"
        rows.append(
            [
                origin_label(ModelKey.of(row)),
                recipe_label(*key[:2]) + lacking(measured[key].status if key in measured else "ok"),
                str(row.sites),
                number(ranked[key].adjusted) if key in ranked else "not ranked",
                interval(row.pooled, row.lower, row.upper),
                prediction if row.sites > 2 else "–",
                number(row.i2_percent, 0),
            ]
        )
    header = ["Developed at", "Model", "Sites", "Adjusted", "AUROC (95% CI)", "Prediction interval"]
    note = (
        f"{view.describe(results.study)}. No model visits its own site, so each meets a "
        "different set. The sites' data-driven models are ranked by their mean external AUROC, "
        "adjusted for how hard those sites are. A featured model that is not ranked comes first."
    )
    header += ["I², %"]
    return Table("Every model's pooled AUROC", header, rows, note, 2)


def _of_site(table: pd.DataFrame, view: View) -> pd.DataFrame:
    return in_split(table[table["developed_at"] == view.developed_at], view)


def _has_origin(results: Tables, view: View, recipe: tuple[str, str]) -> bool:
    return view.developed_at in results.network.origins[recipe]


def table2(results: Tables, view: View) -> Table:
    table = _of_site(results.table2, view)
    found = {(row.model, row.feature_set, row.group): row for row in table.itertuples()}
    groups = [TARGET, *results.study.subgroups][:MOST_GROUPS_ACROSS]

    def line(recipe: tuple[str, str], kind: str, show: Callable[[Any, str], str]) -> list[str]:
        cells = [found.get((*recipe, group)) for group in groups]
        values = [show(c, metric) if c else "–" for c in cells for metric in ("auroc", "auprc")]
        return [recipe_label(*recipe), kind, *values]

    def internal(row: Any, metric: str) -> str:
        return number(getattr(row, f"internal_{metric}"))

    def external(row: Any, metric: str) -> str:
        mean, sd = getattr(row, f"external_{metric}"), getattr(row, f"external_{metric}_sd")
        return number(mean) + (f" ({sd:.2f})" if pd.notna(sd) else "")

    rows = [
        line(recipe, kind, show)
        for recipe in recipes_of(results.study, view)
        for kind, show in (("internal", internal), ("external", external))
        if len(table) and recipe[1] != IMPORTED and _has_origin(results, view, recipe)
    ]
    rows = [row for row in rows if set(row[2:]) != {"–"}]
    sites = table.groupby("group")["external_sites"].max()
    shared = ", ".join(f"{sites.get(group, 0)} in {group}" for group in groups)
    rows_used = ROWS[table["external_rows"].iloc[0]] if len(table) else ""
    note = f"External: mean (SD) on the {rows_used}, over the sites common to all rows ({shared})."
    header = [f"{group}: {metric}" for group in groups for metric in ("AUROC", "AUPRC")]
    kinds = sentence(listed(sorted({row[1] for row in rows}, reverse=True)) or "no")
    title = f"{kinds} validation of the models from {origin_label(view)}"
    return Table(title, ["Model", "Validation", *header], rows, note, labels=2)


def paired_tests(results: Tables, view: View) -> Table:
    """Only the tests that differ from the featured model in one factor; the CSV file has all."""
    tests, rows = _of_site(results.paired_tests, view), []
    for factor, heading, words in (
        (
            "model",
            f"Learners, with {feature_set_label(view.feature_set)}",
            LEARNERS.__getitem__,
        ),
        ("feature_set", f"Feature sets, with {LEARNERS.get(view.model)}", feature_set_label),
        ("group", f"Groups, with {recipe_label(*view.recipe)}", str),
    ):
        shown = tests[tests["compared"] == factor]
        for held in {"model", "feature_set"} - {factor}:
            shown = shown[shown[held] == getattr(view, held)]
        rows += [[heading]] if len(shown) else []
        for row in shown.itertuples():
            names = map(words, (row.first, row.second))
            difference = number(row.mean_difference, signed=True)
            rows.append([*names, str(row.sites), difference, number(row.t, 2), p_value(row.p)])
    header = ["First", "Second", "Sites", "First minus second", "t", "p"]
    note = "Each external site gives one pair. The p-values are not adjusted for multiple tests."
    return Table("Paired t-tests of external AUROC", header, rows, note, labels=2)


def by_group(results: Tables, view: View) -> Table:
    study = results.study
    cells = in_view(results.cells, replace(view, recalibrated=False), every_group=True)
    cells = cells[(cells["developed_at"] == view.developed_at)]
    found = {(c.model, c.feature_set, c.group, c.validated_at): c for c in cells.itertuples()}
    groups, rows = [TARGET, *study.validation_targets, *study.subgroups], []
    for recipe in recipes_of(study, view) if len(groups) > 1 else ():
        if recipe[1] == view.feature_set and _has_origin(results, view, recipe):
            rows.append([recipe_label(*recipe)])
            for group in groups:
                rows.append(
                    [group, *(measured_auroc(found.get((*recipe, group, s))) for s in study.sites)]
                )
    homes = {view.developed_at, *results.network.fitted_at.get(view.key(), ())}
    header = [site + " (internal)" * (site in homes) for site in study.sites]
    note = f"External: {ROWS[view.rows]}."
    return Table("AUROC (95% CI) in each group, at each site", ["Group", *header], rows, note)


def designs(results: Tables, view: View) -> Table:
    rows = []
    for design in results.study.compare_designs.designs if results.study.compare_designs else ():
        tuned = f"{design.folds}-fold cross-validation" if design.folds else "the training rows"
        if design.validation:
            tuned = f"a {design.validation:.0%} validation set"
        judged = tuned if design.folds else "the training rows (optimistic)"
        if design.test:
            judged = f"a {design.test:.0%} test set"
        fitted = f"{1 - design.test - design.validation:.0%} of people"
        rows.append([design_label(design.name), tuned, fitted, judged])
    return Table("The designs", ["Design", "Tuned on", "Fitted to", "Judged on"], rows, labels=4)


def optimism(results: Tables, view: View) -> Table:
    rows = []
    if results.study.compare_designs:
        summary = optimism_summary(of_model(results.optimism, view))
        found = {(row.outcome_count, row.design): row._asdict() for row in summary.itertuples()}
        names = [design.name for design in results.study.compare_designs.designs]
        for stratum in ["all", *OUTCOME_COUNTS * (summary["outcome_count"].nunique() > 2)]:
            shown = [found[stratum, name] for name in names if (stratum, name) in found]
            heading = "All outcomes" if stratum == "all" else f"Events at development: {stratum}"
            rows += [[heading]] if shown else []
            for row in shown:
                values = [
                    f"{number(row[f'{name}_difference'], 4, signed=True)} "
                    f"({number(row[f'{name}_difference_sd'], 4)})"
                    for name in OPTIMISM_METRICS
                ]
                rows.append([design_label(row["design"]), str(row["validations"]), *values])
    header = ["Design", "Validations", *(METRICS[name].label for name in OPTIMISM_METRICS)]
    return Table("Internal minus external performance: mean (SD)", header, rows)


def missing(results: Tables, view: View) -> Table:
    cells = results.cells[~results.cells["status"].isin(MEASURED)]
    where = cells["cause"].fillna(cells["validated_at"])
    counts = cells.groupby(["reason", "status", where.rename("site")]).size()
    rows = [
        [listed(site.split(), 3), STATUSES[reason].reason, status, f"{count:,}"]
        for (reason, status, site), count in counts.items()
    ]
    title, total = "Cells with no ordinary result", len(results.cells)
    note = (
        f"Of {total:,} cells in the whole study. Each is counted at the site that caused it, or "
        "for which it waits. None of these enters a pooled result."
    )
    return Table(title, ["Site", "Reason", "Status in metrics.csv", "Cells"], rows, note, labels=3)
