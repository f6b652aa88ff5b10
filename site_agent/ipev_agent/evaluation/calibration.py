"""How far a model's risks lie from what happened."""

from typing import NamedTuple

import numpy as np

from ipev_agent.evaluation.lowess import lowess
from ipev_agent.evaluation.scores import Scores


class RiskErrors(NamedTuple):
    brier: float
    e_avg: float
    e_90: float
    mean_risk: float


def risk_errors(scores: Scores) -> RiskErrors:
    """The E-statistics are the mean and 90th percentile of the gap between risk and lowess."""
    others, events = scores.risks
    curve = lowess(scores)
    gaps = [np.abs(risks - np.interp(risks, *curve)) for risks in scores.risks]
    ascending, weight = scores.merge(*gaps)
    # Each row stands at the middle of its weight: with equal weights, the usual linear quantile.
    position = weight.cumsum() - weight / 2
    ninetieth = position[0] + 0.9 * (position[-1] - position[0])
    return RiskErrors(
        brier=scores.mean(others**2, (1 - events) ** 2),
        e_avg=scores.mean(*gaps),
        e_90=float(np.interp(ninetieth, position, ascending)),
        mean_risk=scores.mean(others, events),
    )
