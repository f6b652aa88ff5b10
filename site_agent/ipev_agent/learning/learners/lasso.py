"""LASSO logistic regression, with the penalty that predicts the held-out rows best."""

import math

import numpy as np

from ipev_agent.disclosure.models import banded, linear_model
from ipev_agent.disclosure.rounding import rounded_together, spread_sample
from ipev_agent.evaluation.logistic import fit_logistic
from ipev_agent.evaluation.scoring import linear_scores
from ipev_agent.learning.solver import NEVER_HELD_OUT, UNUSED, LassoFit, fit_lasso
from ipev_agent.learning.task import Fitted, Task
from ipev_protocol.errors import Code, StepError

# With no rows held out the smallest penalty always looks best, so the path has a fixed end:
# this many standard errors of the outcome rate.
END_OF_PATH = 0.1


def fit(task: Task) -> Fitted:
    split, covariates = task.split, task.covariates
    scale = task.counts.largest if task.study.preprocessing.normalize else None
    found = _solve(
        task,
        split.fold,
        scale=scale,
        allowed=_few_columns(task) if task.most_variables else task.allowed,
        penalties=None if split.folds else [_last_penalty(task)],
        refit=split.refits,
    )
    train = split.train
    rows = spread_sample(np.flatnonzero(train))
    coefficients, _ = rounded_together(
        found.coefficients, found.intercept, covariates.values[rows], task.weight[rows]
    )
    # The intercept is fitted again, on all rows, to take up what rounding moves.
    score = linear_scores(covariates.values, coefficients[:, None])[0, train]
    (intercept,) = fit_logistic([], task.outcome[train], task.weight[train], score)
    return Fitted(
        linear_model(task.features, covariates.ids, coefficients, intercept),
        {"penalty": found.penalty},
        found.held_out_score,
    )


def _few_columns(task: Task) -> np.ndarray:
    """The first columns to enter each fit's path; standardised, or age would come far too late.

    The penalty that keeps the rest out shrinks these far too much, so they get their own.
    """
    chosen = [
        _solve(
            task,
            np.where(task.split.fitted_rows(fit), NEVER_HELD_OUT, UNUSED),
            scale=task.counts.spread[fit],
            allowed=allowed,
            max_variables=task.most_variables,
        ).coefficients
        for fit, allowed in enumerate(task.allowed)
    ]
    return np.array(chosen) != 0


def _last_penalty(task: Task) -> float:
    others, events = banded(task.counts.rows[-1], task.gate).tolist()
    return END_OF_PATH * math.sqrt(events * others / (events + others) ** 3)


def _solve(task: Task, fold: np.ndarray, **settings: object) -> LassoFit:
    found = fit_lasso(
        task.covariates.values,
        task.outcome,
        fold,
        class_weights=task.class_weights,
        threads=task.threads,
        **settings,  # type: ignore[arg-type]
    )
    if not found.converged:
        raise StepError(
            Code.NOT_CONVERGED,
            "The LASSO did not converge. Keep preprocessing.normalize on, and check the "
            "features for extreme values.",
        )
    return found
