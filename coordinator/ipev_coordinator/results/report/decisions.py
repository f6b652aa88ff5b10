"""The report's tables on whether to use a model: at each threshold, and for each kind of person."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ipev_coordinator.results.report.layout import (
    Table,
    estimate,
    measured_auroc,
    people_and_events,
    site_of,
)
from ipev_coordinator.results.tables.benefit import benefit
from ipev_coordinator.results.tables.fairness import COMPARISONS, families
from ipev_coordinator.results.tables.labels import model_label, number, percent
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, in_view, of_model


def _shown(table: pd.DataFrame, view: View) -> pd.DataFrame:
    """The view's model, as it was developed, on the view's rows."""
    own = of_model(table, view).assign(recalibrated=False)
    return in_view(own, replace(view, recalibrated=False))


def thresholds(results: Tables, view: View) -> Table:
    rows, cells = [], results.model_cells(replace(view, recalibrated=False))
    for threshold, at in _shown(results.thresholds, view).groupby("threshold"):
        rows.append([f"Treat from a risk of {100 * threshold:g}%"])
        rows += [
            [site_of(row), *_usefulness(row, cells[row.validated_at])] for row in at.itertuples()
        ]
    header = ["Site", "Verdict", "Treated", "Sensitivity", "Specificity", "PPV", "NPV"]
    header += ["Net benefit", "Treating all"]
    note = (
        "From banded counts, for the model as it was developed. Net benefit is for each 1,000 "
        "people. The verdict sets the model against treating all and treating none, with 95% "
        "intervals. A threshold needs enough people with and without the outcome on each side, and "
        "between it and the one before."
    )
    return Table(f"{model_label(view.key())} at each threshold", header, rows, note, labels=2)


def _usefulness(row: Any, cell: Any) -> list[str]:
    if pd.isna(row.sensitivity):
        return [STATUSES[cell.reason if pd.isna(cell.auroc) else row.status].short, *["–"] * 7]
    return [
        benefit(cell, row.threshold) or "unclear",
        *map(percent, (row.treated, row.sensitivity, row.specificity, row.ppv, row.npv)),
        *(number(1000 * each, int(abs(each) < 0.1)) for each in (row.net_benefit, row.treat_all)),
    ]


def groups(results: Tables, view: View) -> Table:
    rows, view = [], replace(view, recalibrated=False)
    for name in (name for names in families(results.study).values() for name in names):
        cells = results.model_cells(replace(view, group=name))
        if all(pd.isna(cell.auroc) for cell in cells.values()):
            why = ", ".join({measured_auroc(cell): None for cell in cells.values()})
            rows += [[f"{name}: no site has a result ({why})"]] if cells else []
            continue
        rows.append([name])
        rows += [
            [
                site_of(cell),
                *people_and_events(cell, results.network.floors.get(site)),
                percent(cell.observed_risk),
                measured_auroc(cell),
                estimate(cell, "observed_expected"),
                number(cell.calibration_slope, 2),
            ]
            for site, cell in cells.items()
        ]
    header = ["Site", "People", "Events", "Risk", "AUROC (95% CI)", "O ÷ E (95% CI)", "Slope"]
    return Table(f"{model_label(view.key())} in each group", header, rows)


def _between_groups(results: Tables, view: View) -> pd.DataFrame:
    return _shown(results.fairness.assign(group=view.group), view)


def _differs(row: Any, name: str) -> bool:
    lower, upper = (getattr(row, f"{name}_{end}") for end in ("lower", "upper"))
    return lower > COMPARISONS[name] or upper < COMPARISONS[name]


def between_groups(results: Tables, view: View) -> Table:
    rows = []
    for (first, second), pair in _between_groups(results, view).groupby(["first", "second"]):
        rows.append([f"{first} against {second}"])
        for row in pair.itertuples():
            texts = (
                estimate(row, name, 2 + name.startswith("auroc")) + "*" * _differs(row, name)
                for name in COMPARISONS
            )
            rows.append([site_of(row), *texts])
    header = ["Site", "AUROC: difference", "Slope: difference", "O ÷ E: ratio"]
    note = (
        "With 95% intervals. * The interval excludes no difference; one in twenty does so by "
        "chance. A ratio above 1 means that the first group's risks are set too low, compared with "
        "the second's. AUROC is lower in a group whose people are more alike, and its difference "
        "has no interval if it is cross-validated."
    )
    return Table("Fairness: each group against each other", header, rows, note)
