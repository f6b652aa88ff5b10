"""ROC, precision-recall, calibration and net-benefit points, all from a released risk table."""

import numpy as np
from numpy.typing import NDArray

from ipev_coordinator.results.tables.metrics import AGE_SEX_COLUMNS, RISK_COLUMNS

Floats = NDArray[np.float64]

# With fewer bins a line would suggest a shape that the data do not show, so only points are drawn.
FEWEST_BINS_FOR_A_CURVE = 5


def risk_curves(risk_table: Floats, incidence: float) -> dict[str, Floats]:
    """A point for each bin, riskiest first. Everyone above `threshold` counts as positive.

    Two models' bins add up to slightly different totals, so they share the cell's `incidence`.
    """
    bins = dict(zip(RISK_COLUMNS, risk_table[np.argsort(-risk_table[:, 0])].T, strict=True))
    events, non_events, threshold = bins["events"], bins["non_events"], bins["lower"]
    sensitivity, false_positive_rate = (each.cumsum() / each.sum() for each in (events, non_events))
    return {
        "threshold": threshold,
        "rows": events + non_events,
        "predicted": bins["mean_risk"],
        "observed": events / (events + non_events),
        "sensitivity": sensitivity,
        "false_positive_rate": false_positive_rate,
        **usefulness(threshold, sensitivity, false_positive_rate, incidence),
    }


def usefulness(
    threshold: Floats, sensitivity: Floats, false_positive_rate: Floats, incidence: Floats | float
) -> dict[str, Floats]:
    """Of treating those above each threshold. Treating nobody has a net benefit of 0."""
    true, false = incidence * sensitivity, (1 - incidence) * false_positive_rate
    # Rounding can bring an edge up to 1, where a false alarm's cost has no bound.
    odds = threshold / np.where(threshold < 1, 1 - threshold, np.nan)
    return {
        "precision": true / (true + false),
        "net_benefit": true - false * odds,
        "treat_all": incidence - (1 - incidence) * odds,
    }


def age_sex_calibration(table: Floats) -> dict[str, Floats]:
    """A group of all ages has no `age`."""
    bins = dict(zip(AGE_SEX_COLUMNS, table.T, strict=True))
    start, end = bins["age_from"], bins["age_below"]
    # The outer groups are open, so they are drawn just beyond their one known edge.
    upper = np.where(np.isnan(end), start + 2.5, (start + end) / 2)
    return {
        "male": bins["male"],
        "age": np.where(start > 0, upper, end - 2.5),
        "predicted": bins["mean_risk"],
        "observed": bins["events"] / (bins["events"] + bins["non_events"]),
    }
