"""The fit is the LASSO's solution, by its optimality conditions and by other solvers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse
from scipy.special import expit

from benchmarks.lasso_matrix import claims_matrix
from ipev_agent.learning.solver import NEVER_HELD_OUT, fit_lasso, newton, search
from tests.agent.learning.solver.problems import assert_optimal, awkward, ordinary, stratified_folds


def reference_fit(x, y, penalty, weight=None):
    """L-BFGS-B on the coefficients' positive and negative parts: (intercept, coefficients)."""
    share = np.full(len(y), 1 / len(y)) if weight is None else weight / weight.sum()
    p = x.shape[1]

    def objective(point):
        score = point[0] + x @ (point[1 : p + 1] - point[p + 1 :])
        residual = share * (expit(score) - y)
        slope = x.T @ residual
        value = share @ (np.logaddexp(0, score) - y * score) + penalty * point[1:].sum()
        return value, np.r_[residual.sum(), penalty + slope, penalty - slope]

    point = optimize.minimize(
        objective,
        np.zeros(2 * p + 1),
        jac=True,
        method="L-BFGS-B",
        bounds=[(None, None)] + [(0, None)] * 2 * p,
        options={"ftol": 1e-15, "gtol": 1e-10},
    ).x
    return point[0], point[1 : p + 1] - point[p + 1 :]


def fit_at(penalty, x, y, **settings):
    return fit_lasso(x, y, np.full(len(y), NEVER_HELD_OUT), penalties=[penalty], **settings)


@pytest.mark.parametrize("penalty", [0.03, 0.005, 0.0002])
@pytest.mark.parametrize("class_weights", [(1, 1), (0.5, 4)])
def test_a_fixed_penalty_agrees_with_an_independent_solver(penalty, class_weights):
    x, y = ordinary()
    intercept, coefficients = reference_fit(x, y, penalty, np.where(y, *class_weights[::-1]))
    fit = fit_at(penalty, x, y, class_weights=class_weights)
    assert fit.penalty == penalty
    assert fit.intercept == pytest.approx(intercept, abs=2e-4)
    np.testing.assert_allclose(fit.coefficients, coefficients, atol=2e-4)
    assert np.isnan(fit.held_out_score).all()


def test_cross_validation_agrees_with_separate_fits_on_rescaled_columns():
    x, y = ordinary()
    fold, random = stratified_folds(y, 5), np.random.default_rng(1)
    scale, allowed = random.uniform(0.5, 3, (6, 40)), random.random((6, 40)) < 0.8
    fit = fit_lasso(x, y, fold, scale=scale, allowed=allowed)

    def separate_scores(lane, penalty):
        own = (x.toarray() / scale[lane])[:, allowed[lane]]
        intercept, coefficients = reference_fit(own[fold != lane], y[fold != lane], penalty)
        return intercept + own @ coefficients

    def held_out(penalty):
        return np.choose(fold, [separate_scores(lane, penalty) for lane in range(5)])

    losses = [np.mean(np.logaddexp(0, s) - y * s) for s in map(held_out, fit.penalties)]
    np.testing.assert_allclose(fit.held_out_losses, losses, rtol=5e-4)
    assert fit.penalty == fit.penalties[np.argmin(losses)] > fit.penalties[-2]
    np.testing.assert_allclose(fit.held_out_score, held_out(fit.penalty), atol=1e-3)
    final_scores = x @ fit.coefficients + fit.intercept
    np.testing.assert_allclose(final_scores, separate_scores(5, fit.penalty), atol=1e-3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), separable=st.booleans(), folds=st.sampled_from([2, 3, 5, 10]))
def test_the_cross_validated_fit_is_optimal_on_all_columns(seed, separable, folds):
    x, y = awkward(seed, separable)
    assert_optimal(fit_lasso(x, y, stratified_folds(y, folds)), x, y)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    separable=st.booleans(),
    penalty=st.sampled_from([1, 1e-2, 1e-3, 1e-5]),
    event_weight=st.sampled_from([1, 0.2, 30]),
)
def test_a_weighted_and_scaled_fit_is_optimal_at_any_penalty(
    seed, separable, penalty, event_weight
):
    x, y = awkward(seed, separable)
    scale = np.maximum(abs(x).max(axis=0).toarray().ravel(), 1e-3)
    fit = fit_at(penalty, x, y, scale=scale, class_weights=(1, event_weight))
    assert_optimal(fit, x, y, scale, np.where(y, event_weight, 1))


@pytest.mark.parametrize("events", [11, 600])
def test_claims_data_in_many_blocks_is_optimal_and_the_same_on_any_threads(events):
    x, y = claims_matrix(26_000, 600, events / 26_000, counts=30, duplicates=30)
    one, *others = (fit_lasso(x, y, stratified_folds(y, 5), threads=count) for count in (1, 2, 3))
    assert_optimal(one, x, y)
    for other in others:
        np.testing.assert_equal(vars(other), vars(one))


def test_more_variables_than_the_hessian_may_hold(monkeypatch):
    monkeypatch.setattr(newton, "MAX_WORKING_COLUMNS", 25)
    x, y = ordinary(columns=80)
    fit = fit_at(0.001, x, y)
    assert np.count_nonzero(fit.coefficients) > 50
    assert_optimal(fit, x, y)


def test_a_fit_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(newton, "MAX_ROUNDS", 1)
    monkeypatch.setattr(newton, "STEPS_PER_ROUND", 1)
    assert not fit_at(0.001, *ordinary()).converged


def test_a_very_sparse_matrix_in_the_tallest_blocks():
    random = np.random.default_rng(0)
    y = random.random(70_000) < 0.1
    marker = sparse.csr_array((y & (random.random(70_000) < 0.05))[:, None] * 1.0)
    x = sparse.hstack([sparse.random_array((70_000, 20_000), density=2e-5, rng=random), marker])
    fit = fit_at(1e-4, x, y)
    assert fit.coefficients[-1] > 3
    assert_optimal(fit, x, y)


def test_rough_solutions_far_from_the_best_penalty_do_not_change_the_answer(monkeypatch):
    x, y = claims_matrix(20_000, 600, 0.3)
    fit = fit_lasso(x, y, stratified_folds(y, 3))
    assert -np.diff(fit.held_out_losses).min() * len(y) > search.STEEP_GAIN
    monkeypatch.setattr(search, "ROUGH_TOLERANCE", 1e-4)
    monkeypatch.setattr(search, "SEARCH_TOLERANCE", 1e-4)
    close = fit_lasso(x, y, stratified_folds(y, 3))
    assert fit.penalty == close.penalty
    assert fit.held_out_losses.min() == pytest.approx(close.held_out_losses.min(), rel=1e-4)
    np.testing.assert_allclose(fit.coefficients, close.coefficients, atol=1e-3)
