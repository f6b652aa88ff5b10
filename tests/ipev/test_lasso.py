"""The scikit-learn classifier."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, PredefinedSplit, ShuffleSplit, TimeSeriesSplit
from sklearn.utils.estimator_checks import estimator_checks_generator

from ipev.lasso import LassoCV
from ipev_agent.learning.solver import newton
from tests.agent.learning.solver.problems import ordinary

X, Y = ordinary()
CHECKS = [check for _, check in estimator_checks_generator(LassoCV())]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.func.__name__)
def test_scikit_learn_estimator_check(check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, one check skips itself.
    check(LassoCV())


def test_the_penalty_is_per_row_as_documented():
    model = LassoCV().fit(X, Y)
    other = LogisticRegression(
        l1_ratio=1, C=1 / (model.penalty_ * len(Y)), solver="saga", tol=1e-9, max_iter=10_000
    ).fit(X.toarray(), Y)
    np.testing.assert_allclose(model.coef_, other.coef_, atol=2e-4)
    np.testing.assert_allclose(model.intercept_, other.intercept_, atol=2e-4)
    np.testing.assert_allclose(model.predict_proba(X), other.predict_proba(X), atol=2e-4)


def test_dense_input_and_named_classes_give_the_same_model():
    named = LassoCV(n_jobs=-1).fit(X.toarray(), np.where(Y, "yes", "no"))
    plain = LassoCV().fit(X, Y)
    np.testing.assert_array_equal(named.coef_, plain.coef_)
    np.testing.assert_array_equal(named.predict(X) == "yes", plain.predict(X))


def test_groups_reach_the_splitter():
    person = np.arange(len(Y)) % 4
    grouped = LassoCV(cv=GroupKFold(4)).fit(X, Y, groups=person)
    by_hand = LassoCV(cv=PredefinedSplit(person)).fit(X, Y)
    np.testing.assert_allclose(grouped.held_out_losses_, by_hand.held_out_losses_, rtol=1e-4)


@pytest.mark.parametrize("cv", [ShuffleSplit(5, random_state=0), TimeSeriesSplit(3)])
def test_splits_that_are_not_folds_are_refused(cv):
    with pytest.raises(ValueError, match="at most once"):
        LassoCV(cv=cv).fit(X, Y)


def test_a_fit_that_did_not_converge_warns(monkeypatch):
    monkeypatch.setattr(newton, "MAX_ROUNDS", 0)
    with pytest.warns(ConvergenceWarning):
        assert not LassoCV().fit(X, Y).converged_
