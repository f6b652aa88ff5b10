"""One model's results in each calendar period of a study."""

from dataclasses import replace
from datetime import date

import pandas as pd

from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, in_view, of_model
from ipev_protocol.document import digest_of
from ipev_protocol.study.cohorts import Cohort, period_of, undated


def over_time(results: Tables, view: View) -> pd.DataFrame:
    """Its cells in the dated groups or, failing those, in the dated targets. Earliest first."""
    study, own = results.study, of_model(results.cells, view)
    if groups := _series({**study.validation_targets, **study.subgroups}):
        periods, column, found = groups, "group", in_view(own, view, every_group=True)
    else:
        periods, column = _series(study.targets), "target"
        views = [replace(view, target=name) for name in periods]
        found = pd.concat([own[:0], *(in_view(own, each) for each in views)])
    found = found[found[column].isin(periods)]
    table = found.assign(
        period=found[column],
        first=found[column].map({name: first for name, (first, _) in periods.items()}),
        last=found[column].map({name: last for name, (_, last) in periods.items()}),
    )
    return table.sort_values(["first", "last"], kind="stable")


def _series(named: dict[str, Cohort]) -> dict[str, tuple[date, date]]:
    """The most cohorts that differ in their dates alone, if there are two."""
    alike: dict[str, dict[str, tuple[date, date]]] = {}
    for name, cohort in named.items():
        if period := period_of(cohort):
            alike.setdefault(digest_of(undated(cohort)), {})[name] = period
    most = max(alike.values(), key=len, default={})
    return most if len(most) > 1 else {}
