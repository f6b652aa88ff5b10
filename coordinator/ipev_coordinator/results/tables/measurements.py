"""A site's evaluations, flattened into the columns of metrics.csv."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ipev_protocol.releases.evaluations import Calibration, Evaluation, RiskBin
from ipev_protocol.releases.release import Development, Validation
from ipev_protocol.releases.values import significant

RISK_COLUMNS = ("lower", "upper", "events", "non_events", "mean_risk")
AGE_SEX_COLUMNS = ("male", "age_from", "age_below", "events", "non_events", "mean_risk")

# The values of each cell, by its group, its rows and whether it is recalibrated.
Measurements = dict[tuple[str, str, bool], dict[str, Any]]


def measure(body: Development | Validation, k: int) -> Measurements:
    cells: Measurements = {}
    for evaluation in body.evaluations:
        shared = {"unrecorded_weight": body.feature_use.unrecorded_weight}
        for recalibrated in (False, True):
            values = _values(evaluation, recalibrated, k)
            cells[evaluation.group, evaluation.rows, recalibrated] = shared | values
    return cells


def _values(evaluation: Evaluation, recalibrated: bool, k: int) -> dict[str, Any]:
    values: dict[str, Any] = {"patients": evaluation.patients, "events": evaluation.events}
    performance = evaluation.performance
    if performance is None:
        return values | {"status": "too_few_patients"}
    calibration = performance.recalibrated if recalibrated else performance.calibration
    if calibration is None:
        return values | {"status": "not_estimable"}
    values |= {"status": "ok", **vars(performance.discrimination), **_calibration(calibration)}
    if observed := _observed_risk(evaluation, performance.calibration.risk_table, k):
        values["observed_risk"] = significant(observed, 3)
        if calibration.mean_risk:
            values["observed_expected"] = round(observed / calibration.mean_risk, 3)
    if performance.fold_sd and not recalibrated:
        values |= {f"{name}_fold_sd": sd for name, sd in performance.fold_sd}
    if performance.case_mix and not recalibrated:
        values |= vars(performance.case_mix)
    return values


def _observed_risk(evaluation: Evaluation, bins: Sequence[RiskBin], k: int) -> float | None:
    """The share of rows with the outcome.

    The totals are banded once, and so are closer than a sum of bins. But they count people, so
    they serve only where the bins show that people have one row each.
    """
    if not (bins and evaluation.patients and evaluation.events):
        return None
    events = sum(each.events for each in bins)
    rows = events + sum(each.non_events for each in bins)
    if rows > evaluation.patients + k * (len(bins) + 1):
        return events / rows
    return min(evaluation.events / evaluation.patients, 0.999)


def _calibration(calibration: Calibration) -> dict[str, Any]:
    # Arrays take a tenth of the memory of the documents, and a study can hold millions of bins.
    risks = [[getattr(row, name) for name in RISK_COLUMNS] for row in calibration.risk_table]
    ages = [
        [row.sex == "male", *(getattr(row, name) for name in AGE_SEX_COLUMNS[1:])]
        for row in calibration.by_age_and_sex
    ]
    return {
        "brier": calibration.brier,
        "e_avg": calibration.e_avg,
        "e_90": calibration.e_90,
        "mean_risk": calibration.mean_risk,
        "calibration_in_the_large": calibration.in_the_large,
        "calibration_intercept": calibration.intercept,
        "calibration_slope": calibration.slope,
        "calibration_slope_se": calibration.slope_se,
        "risk_table": np.array(risks, dtype=float) if risks else None,
        "age_sex_table": np.array(ages, dtype=float) if ages else None,
    }
