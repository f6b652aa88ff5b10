"""Whether a model has held up over calendar time."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ipev_coordinator.results.answers.claims import Answer, Mark, Strip, share_of
from ipev_coordinator.results.tables.labels import counted, interval, listed, model_in_words, number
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
    cells = _measured(cells)
    if not (change := _auroc_change(cells)):
        text = "No other site has results in two periods."
        return Answer("Change over time cannot be judged.", {"Over time": text})
    mean, lower, upper = (number(each, signed=True) for each in change[1:4])
    text = (
        f"From the first period to the last, AUROC changed by {mean} (95% CI {lower} to {upper}) "
        f"at {counted(change.sites, 'site')}."
    )
    trend = "fell" if change.upper < 0 else "rose" if change.lower > 0 else "did not clearly change"
    headline = f"Over time, the AUROC of {model_in_words(view)} {trend}."
    if drift := _drift(cells):
        headline += " Its risks drifted."
        text += f" {drift}"
    elif len(_ratio_changes(cells)):
        text += " Its risks did not clearly drift at any site."
    if view_for_advice(results, view) != view:
        text += " So the advice on it is from the last period alone."
    elif cells["target"].nunique() > 1:
        text += " Each period has a model of its own." * (view.origin is not Origin.IMPORTED)
    elif view.group == TARGET:
        text += " The other results are over all dates together."
    return Answer(headline, {"Over time": text}, [_strip(cells)])


def view_for_advice(results: Tables, view: View) -> View:
    """After a clear change, only the last period says what to expect of the same model."""
    cells = over_time(results, replace(view, recalibrated=False))
    if cells.empty or view.group != TARGET:
        return view
    cells = _measured(cells)
    change = _auroc_change(cells)
    if not (change and (_is_clear(change) or _drift(cells))):
        return view
    last = cells.iloc[-1]
    is_same_model = last["target"] == view.target or view.origin is Origin.IMPORTED
    return replace(view, target=last["target"], group=last["group"]) if is_same_model else view


def _measured(cells: pd.DataFrame) -> pd.DataFrame:
    cells = cells[cells["status"].isin(MEASURED) & ~cells["internal"]]
    return cells.assign(se=auroc_se(cells)).dropna(subset="se")


def _changes(cells: pd.DataFrame, values: pd.Series, errors: pd.Series) -> pd.DataFrame:
    """Each site's last period minus its first, taken as independent."""
    table = cells[["validated_at"]].assign(value=values, error=errors).dropna()
    sites = table[table["validated_at"].duplicated(keep=False)].groupby("validated_at")
    first, last = sites.first(), sites.last()
    return (last - first).assign(error=np.hypot(first["error"], last["error"]))


def _auroc_change(cells: pd.DataFrame) -> Pooled | None:
    changes = _changes(cells, cells["auroc"], cells["se"])
    return pool(changes["value"], changes["error"]) if len(changes) else None


def _ratio_changes(cells: pd.DataFrame) -> pd.DataFrame:
    ratios = np.log(cells["observed_expected"].where(cells["observed_expected"] > 0))
    return _changes(cells, ratios, log_ratio_se(cells))


def _is_clear(change: Pooled) -> bool:
    return change.lower > 0 or change.upper < 0


def _drift(cells: pd.DataFrame) -> str:
    """Opposite drifts cancel when pooled, so each site is tested, with Bonferroni's correction."""
    if (changes := _ratio_changes(cells)).empty:
        return ""
    z_scores = changes["value"] / changes["error"]
    drifted = z_scores[z_scores.abs() > ndtri(1 - 0.025 / len(changes))]
    if len(drifted):
        sites = {"rose": drifted.index[drifted > 0], "fell": drifted.index[drifted < 0]}
        ways = (f"{way} at {listed([*at], 3)}" for way, at in sites.items() if len(at))
        where = share_of(len(drifted), len(changes))
        return f"Observed ÷ predicted risk changed at {where}: it {', and '.join(ways)}."
    if not _is_clear(overall := pool(changes["value"], changes["error"])):
        return ""
    fold = interval(*overall.through(np.exp)[1:4], 2).replace("(", "(95% CI ")
    return f"Observed ÷ predicted risk was multiplied by {fold}."


def _strip(cells: pd.DataFrame) -> Strip:
    marks = [
        Mark(name, *pool_aurocs(own["auroc"], own["se"])[1:4], [*own["auroc"]], is_summary=True)
        for name, own in cells.groupby("period", sort=False)
    ]
    shown = np.linspace(0, len(marks) - 1, min(len(marks), MOST_PERIODS)).round().astype(int)
    title = f"AUROC in {len(shown)} of {len(marks)} periods" if len(shown) < len(marks) else ""
    return Strip(title or "AUROC in each period", [marks[place] for place in shown], 0.5)
