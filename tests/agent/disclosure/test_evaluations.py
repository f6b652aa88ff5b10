import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from ipev_agent.disclosure.evaluations import release_comparison, withheld
from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.discrimination import paired_delong
from ipev_protocol.errors import Code, StepError
from ipev_protocol.releases.evaluations import Evaluation
from tests.agent.evaluation.samples import evaluate, sample


@pytest.mark.parametrize(
    ("rows", "events", "decimals"),
    [(60, 15, 2), (110, 20, 2), (111, 20, 3), (930, 20, 3), (931, 20, 4), (5000, 700, 4)],
)
def test_released_auroc_is_scikit_learns_to_the_stated_decimals(rows, events, decimals):
    group, log_odds = sample(rows, events, seed=3)
    released = evaluate(group, log_odds).performance.discrimination
    assert released.auroc == round(roc_auc_score(group.outcome, log_odds), decimals)
    assert released.auroc_lower == round(released.auroc_lower, min(decimals, 3))
    assert released.auroc_lower < released.auroc < released.auroc_upper


@pytest.mark.parametrize(("rows", "events"), [(0, 0), (200, 0), (200, 10), (200, 190), (200, 200)])
def test_a_group_that_fails_the_gate_has_only_counts(rows, events):
    group, log_odds = sample(rows, events)
    assert evaluate(group, log_odds) == withheld(group, Gate())
    assert withheld(group, Gate()).performance is None


def test_the_gate_and_the_counts_are_of_people():
    group, log_odds = sample(600, 0, rows_each=3)
    group.outcome[:30] = True
    assert evaluate(group, log_odds).performance is None
    group.outcome[30] = True
    released = evaluate(group, log_odds)
    assert (released.patients, released.events) == (195, 15)
    assert released.performance.calibration.risk_table[0].events == 35


def test_constant_predictions_have_no_slope():
    group, _ = sample(1000, 103)
    released = evaluate(group, np.full(1000, logit(0.2))).performance
    prevalence, calibration = 105 / (105 + 895), released.calibration
    assert released.discrimination.auroc == released.case_mix.model_based_c == 0.5
    assert released.discrimination.auprc == prevalence
    assert calibration.e_avg == calibration.e_90 == approx(0.2 - prevalence)
    assert calibration.in_the_large == approx(logit(prevalence) - logit(0.2), abs=5e-4)
    assert calibration.slope is released.recalibrated is None
    assert len(calibration.risk_table) == 1


@pytest.mark.parametrize("certainty", [3, 800, np.inf])
@pytest.mark.parametrize("direction", [1, -1])
def test_separated_classes_give_a_release(certainty, direction):
    group, _ = sample(500, 52)
    released = evaluate(group, direction * np.where(group.outcome, certainty, -certainty))
    assert released.performance.discrimination.auroc == (direction > 0)
    assert released.performance.calibration.slope is None


@settings(max_examples=150)
@given(
    values=st.lists(st.floats(allow_nan=False, width=32), min_size=1, max_size=6),
    noise=st.sampled_from([0, 1e-15, 1, 1e4]),
    events=st.integers(11, 100),
    folds=st.sampled_from([None, 3, 10]),
    interval=st.sampled_from(["delong", "bootstrap"]),
)
def test_any_predictions_give_a_valid_release(values, noise, events, folds, interval):
    group, log_odds = sample(120, events, folds=folds)
    released = evaluate(group, np.resize(values, 120) + noise * log_odds, interval=interval)
    assert released.performance
    assert Evaluation.model_validate_json(released.model_dump_json()) == released


def test_cross_validated_rows_give_the_mean_and_spread_of_their_folds():
    group, log_odds = sample(3000, 150, folds=5)
    log_odds += group.fold  # Would spoil a pooled AUROC.
    aurocs = [
        roc_auc_score(*(a[group.fold == f] for a in (group.outcome, log_odds))) for f in range(5)
    ]
    mean, sd = np.mean(aurocs), np.std(aurocs, ddof=1)
    released = evaluate(group, log_odds).performance
    assert released.discrimination.interval == "fold_spread"
    assert released.discrimination.auroc == round(mean, 4)
    assert released.discrimination.auroc_lower == round(mean - 1.96 * sd, 3)
    assert released.fold_sd.auroc == approx(sd, rel=0.05)


