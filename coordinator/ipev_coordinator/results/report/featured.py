"""The report's tables on the featured model."""

from dataclasses import replace

import pandas as pd

from ipev_coordinator.results.answers.claims import sentence
from ipev_coordinator.results.answers.evidence import Evidence, slope_of
from ipev_coordinator.results.answers.model import rival_in_words
from ipev_coordinator.results.report.layout import (
    Table,
    estimate,
    measured_auroc,
    people_and_events,
    site_of,
)
from ipev_coordinator.results.tables.labels import (
    ROWS,
    interval,
    model_label,
    number,
    p_value,
    percent,
    three_figures,
)
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, of_model, pooled_in_view


def _basis(results: Tables, view: View) -> str:
    return f"{model_label(view.key())} · {view.describe(results.study)}."


def by_site(results: Tables, view: View) -> Table:
    view = replace(view, recalibrated=False)
    rows = [
        [
            site_of(cell),
            *people_and_events(cell, results.network.floors.get(site)),
            measured_auroc(cell),
            estimate(cell, "observed_expected"),
            interval(*slope_of(cell), 2),
        ]
        for site, cell in results.model_cells(view).items()
    ]
    metrics = {"auroc": 3, "observed_expected": 2, "calibration_slope": 2}
    own = of_model(results.pooled_of(view), view)
    pooled = [next(pooled_in_view(own, view, name).itertuples(), None) for name in metrics]
    for label, prefix, fewest in (("Pooled", "", 2), ("Prediction interval", "prediction_", 3)):
        if pooled[0] and pooled[0].sites >= fewest:
            texts = (
                interval(it.pooled, getattr(it, f"{prefix}lower"), getattr(it, f"{prefix}upper"), n)
                if it and it.sites >= fewest
                else "–"
                for it, n in zip(pooled, metrics.values(), strict=True)
            )
            rows.append([label, "", "", *texts])
    header = ["Site", "People", "Events", "AUROC (95% CI)", "O ÷ E (95% CI)", "Slope (95% CI)"]
    return Table(
        "Its results at each site", header, rows, f"{view.describe(results.study)} · banded counts."
    )


def rivals(results: Tables, view: View) -> Table:
    rows = [
        [
            sentence(rival_in_words(results, rival)),
            f"{sum(each > 0 for each in gap.values)} of {len(gap.values)}",
            gap.text().replace("95% CI ", ""),
        ]
        for rival, gap in Evidence(results, view).rivals()
    ]
    header = ["Against", "Sites ahead", "Mean gain in AUROC (95% CI)"]
    note = "At the other sites that tested both, as developed. Each site gives one pair."
    return Table("What it gains over its rivals", header, rows, note)


def calibration(results: Tables, view: View) -> Table:
    rows = [
        [
            site_of(cell),
            *map(percent, (cell.observed_risk, cell.mean_risk)),
            estimate(cell, "calibration_in_the_large"),
            estimate(cell, "brier", 4),
            three_figures(cell.e_avg),
            number(cell.auprc),
        ]
        for cell in results.model_cells(view).values()
        if pd.notna(cell.auroc)
    ]
    header = ["Site", "Observed", "Expected", "In the large (95% CI)", "Brier score (95% CI)"]
    header += ["E-statistic", "AUPRC"]
    return Table("Its risks and errors at each site", header, rows, _basis(results, view))


def context(results: Tables, view: View) -> Table:
    view = replace(view, recalibrated=False)
    rows = [
        [
            site_of(cell),
            *(number(cell.auroc, cell.decimals), number(cell.model_based_c)),
            number(cell.log_odds_sd, 2),
            number(cell.unrecorded_weight, 2) + " (large)" * cell.unrecorded_flag,
            estimate(cell, "held_out_difference", cell.decimals),
            p_value(cell.held_out_difference_p),
        ]
        for cell in results.model_cells(view).values()
    ]
    header = ["Site", "AUROC", "Model-based c", "SD of log odds", "Unrecorded weight"]
    header += ["Minus own model (95% CI)", "p"]
    note = (
        f"{_basis(results, view)} The difference from the site's own model is paired (DeLong), on "
        "the site's held-out rows. Unrecorded weight is the share of the model on features that "
        "few or none have there."
    )
    return Table("A harder case mix, or a worse model?", header, rows * results.study.context, note)


def recalibration(results: Tables, view: View) -> Table:
    before, after = (results.model_cells(replace(view, recalibrated=r)) for r in (False, True))
    # A line is of use only with the model's formula, and would be wrong with any other.
    has_file, rows = view.key() == view.released, []
    for site, new in after.items():
        old = before[site]
        line = [number(each, 2) for each in (old.calibration_intercept, old.calibration_slope)]
        changes = map(three_figures, (old.brier, new.brier, old.e_avg, new.e_avg))
        rows += [[site, *line * has_file, *changes]] if pd.notna(old.brier) else []
    header = ["Site", *["Intercept", "Slope"] * has_file, "Brier before", "Brier after"]
    header += ["E-statistic before", "E-statistic after"]
    used = " or ".join({ROWS[cell.rows]: None for cell in after.values()})
    lines = "New log odds = intercept + slope × log odds."
    if not has_file:
        lines = (
            "Its lines are not shown, since they do not fit the formula of all the sites' model."
        )
    note = (
        f"{model_label(view.key())}, on the {used}. {lines} "
        "For the results after, each person was scored by a line fitted to the others."
    )
    return Table("Its recalibration at each site", header, rows, note)
