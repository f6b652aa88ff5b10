import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ipev_agent.evaluation import discrimination
from ipev_agent.evaluation.calibration import risk_errors
from ipev_agent.evaluation.recalibration import calibration_line, cross_fitted, in_the_large
from ipev_agent.evaluation.scores import Scores, finite_log_odds
from tests.agent.evaluation.samples import sample

tied_scores = st.lists(st.integers(-3, 3).map(float), min_size=2, max_size=12)


def scores_of(others, events):
    return Scores(np.sort(others), np.sort(events), (len(others), len(events)))


@pytest.mark.parametrize("case", ["rare", "common", "ties", "miscalibrated"])
def test_measures_equal_patient_level_prediction(reference, case):
    folder = reference / "metrics"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))["cases"][case]
    table = pq.read_table(folder / f"{case}.parquet")
    scores = Scores.of(logit(table["p"].to_numpy()), table["y"].to_numpy() == 1)
    auroc, errors = discrimination.delong(scores), risk_errors(scores)
    line = calibration_line(scores.others, scores.events, scores.sizes)
    measured = {
        "auroc": auroc.value,
        "auroc_variance": auroc.variance,
        "auroc_lower": auroc.interval[0],
        "auroc_upper": auroc.interval[1],
        "auprc": discrimination.auprc(scores),
        "brier": errors.brier,
        "mean_prediction": errors.mean_risk,
        "e_avg": errors.e_avg,
        "e_90": errors.e_90,
        "offset_intercept": in_the_large(scores.others, scores.events, scores.sizes),
        "calibration_intercept": line.intercept,
        "calibration_slope": line.slope,
        "weak_recalibration_intercept": line.intercept,
        "weak_recalibration_slope": line.slope,
    }
    assert measured == approx({name: expected[name] for name in measured}, rel=1e-7)


@given(tied_scores, tied_scores)
def test_auroc_is_the_share_of_pairs_in_order(others, events):
    pairs = [(event > other) + (event == other) / 2 for event in events for other in others]
    scores = scores_of(others, events)
    assert discrimination.auroc(scores) == approx(np.mean(pairs))
    assert discrimination.delong(scores).value == approx(np.mean(pairs))


@given(tied_scores, tied_scores)
def test_model_based_c_is_the_expected_share_of_pairs_in_order(others, events):
    risk = expit(others + events)
    chance = np.outer(risk, 1 - risk) * (1 - np.eye(len(risk)))
    in_order = (risk[:, None] > risk) + (risk[:, None] == risk) / 2
    expected = (chance * in_order).sum() / chance.sum()
    assert discrimination.model_based_c(scores_of(others, events)) == approx(expected)


def test_class_sizes_act_as_repeated_rows():
    group, log_odds = sample(300, 40)
    weighted = Scores.of(log_odds, group.outcome, (260, 120))
    repeated = scores_of(weighted.others, np.repeat(weighted.events, 3))

    def measures(scores):
        errors, classes = risk_errors(scores), (scores.others, scores.events, scores.sizes)
        ranking = discrimination.auprc(scores), discrimination.log_odds_sd(scores)
        fits = *calibration_line(*classes), in_the_large(*classes)
        return errors.brier, errors.mean_risk, *ranking, *fits

    assert measures(weighted) == approx(measures(repeated), rel=1e-4)


@pytest.mark.parametrize(
    ("scale", "offset", "shift"), [(1, 0, 1), (300, 50, 1), (1e-3, -9, 1), (-1, 0, 2), (1, 0, 4)]
)
def test_the_calibration_line_is_found_at_any_scale(scale, offset, shift):
    group, log_odds = sample(3000, 60, shift=shift)
    fit = LogisticRegression(C=np.inf, tol=1e-10, solver="newton-cholesky")
    fit.fit(log_odds[:, None], group.outcome)
    moved = scale * log_odds + offset
    scores = Scores.of(moved, group.outcome)
    line = calibration_line(scores.others, scores.events, scores.sizes)
    expected = fit.decision_function(log_odds[:, None])
    assert line.intercept + line.slope * moved == approx(expected, abs=1e-5)
    shifted = moved + in_the_large(scores.others, scores.events, scores.sizes)
    assert expit(shifted).sum() == approx(60, abs=1e-4)


def test_cross_fitting_never_sees_the_person_it_scores():
    group, log_odds = sample(600, 90, rows_each=3)
    sizes = (515, 85)
    line = calibration_line(log_odds[~group.outcome], log_odds[group.outcome], sizes)
    before = cross_fitted(group, log_odds, sizes, line)
    log_odds[1] += 5
    after = cross_fitted(group, log_odds, sizes, line)
    assert after[[0, 2]] == approx(before[[0, 2]], abs=1e-9)
    assert np.mean(np.abs(after - before) > 1e-6) == approx(0.8, abs=0.02)


def test_the_bootstrap_agrees_with_plain_resampling():
    group, log_odds = sample(150, 25)
    scores = Scores.of(log_odds.round(1), group.outcome)
    random = np.random.default_rng(1)
    events = random.choice(scores.events, (4000, 25, 1))
    others = random.choice(scores.others, (4000, 1, 125))
    aurocs = ((events > others) + (events == others) / 2).mean(axis=(1, 2))
    interval = discrimination.bootstrap_interval(scores, seed=3)
    assert interval == approx(np.quantile(aurocs, (0.025, 0.975)), abs=0.01)
    assert interval == discrimination.bootstrap_interval(scores, seed=3)
    assert interval != discrimination.bootstrap_interval(scores, seed=4)


def test_certain_predictions_keep_their_rank():
    log_odds = np.array([-np.inf, -80, 0, 90, np.inf])
    assert (np.diff(finite_log_odds(log_odds)) > 0).all()
    assert roc_auc_score([0, 0, 0, 0, 1], finite_log_odds(log_odds)) == 1
    with pytest.raises(ValueError, match="not a number"):
        finite_log_odds(np.array([np.nan]))
