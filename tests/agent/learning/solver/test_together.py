"""Fits that share the passes over a matrix are what each would be alone."""

from dataclasses import asdict

import numpy as np
import pytest

from ipev_agent.learning.solver import NEVER_HELD_OUT, UNUSED, Lasso, fit_lasso, fit_together
from tests.agent.learning.solver.problems import assert_optimal, ordinary, stratified_folds


def unlike_problems(y, seed):
    """They differ in outcome, rows, folds, columns, weights and the way that their path ends."""
    random, nobody = np.random.default_rng(seed), np.full(len(y), NEVER_HELD_OUT)
    share = random.random(len(y))
    return [
        Lasso(y, stratified_folds(y, 10)),
        Lasso(y, np.where(share < 0.2, UNUSED, stratified_folds(y, 5)), class_weights=(1, 3)),
        Lasso(y, np.where(share < 0.2, 0, nobody), refit=False),
        Lasso(~y, stratified_folds(y, 3), allowed=random.random(40) < 0.5),
        Lasso(share < 0.3, stratified_folds(y, 3), scale=random.uniform(0.5, 3, 40)),
        Lasso(y, nobody, penalties=[0.0005]),
        Lasso(y, nobody, max_variables=4),
        Lasso(y, stratified_folds(y, 2), allowed=np.zeros(40, bool)),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_each_fit_is_the_one_that_it_would_be_alone(seed):
    x, y = ordinary(2000, seed=seed)
    problems = unlike_problems(y, seed)
    for problem, shared in zip(problems, fit_together(x, problems), strict=True):
        alone = fit_lasso(x, **asdict(problem))
        assert shared.converged
        if shared.penalty != pytest.approx(alone.penalty):  # Only a tie may fall the other way.
            losses = alone.held_out_losses[np.isclose(alone.penalties, shared.penalty)]
            assert (losses.item() - alone.held_out_losses.min()) * len(y) < 0.02
            alone = fit_lasso(x, **asdict(problem) | {"penalties": [shared.penalty]})
        np.testing.assert_allclose(shared.coefficients, alone.coefficients, atol=2e-4)
        np.testing.assert_allclose(shared.held_out_score, alone.held_out_score, atol=1e-3)


def test_a_shared_fit_is_optimal_on_its_own_rows():
    x, y = ordinary(2000)
    problems = unlike_problems(y, 0)
    fits = fit_together(x, problems)
    rows = problems[1].fold != UNUSED
    assert_optimal(fits[1], x[rows], y[rows], weight=np.where(y[rows], 3.0, 1.0))
    rows = problems[2].fold == NEVER_HELD_OUT
    assert_optimal(fits[2], x[rows], y[rows])
