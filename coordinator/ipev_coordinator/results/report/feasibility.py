"""The report of a study that only counts: where each problem can be developed and validated."""

from typing import Any

from ipev_coordinator.results.report.layout import Table, banded
from ipev_coordinator.results.tables.feasibility import ASSUMED_AUROC, ENOUGH_EVENTS
from ipev_coordinator.results.tables.labels import number, problem_title
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, of_problem


def by_site(results: Tables, view: View) -> Table:
    study, rows = results.study, []
    for problem in study.problems:
        rows.append([problem_title(study, problem)])
        own = of_problem(results.feasibility, problem)
        rows += [_line(row, results.network.floors.get(row.site)) for row in own.itertuples()]
    header = ["Site", "Develop", "Validate", "People", "Events"]
    header += ["AUROC ±", "In test ±", "Risk ± %"]
    note = (
        f"From banded counts. Barely: with under {ENOUGH_EVENTS} events, or non-events. To "
        "develop, a site must also be able to test its model. ± is half a 95% interval: for an "
        f"AUROC of {ASSUMED_AUROC} on everyone and on the site's own test set, and for the "
        "observed risk, as a percentage of that risk."
    )
    return Table("What each site's counts allow", header, rows, note, 3, most_rows=len(rows))


def _line(row: Any, k: int | None) -> list[str]:
    if row.status != "ok":
        return [row.site, *[STATUSES[row.status].short] * 2, *["–"] * 5]
    counts = (banded(count, k) for count in (row.patients, row.events))
    margins = number(row.auroc_margin), number(row.test_auroc_margin)
    risk = number(row.risk_margin_percent, 0)
    return [row.site, row.can_develop, row.can_validate, *counts, *margins, risk]
