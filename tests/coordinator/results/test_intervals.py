"""Intervals cover the truth, from a site's real release to the coordinator's columns."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit

from ipev_coordinator.results.tables.intervals import MEASURES, calibration_limits
from ipev_coordinator.results.tables.metrics import COLUMNS, measure
from tests.agent.evaluation.cohorts import cases_of, lives
from tests.agent.evaluation.samples import evaluate

SAMPLES = 400


def log_odds_of(people, days):
    """Too low, and too flat."""
    return 0.9 * logit(people.true_risk(days)) - 0.5


def true_values(days, rates):
    people = lives(2_000_000, 10**6, **rates)
    risk, log_odds = people.true_risk(days), log_odds_of(people, days)
    predicted = expit(log_odds)
    return {
        "observed_risk": risk.mean(),
        "observed_expected": risk.mean() / predicted.mean(),
        "calibration_in_the_large": brentq(lambda a: (risk - expit(a + log_odds)).mean(), -3, 3),
        "brier": (risk * (1 - risk) + (risk - predicted) ** 2).mean(),
    }


def cell_of(size, seed, days, rates):
    people = lives(size, seed, **rates)
    cases = cases_of(people, days)
    group = replace(cases.group, reweighting=cases.reweighting(cases.group))
    released = evaluate(group, log_odds_of(people, days)[group.person], recalibrate=False)
    body = SimpleNamespace(evaluations=[released], feature_use=None)
    return measure(body, 10)["target", "all", False]


@pytest.mark.parametrize(
    ("size", "days", "rates"),
    [
        (4000, 365, {"leaving": 0}),
        (800, 365, {"leaving": 0}),
        (2000, 365, {"leaving": 0, "outcomes": 0.5}),
        (6000, 365, {}),
        (4000, 1825, {}),
        (20_000, 1825, {"outcomes": 0.005, "deaths": 0.1, "leaving": 0.45}),
    ],
)
def test_about_95_in_100_intervals_hold_the_truth(size, days, rates):
    records = [cell_of(size, seed, days, rates) for seed in range(SAMPLES)]
    limits = calibration_limits(pd.DataFrame(records, columns=[*COLUMNS, "risk_table"]))
    truth = true_values(days, rates)
    assert len(limits) == SAMPLES
    covered = {
        name: np.mean(
            (limits[f"{name}_lower"] <= truth[name]) & (truth[name] <= limits[f"{name}_upper"])
        )
        for name in MEASURES
    }
    # Three standard errors of a share of 400.
    assert covered == pytest.approx(dict.fromkeys(MEASURES, 0.95), abs=0.033)
