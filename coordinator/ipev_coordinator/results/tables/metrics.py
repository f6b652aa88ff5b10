"""The table of metrics, and a site's evaluations read into its columns."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from ipev_protocol.releases.evaluations import Calibration, Evaluation, RiskBin
from ipev_protocol.releases.follow_up import TOO_FEW_FOLLOWED, CorrectedRisk, log_odds_variance
from ipev_protocol.releases.kinds import Development, Validation
from ipev_protocol.releases.values import significant


class Metric(NamedTuple):
    """`source` is `PART.FIELD` of a release, or `observed.FIELD` for what is worked out here.

    One with a `label` can be drawn. `best` is the better end of its scale, or its ideal value.
    """

    source: str
    label: str = ""
    best: Literal["high", "low"] | float = "high"
    decimals: int = 3


# The numeric columns of metrics.csv, in order.
COLUMNS = {
    "auroc": Metric("discrimination.auroc", "AUROC"),
    "auroc_lower": Metric("discrimination.auroc_lower"),
    "auroc_upper": Metric("discrimination.auroc_upper"),
    "auprc": Metric("discrimination.auprc", "AUPRC"),
    "brier": Metric("calibration.brier", "Brier score", "low", 4),
    "e_avg": Metric("calibration.e_avg", "E-statistic (mean)", "low", 4),
    "calibration_intercept": Metric("calibration.intercept", "Calibration intercept", 0.0, 2),
    "calibration_slope": Metric("calibration.slope", "Calibration slope", 1.0, 2),
    "calibration_slope_se": Metric("calibration.slope_se"),
    "calibration_in_the_large": Metric(
        "calibration.in_the_large", "Calibration in the large", 0.0, 2
    ),
    "observed_expected": Metric("observed.over_expected", "Observed ÷ expected", 1.0, 2),
    "observed_risk": Metric("observed.risk"),
    "mean_risk": Metric("calibration.mean_risk"),
    "e_90": Metric("calibration.e_90", "E-statistic (90th percentile)", "low", 4),
    "auroc_fold_sd": Metric("fold_sd.auroc"),
    "auprc_fold_sd": Metric("fold_sd.auprc"),
    "brier_fold_sd": Metric("fold_sd.brier"),
    "e_avg_fold_sd": Metric("fold_sd.e_avg"),
    "log_odds_sd": Metric("case_mix.log_odds_sd", "SD of the log odds", "high", 2),
    "model_based_c": Metric("case_mix.model_based_c", "Model-based c-statistic"),
    "unrecorded_weight": Metric("use.unrecorded_weight", "Weight on unrecorded features", "low", 2),
    "held_out_difference": Metric("comparison.difference"),
    "held_out_difference_lower": Metric("comparison.lower"),
    "held_out_difference_upper": Metric("comparison.upper"),
    "held_out_difference_p": Metric("comparison.p_value"),
    "drop_out_weight": Metric("drop_out.weight"),
    "observed_log_odds_se": Metric("observed.log_odds_se"),
}
METRICS = {name: metric for name, metric in COLUMNS.items() if metric.label}
_SOURCES = [(name, *metric.source.split(".")) for name, metric in COLUMNS.items()]

RISK_COLUMNS = ("lower", "upper", "events", "non_events", "mean_risk")
AGE_SEX_COLUMNS = ("male", "age_from", "age_below", "events", "non_events", "mean_risk")
THRESHOLD_COLUMNS = (
    "threshold",
    "events_above",
    "non_events_above",
    "events_all",
    "non_events_all",
)

# The values of each cell, by its group, its rows and whether it is recalibrated.
Measurements = dict[tuple[str, str, bool], dict[str, Any]]


class _Observed(NamedTuple):
    risk: float
    over_expected: float | None
    log_odds_se: float


def read_metrics(**parts: object) -> dict[str, float]:
    """The columns that come from the given parts."""
    return {name: getattr(parts[part], field) for name, part, field in _SOURCES if parts.get(part)}


def measure(body: Development | Validation, width: int) -> Measurements:
    """`width` is that of the site's bands."""
    use = read_metrics(use=body.feature_use)
    return {
        (evaluation.group, evaluation.rows, recalibrated): use
        | _values(evaluation, recalibrated, width)
        for evaluation in body.evaluations
        for recalibrated in (False, True)
    }


def _values(evaluation: Evaluation, recalibrated: bool, width: int) -> dict[str, Any]:
    values: dict[str, Any] = {"patients": evaluation.patients, "events": evaluation.events}
    performance = evaluation.performance
    if performance is None:
        if evaluation.drop_out == TOO_FEW_FOLLOWED:
            return values | {"status": TOO_FEW_FOLLOWED}
        # A site gives no reason. The counts show one, and `cells` tells the others apart.
        others = (evaluation.patients or 0) - (evaluation.events or 0)
        is_small = not evaluation.events or others <= width
        return values | {"status": "too_few_patients" if is_small else "revealing"}
    calibration = performance.recalibrated if recalibrated else performance.calibration
    if calibration is None:
        return values | {"status": "not_estimable"}
    parts = {"discrimination": performance.discrimination} if recalibrated else vars(performance)
    drop_out = evaluation.drop_out if isinstance(evaluation.drop_out, CorrectedRisk) else None
    observed = None
    if rows := _class_sizes(evaluation, performance.calibration.risk_table, width):
        observed = _observed(*rows, drop_out, calibration.mean_risk, width)
        if calibration.at_thresholds:
            counts = [[*dict(each).values(), *rows[::-1]] for each in calibration.at_thresholds]
            values["at_thresholds"] = np.array(counts, dtype=float)
    more = {"calibration": calibration, "observed": observed, "drop_out": drop_out}
    values |= read_metrics(**parts | more)
    values |= {"status": "ok", "interval": performance.discrimination.interval}
    return values | _curve_tables(calibration, drop_out.weight if drop_out else 1)


def _class_sizes(evaluation: Evaluation, bins: Sequence[RiskBin], k: int) -> tuple[int, int] | None:
    """The rows without the outcome, and with it.

    The totals are banded once, and so are closer than a sum of bins. But they count people, so
    they serve only where the bins show that people have one row each.
    """
    if not (bins and evaluation.patients and evaluation.events):
        return None
    others, events = sum(each.non_events for each in bins), sum(each.events for each in bins)
    if others + events > evaluation.patients + k * (len(bins) + 1):
        return others, events
    return evaluation.patients - evaluation.events, evaluation.events


def _observed(
    others: int, events: int, drop_out: CorrectedRisk | None, expected: float, k: int
) -> _Observed:
    risk = drop_out.risk if drop_out else min(events / max(events + others, 1), 0.999)
    se = (
        drop_out.log_odds_se
        if drop_out
        else math.sqrt(log_odds_variance(max(others, k), events, k))
    )
    ratio = round(risk / expected, 3) if expected else None
    return _Observed(significant(risk, 3), ratio, significant(se, 3))


def _curve_tables(calibration: Calibration, weight: float) -> dict[str, Any]:
    """Non-events are weighted for drop-out here, once for every curve."""

    def table(rows: Sequence[object], columns: Sequence[str]) -> np.ndarray | None:
        # Arrays take a tenth of the memory of documents, and a study can hold millions of bins.
        if not rows:
            return None
        values = np.array(list(map(attrgetter(*columns), rows)), dtype=float)
        return values * [weight if name == "non_events" else 1 for name in columns]

    return {
        "risk_table": table(calibration.risk_table, RISK_COLUMNS),
        "age_sex_table": table(calibration.by_age_and_sex, AGE_SEX_COLUMNS),
    }
