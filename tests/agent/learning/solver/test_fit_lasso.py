"""Designs, settings and odd input."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logit

from ipev_agent.learning.solver import NEVER_HELD_OUT, UNUSED, fit_lasso
from tests.agent.learning.solver.problems import assert_optimal, ordinary, stratified_folds

X, Y = ordinary()
FOLD = stratified_folds(Y, 3)


def test_the_path_starts_where_the_first_variable_enters_and_falls_by_a_fifth():
    fit = fit_lasso(X, Y, FOLD)
    largest = np.abs(X.T @ (Y - Y.mean())).max() / len(Y)
    np.testing.assert_allclose(fit.penalties, largest * 0.8 ** np.arange(len(fit.penalties)))


def test_a_given_path_is_followed_to_its_end():
    path = np.geomspace(1, 1e-5, 12)
    fit = fit_lasso(X, Y, FOLD, penalties=path)
    np.testing.assert_array_equal(fit.penalties, path)
    assert fit.penalty == path[fit.held_out_losses.argmin()] > path[-4]
    assert fit_lasso(X, Y, np.full(len(Y), NEVER_HELD_OUT), penalties=path).penalty == path[-1]


def test_unused_rows_change_nothing():
    used = np.arange(len(Y)) % 4 > 0
    poisoned = sparse.diags_array(np.where(used, 1, np.nan)) @ X
    fit = fit_lasso(poisoned, np.where(used, Y, ~Y), np.where(used, FOLD, UNUSED))
    without = fit_lasso(X[used], Y[used], FOLD[used])
    np.testing.assert_array_equal(fit.coefficients, without.coefficients)
    np.testing.assert_array_equal(fit.held_out_score[used], without.held_out_score)
    assert np.isnan(fit.held_out_score[~used]).all()


def test_without_a_refit_the_model_never_sees_the_validation_rows():
    validation = FOLD == 0
    fit = fit_lasso(X, Y, np.where(validation, 0, NEVER_HELD_OUT), refit=False)
    assert_optimal(fit, X[~validation], Y[~validation])
    scores = np.where(validation, X @ fit.coefficients + fit.intercept, np.nan)
    np.testing.assert_allclose(fit.held_out_score, scores)


@pytest.mark.parametrize("limit", [0, 1, 3, 5, 8])
@pytest.mark.parametrize("fold", [FOLD, np.full(len(Y), NEVER_HELD_OUT)])
def test_the_path_ends_at_the_limit_of_variables(limit, fold):
    fit = fit_lasso(X, Y, fold, max_variables=limit)
    assert np.count_nonzero(fit.coefficients) == limit
    assert_optimal(fit, X, Y)


def test_the_limit_of_variables_holds_on_a_path_that_starts_beyond_it():
    fit = fit_lasso(X, Y, FOLD, penalties=[1e-4], max_variables=4)
    assert np.count_nonzero(fit.coefficients) == 4
    assert_optimal(fit, X, Y)


def test_of_identical_columns_only_the_first_enters():
    fit = fit_lasso(sparse.hstack([X, X]), Y, FOLD)
    expected = np.r_[fit_lasso(X, Y, FOLD).coefficients, np.zeros(X.shape[1])]
    np.testing.assert_allclose(fit.coefficients, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("x", "settings"),
    [
        (np.zeros((len(Y), 0)), {}),
        (np.zeros((len(Y), 3)), {}),
        (np.tile([1, -3, 1e9], (len(Y), 1)), {}),
        (np.zeros((len(Y), 0)), {"penalties": [0.1, 0.01]}),
        (X, {"allowed": np.zeros(40, bool)}),
        (X, {"scale": np.zeros(40)}),
        (X, {"penalties": [5.0]}),
    ],
)
def test_an_intercept_alone_is_a_valid_answer(x, settings):
    fit = fit_lasso(sparse.csr_array(x), Y, FOLD, **settings)
    assert fit.converged
    assert not fit.coefficients.any()
    assert fit.intercept == pytest.approx(logit(Y.mean()))
    np.testing.assert_allclose(fit.held_out_score[FOLD == 0], logit(Y[FOLD != 0].mean()))


def untidy(x):
    """The same matrix with its entries in halves, stored zeros, and columns out of order."""
    width = x.shape[1]
    columns = np.tile(np.arange(width)[::-1], 2 * x.shape[0])
    halves = np.tile(x.toarray()[:, ::-1] / 2, 2).ravel()
    return sparse.csr_array((halves, columns, np.arange(x.shape[0] + 1) * 2 * width), x.shape)


@pytest.mark.parametrize(
    "store",
    [untidy, sparse.csc_matrix, *(lambda x, t=t: x.astype(t) for t in (bool, "i1", "i8", "f4"))],
)
def test_how_the_matrix_is_stored_changes_nothing(store):
    stored = store(X[:, 2:])
    before = stored.data.copy()
    expected = fit_lasso(X[:, 2:], Y, FOLD).coefficients
    np.testing.assert_allclose(fit_lasso(stored, Y, FOLD).coefficients, expected, atol=1e-6)
    np.testing.assert_array_equal(stored.data, before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X * np.nan}, "missing, infinite"),
        ({"y": Y[1:]}, "one entry for each row"),
        ({"y": Y & (FOLD == 0)}, "both events and non-events"),
        ({"fold": np.full(len(Y), UNUSED), "penalties": [0.1]}, "both events and non-events"),
        ({"fold": np.full(len(Y), NEVER_HELD_OUT)}, "give the penalties"),
        ({"refit": False}, "exactly one"),
        ({"scale": -np.ones(40)}, "not negative"),
        ({"class_weights": (0, 1)}, "positive"),
        ({"penalties": [0.01, 0.1]}, "falling"),
        ({"penalties": [0.0]}, "positive"),
        ({"max_variables": -1}, "max_variables"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        fit_lasso(**{"x": X, "y": Y, "fold": FOLD} | change)
