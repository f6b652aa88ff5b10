"""Whether a model has held up over calendar time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ipev_coordinator.results.answers.claims import Answer, Mark, Strip
from ipev_coordinator.results.tables.labels import counted, interval, model_in_words, number
from ipev_coordinator.results.tables.periods import over_time
from ipev_coordinator.results.tables.pooling import (
    Pooled,
    auroc_se,
    log_ratio_se,
    pool,
    pool_aurocs,
)
from ipev_coordinator.results.tables.statuses import MEASURED
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View
from ipev_protocol.planning.model_key import Origin
from ipev_protocol.study.questions import TARGET

MOST_PERIODS = 12


def periods_answer(results: Tables, view: View) -> Answer | None:
    cells = over_time(results, replace(view, recalibrated=False))
    if cells.empty:
        return None
    cells = cells[cells["status"].isin(MEASURED) & ~cells["internal"]]
    cells = cells.assign(se=auroc_se(cells)).dropna(subset="se")
    if not (change := _change(cells, cells["auroc"], cells["se"])):
        text = "No other site has results in two periods."
        return Answer("Change over time cannot be judged.", {"Over time": text})
    mean, lower, upper = (number(each, signed=True) for each in change[1:4])
    text = (
        f"From the first period to the last, AUROC changed by {mean} (95% CI {lower} to {upper}) "
        f"at {counted(change.sites, 'site')}."
    )
    trend = "fell" if change.upper < 0 else "rose" if change.lower > 0 else "did not clearly change"
    headline = f"Over time, the AUROC of {model_in_words(view)} {trend}."
    ratios = np.log(cells["observed_expected"].where(cells["observed_expected"] > 0))
    if drift := _change(cells, ratios, log_ratio_se(cells)):
        if drift.lower > 0 or drift.upper < 0:
            ratio = drift.through(np.exp)
            fold = interval(ratio.pooled, ratio.lower, ratio.upper, 2).replace("(", "(95% CI ")
            headline += " Its risks drifted."
            text += f" Observed ÷ predicted risk was multiplied by {fold}."
        else:
            text += " Its risks did not clearly drift."
    if cells["target"].nunique() > 1:
        text += " Each period has a model of its own." * (view.origin is not Origin.IMPORTED)
    elif view.group == TARGET:
        text += " The other results are over all dates together."
    return Answer(headline, {"Over time": text}, [_strip(cells)])


def _change(cells: pd.DataFrame, values: pd.Series, errors: pd.Series) -> Pooled | None:
    """Each site's last period minus its first, taken as independent, and pooled over the sites."""
    table = cells[["validated_at"]].assign(value=values, error=errors).dropna()
    sites = [own for _, own in table.groupby("validated_at") if len(own) > 1]
    changes = [own["value"].iloc[-1] - own["value"].iloc[0] for own in sites]
    spreads = [np.hypot(*own["error"].iloc[[0, -1]]) for own in sites]
    return pool(changes, spreads) if sites else None


def _strip(cells: pd.DataFrame) -> Strip:
    marks = [
        Mark(name, *pool_aurocs(own["auroc"], own["se"])[1:4], [*own["auroc"]], is_summary=True)
        for name, own in cells.groupby("period", sort=False)
    ]
    shown = np.linspace(0, len(marks) - 1, min(len(marks), MOST_PERIODS)).round().astype(int)
    title = f"AUROC in {len(shown)} of {len(marks)} periods" if len(shown) < len(marks) else ""
    return Strip(title or "AUROC in each period", [marks[place] for place in shown], 0.5)
