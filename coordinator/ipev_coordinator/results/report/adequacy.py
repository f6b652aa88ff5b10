"""The report's tables on whether the data could answer: their quality, follow-up and events."""

from typing import Any

import pandas as pd

from ipev_coordinator.results.report.layout import Table, banded
from ipev_coordinator.results.tables.feasibility import ENOUGH_EVENTS
from ipev_coordinator.results.tables.follow_up import NOTABLE_GAP
from ipev_coordinator.results.tables.labels import ROWS, model_label, percent, problem_title
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, in_split, of_model, of_problem
from ipev_protocol.releases.quality import OF_THE_SITE


def data_quality(results: Tables, view: View) -> Table:
    flaws = results.data_quality[results.data_quality["target"] == view.target]
    described, rows = set(of_problem(results.attrition, view)["site"]), []
    for site in (it for it in results.study.sites if it in described):
        own = [
            [site, row.meaning, _touched(row)] for row in flaws[flaws["site"] == site].itertuples()
        ]
        rows += own or [[site, "No flaw was reported.", "–"]]
    note = (
        "Among the target's people unless it says otherwise, in bands of 20 people or more. A "
        "flaw within the lowest band is not reported."
    )
    shown = rows * results.study.reports_quality
    return Table("Data quality at each site", ["Site", "Flaw", "People"], shown, note, labels=2)


def _touched(row: Any) -> str:
    if row.flaw in OF_THE_SITE:
        return f"{row.people:,} in the whole site"
    if pd.notna(row.of_people) and row.people == row.of_people:
        return f"{row.people:,} (all, within a band)"
    return _share(row.people, row.of_people, 0)


def follow_up(results: Tables, view: View) -> Table:
    totals = of_problem(results.follow_up, view).drop_duplicates("site", keep="last")
    at_end = {row.site: row for row in totals.itertuples()}
    is_plain, rows = not results.study.populations[view.risk_window].correct_drop_out, []
    for row in of_problem(results.risks, view).itertuples():
        end, hidden = at_end[row.site], 2 * results.network.band_widths[row.site]
        years = "–" if pd.isna(row.first_year) else f"{row.first_year} to {row.last_year}"
        left, died = (_share(count, end.patients, hidden) for count in (end.left, end.died))
        plain = [percent(row.plain) + " (differs)" * row.differs] * is_plain
        rows.append(
            [
                row.site,
                years,
                left,
                died if row.records_deaths else "not recorded",
                *plain,
                _corrected(row),
            ]
        )
    header = ["Site", "Index years", "Left", "Died", *["Plain risk"] * is_plain]
    note = (
        "Left and died: by the risk window's end, among the people described, at their first "
        "entry, in bands of 20 people or more. Those whom the study's dates cut off have left "
        "too. Index years are the first and last with more than such a band of people. The "
        "corrected risk is Aalen-Johansen's, and assumes that those who leave are like those who "
        "stay."
    )
    if results.study.populations[view.risk_window].end_anchor == "cohort_end":
        note += " This window ends with the entry, so it is complete even if leaving ended that."
    if is_plain:
        note += (
            " Every other result uses the plain risk, which OHDSI's rules give. “Differs” marks "
            f"one that is off the corrected risk by {NOTABLE_GAP:.0%} of that risk, or more."
        )
    title = f"Follow-up and risk, for {problem_title(results.study, view)}"
    return Table(title, [*header, "Corrected risk (95% CI)"], rows, note, labels=2)


def _share(count: Any, of: Any, hidden: int) -> str:
    is_known = pd.notna(count) and pd.notna(of)
    return banded(count, hidden) + (f" ({min(count / of, 1):.1%})" if is_known else "")


def _corrected(row: Any) -> str:
    if row.status != "ok":
        return STATUSES[row.status].short
    risk, lower, upper = map(percent, (row.corrected, row.corrected_lower, row.corrected_upper))
    return f"{risk} ({lower} to {upper})"


def sample_size(results: Tables, view: View) -> Table:
    own = in_split(of_model(results.sample_size, view), view)
    own = own[(own["site"] == view.developed_at) | (own["rows"] == view.rows)]
    rows = [
        [
            row.site,
            f"Develop, from {row.parameters:,} features"
            if row.purpose == "develop"
            else f"Validate ({ROWS[row.rows]})",
            "yes" if row.enough else "no",
            *(f"{count:,}" for count in (row.events, row.events_needed)),
            *(
                "–" if pd.isna(count) else f"{count:,}"
                for count in (row.for_observed_expected, row.for_calibration_slope, row.for_auroc)
            ),
        ]
        for row in own.sort_values("purpose", kind="stable").itertuples()
    ]
    header = ["Site", "To", "Met", "Events", "Needed", "For O ÷ E", "For slope", "For AUROC"]
    note = (
        f"These targets for precision can ask far more than the usual minimum of {ENOUGH_EVENTS} "
        "events. They are at each site's own risk and AUROC. To develop: shrinkage of 10% at "
        "most, were every candidate feature fitted with no penalty. To validate: 95% intervals no "
        "wider than 0.2 for O ÷ E and the slope, and 0.1 for AUROC."
    )
    title = f"Riley's sample sizes for precise results of {model_label(view.key())}"
    return Table(title, header, rows, note, 3)
