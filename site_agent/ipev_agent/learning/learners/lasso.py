"""LASSO logistic regression, with the penalty that predicts the held-out rows best."""

import math
from collections.abc import Sequence

import numpy as np

from ipev_agent.disclosure.models import banded, linear_model
from ipev_agent.disclosure.rounding import rounded_together, spread_sample
from ipev_agent.evaluation.logistic import fit_logistic
from ipev_agent.evaluation.scoring import linear_scores
from ipev_agent.learning.solver import NEVER_HELD_OUT, UNUSED, Lasso, LassoFit, fit_together
from ipev_agent.learning.task import Fitted, Task
from ipev_protocol.errors import Code, StepError

# With no rows held out the smallest penalty always looks best, so the path has a fixed end:
# this many standard errors of the outcome rate.
END_OF_PATH = 0.1


def fit_all(tasks: Sequence[Task]) -> list[Fitted]:
    """The tasks differ only in their splits."""
    found = _solve(tasks[0], [*map(_lasso, tasks)])
    coefficients = [*map(_rounded, tasks, found)]
    scores = linear_scores(tasks[0].covariates.values, np.transpose(coefficients))
    return [*map(_fitted, tasks, found, coefficients, scores)]


def _lasso(task: Task) -> Lasso:
    return Lasso(
        task.outcome,
        task.split.fold,
        scale=task.counts.largest if task.study.preprocessing.normalize else None,
        allowed=_few_columns(task) if task.most_variables else task.allowed,
        class_weights=task.class_weights,
        penalties=None if task.split.folds else [_last_penalty(task)],
        refit=task.split.refits,
    )


def _rounded(task: Task, found: LassoFit) -> np.ndarray:
    rows = spread_sample(np.flatnonzero(task.split.train))
    sample = task.covariates.values[rows], task.weight[rows]
    return rounded_together(found.coefficients, found.intercept, *sample)[0]


def _fitted(task: Task, found: LassoFit, coefficients: np.ndarray, score: np.ndarray) -> Fitted:
    """The intercept is fitted again, on all training rows, to take up what rounding moves."""
    train = task.split.train
    (intercept,) = fit_logistic([], task.outcome[train], task.weight[train], score[train])
    model = linear_model(task.features, task.covariates.ids, coefficients, intercept)
    return Fitted(model, {"penalty": found.penalty}, found.held_out_score)


def _few_columns(task: Task) -> np.ndarray:
    """The first columns to enter each fit's path; standardised, or age would come far too late.

    The penalty that keeps the rest out shrinks these far too much, so they get their own.
    """
    lassos = [
        Lasso(
            task.outcome,
            np.where(task.split.fitted_rows(fit), NEVER_HELD_OUT, UNUSED),
            scale=task.counts.spread[fit],
            allowed=allowed,
            class_weights=task.class_weights,
            max_variables=task.most_variables,
        )
        for fit, allowed in enumerate(task.allowed)
    ]
    return np.array([each.coefficients for each in _solve(task, lassos)]) != 0


def _last_penalty(task: Task) -> float:
    others, events = banded(task.counts.rows[-1], task.gate).tolist()
    return END_OF_PATH * math.sqrt(events * others / (events + others) ** 3)


def _solve(task: Task, lassos: list[Lasso]) -> list[LassoFit]:
    found = fit_together(task.covariates.values, lassos, task.threads)
    if not all(each.converged for each in found):
        raise StepError(
            Code.NOT_CONVERGED,
            "The LASSO did not converge. Keep preprocessing.normalize on, and check the "
            "features for extreme values.",
        )
    return found