def test_folds_without_events_are_left_out():
    group, log_odds = sample(900, 12, folds=3)
    group.fold[group.outcome] %= 2
    aurocs = [
        roc_auc_score(*(a[group.fold == f] for a in (group.outcome, log_odds))) for f in (0, 1)
    ]
    assert evaluate(group, log_odds).performance.discrimination.auroc == round(np.mean(aurocs), 3)
    group.fold[group.outcome] = 0
    assert evaluate(group, log_odds).performance.discrimination.interval == "delong"


def test_intercept_only_folds_are_no_better_or_worse_than_chance():
    group, _ = sample(900, 25, folds=10)
    released = evaluate(group, -3 + group.fold / 100).performance
    assert (released.discrimination.auroc, released.calibration.slope) == (0.5, None)


@pytest.mark.parametrize("scale", [3, -0.5])
def test_recalibration_mends_calibration_and_leaves_discrimination(scale):
    group, log_odds = sample(8000, 800)
    released = evaluate(group, scale * log_odds + 2).performance
    plain = evaluate(group, scale * log_odds + 2, recalibrate=False).performance
    assert released.model_copy(update={"recalibrated": None}) == plain
    assert released.calibration.slope == approx(1 / scale, rel=0.1)
    after = released.recalibrated
    assert (after.slope, after.in_the_large) == approx((1, 0), abs=0.03)
    assert after.e_avg < 0.01 < released.calibration.e_avg
    assert all(each.lower <= each.mean_risk <= each.upper for each in after.risk_table[::6])


def test_later_repeats_have_no_tables():
    released = evaluate(*sample(), tables=False).performance
    for calibration in (released.calibration, released.recalibrated):
        assert calibration.risk_table == calibration.by_age_and_sex == ()


def test_the_bootstrap_interval_is_close_to_delongs():
    group, log_odds = sample(4000, 400)
    delong, bootstrap = (
        evaluate(group, log_odds, interval=name).performance.discrimination
        for name in ("delong", "bootstrap")
    )
    assert (bootstrap.interval, bootstrap.auroc) == ("bootstrap", delong.auroc)
    assert bootstrap.auroc_lower == approx(delong.auroc_lower, abs=0.003)


def test_case_mix_expects_the_auroc_that_true_risks_reach():
    group, log_odds = sample(30_000, 0)
    group.outcome[:] = np.random.default_rng(5).random(30_000) < expit(log_odds)
    released = evaluate(group, log_odds).performance
    assert released.case_mix.log_odds_sd == approx(1, abs=0.02)
    assert released.case_mix.model_based_c == approx(released.discrimination.auroc, abs=0.01)


@pytest.mark.parametrize(
    ("rows", "difference", "lower", "upper", "p_value"),
    [  # From pROC 1.18.0: roc.test(first, second, method = "delong", paired = TRUE).
        (60, -0.06944444444444, -0.2139320793706, 0.07504319048167, 0.3461881825488),
        (400, 0.07380952380952, 0.01975234368643, 0.1278667039326, 0.007447788610833),
        (5000, 0.09046142857143, 0.07517613504429, 0.1057467220986, 4.146893844602e-31),
    ],
)
def test_paired_delong_equals_proc(rows, difference, lower, upper, p_value):
    row = np.arange(rows)
    outcome = row * 7 % 10 < 3
    first = row * 37 % 23 + 6 * outcome
    second = row * 11 % 17 + first // 2
    exact = paired_delong(first, second, outcome)
    expected = approx((difference, lower, upper, p_value), rel=1e-9, abs=0)
    assert (exact.value, *exact.interval, exact.p_value) == expected
    group = dataclasses.replace(sample(rows)[0], outcome=outcome)
    released = release_comparison(group, first, second, Gate())
    assert released.difference == round(difference, 2 if rows == 60 else 4)
    assert released.p_value == approx(p_value, rel=0.05, abs=0)


def test_comparing_a_model_with_itself_or_on_too_few():
    group, log_odds = sample(300, 11)
    same = release_comparison(group, log_odds, 2 * log_odds, Gate())
    assert (same.difference, same.lower, same.upper, same.p_value) == (0, 0, 0, 1)
    with pytest.raises(StepError) as refusal:
        release_comparison(group, log_odds, log_odds, Gate(20))
    assert refusal.value.code is Code.TOO_FEW_PATIENTS
