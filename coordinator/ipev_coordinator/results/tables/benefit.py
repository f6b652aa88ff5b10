"""Whether treating by a model beats treating everyone and treating nobody, beyond chance.

It beats treating nobody if the risk of those it treats is above the threshold, and treating
everyone if the risk of the rest is below. Each risk's odds are the observed odds times a likelihood
ratio, whose variance is that of Simel and others (J Clin Epidemiol 1991;44:763-770).
"""

import math
from typing import Any, Literal

import numpy as np
from scipy.special import logit

from ipev_coordinator.results.tables.intervals import Z_95

Benefit = Literal["better", "unclear", "worse than treating all", "worse than treating none"]
# The odds ratios within which the edge of a bin may stand for a risk.
NEAR_OBSERVED, NEAR_THRESHOLD = 2, 1.25


def benefit(cell: Any, threshold: float | None = None) -> Benefit | None:
    """At one of the study's thresholds, or else at the bin's edge nearest the observed risk.

    There, treating all and treating none are equally good, so a model has most to add. One whose
    risks all lie far from there can show no benefit, but can still show harm.
    """
    risk = threshold or cell.observed_risk
    # Recalibration moves the bins' edges off the thresholds.
    counts = _at(cell, threshold) if threshold and not cell.recalibrated else _nearest(cell, risk)
    if counts is None:
        return None
    edge, hits, alarms, events, others = counts

    def limits(cases: float, non_cases: float) -> tuple[float, float]:
        """Of the log odds of the outcome on one side, less those of the threshold."""
        cases, non_cases = max(cases, 1), max(non_cases, 1)  # Two bands can cross.
        ratio = math.log(cases / events * others / non_cases)
        variance = 1 / cases - 1 / events + 1 / non_cases - 1 / others
        margin = Z_95 * math.sqrt(max(variance, 0) + cell.observed_log_odds_se**2)
        middle = logit(cell.observed_risk) + ratio - logit(edge)
        return middle - margin, middle + margin

    treated, rest = limits(hits, alarms), limits(events - hits, others - alarms)
    if rest[0] > 0:
        return "worse than treating all"
    if treated[1] < 0:
        return "worse than treating none"
    within = NEAR_THRESHOLD if threshold else NEAR_OBSERVED
    is_near = abs(logit(edge) - logit(risk)) <= math.log(within)
    return "better" if is_near and treated[0] > 0 > rest[1] else "unclear"


def _at(cell: Any, threshold: float) -> list[float] | None:
    rows = cell.at_thresholds.tolist() if isinstance(cell.at_thresholds, np.ndarray) else ()
    return next((row for row in rows if row[0] == threshold), None)


def _nearest(cell: Any, risk: float) -> list[float] | None:
    if not isinstance(cell.risk_table, np.ndarray):
        return None
    edges, _, events, others, _ = cell.risk_table.T
    others = others / np.nan_to_num(cell.drop_out_weight, nan=1)
    distances = np.where(edges > edges.min(), abs(logit(edges) - logit(risk)), np.inf)
    if not np.isfinite(distances.min()):
        return None
    above = edges >= (edge := edges[distances.argmin()])
    return [edge, events[above].sum(), others[above].sum(), events.sum(), others.sum()]
