"""Counts at a study's thresholds, and how far a risk table reaches."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from ipev_agent.disclosure.gate import Gate
from tests.agent.evaluation.samples import evaluate, sample


def calibration_of(group, log_odds, *thresholds):
    return evaluate(group, log_odds, thresholds=thresholds).performance.calibration


def test_what_lies_above_a_threshold_is_banded_whole_and_it_is_an_edge():
    group, log_odds = sample(20_000, 2000)
    thresholds = (0.3, 0.02, 0.05, 0.075, 0.1, 0.11, 0.15, 0.2, 0.25, 0.4)
    found = calibration_of(group, log_odds, *thresholds)
    assert [each.threshold for each in found.at_thresholds] == sorted(thresholds)
    assert set(thresholds) <= {each.lower for each in found.risk_table}
    assert len(found.risk_table) == 20
    for each in found.at_thresholds:
        above, has = expit(log_odds) >= each.threshold, group.outcome
        cells = [above & has, above & ~has]
        assert list(each.model_dump().values())[1:] == [Gate().band(it.sum()) for it in cells]


def test_a_risk_at_the_threshold_is_above_it():
    group, log_odds = sample(2000, 300)
    is_high = log_odds > -2
    (found,) = calibration_of(group, logit(np.where(is_high, 0.1, 0.02)), 0.1).at_thresholds
    assert found.events_above == Gate().band((is_high & group.outcome).sum())


@pytest.mark.parametrize(
    ("name", "events", "is_shown"),
    [("target", 10, False), ("target", 11, True), ("women", 20, False), ("women", 21, True)],
)
def test_a_threshold_needs_enough_people_on_each_side(name, events, is_shown):
    group, log_odds = sample(2000, 300)
    log_odds = log_odds.clip(max=-1)
    log_odds[[*np.flatnonzero(group.outcome)[:events], *np.flatnonzero(~group.outcome)[:50]]] = 1
    assert bool(calibration_of(replace(group, name=name), log_odds, 0.5).at_thresholds) == is_shown


def test_of_two_thresholds_with_few_between_them_the_first_is_given():
    group, log_odds = sample(1000, 100)
    assert [it.threshold for it in calibration_of(group, log_odds, 0.16, 0.15).at_thresholds] == [
        0.16
    ]


def test_the_table_reaches_as_far_as_the_gate_allows():
    rng = np.random.default_rng(0)
    group, _ = sample(100_000, 0)
    log_odds = rng.normal(-4.8, 1.1, 100_000)
    group.outcome[:] = rng.random(100_000) < expit(log_odds)
    assert np.quantile(expit(log_odds), 0.95) < 0.05
    furthest = calibration_of(group, log_odds).risk_table[-1].lower
    assert furthest >= 0.2
    assert group.outcome[expit(log_odds) > furthest].sum() > 10
    assert group.outcome[expit(log_odds) > furthest + 0.1].sum() <= 10


@pytest.mark.parametrize(("name", "rows"), [("target", "all"), ("women", "all"), ("women", "test")])
def test_where_groups_add_up_their_tables_have_wider_bands(name, rows):
    group, log_odds = sample(5000, 800)
    found = evaluate(
        replace(group, name=name, rows=rows), log_odds, divides=True
    ).performance.calibration
    assert {each.events % 10 for each in (*found.risk_table, *found.by_age_and_sex)} == {0}


def test_a_group_that_is_too_small_for_wider_bands_has_metrics_and_no_tables():
    group, log_odds = sample(400, 15)
    found = evaluate(replace(group, name="women"), log_odds, divides=True, thresholds=(0.1,))
    for each in (found.performance.calibration, found.performance.recalibrated):
        assert each.risk_table == each.by_age_and_sex == each.at_thresholds == ()
