"""The age-sex baseline: plain logistic regression on age in years and on being female."""

import numpy as np
from scipy.sparse import csr_array

from ipev_agent.disclosure.models import banded_log_odds_ratio, linear_model, released_coefficients
from ipev_agent.disclosure.rounding import rounded_together
from ipev_agent.evaluation.logistic import fit_logistic
from ipev_agent.learning.task import Fitted, Task
from ipev_protocol.study.features import AGE, AGE_SEX, FEMALE


def fit_baseline(task: Task) -> Fitted:
    ids, split = np.array([AGE, FEMALE]), task.split
    position = task.covariates.ids[:, None] == ids
    age, female = (task.covariates.values @ position.astype(np.float32)).T.astype(float)
    # Few combinations of age, sex and outcome occur, so each fit works on their totals.
    _, first, cell = np.unique(
        4 * age + 2 * female + task.outcome, return_index=True, return_inverse=True
    )
    x, outcome = np.array([age[first], female[first]]), task.outcome[first]
    held_out = np.full(len(cell), np.nan)
    for fit, free in enumerate(task.eligible @ position):
        fitted = split.fitted_rows(fit)
        weight = np.bincount(cell[fitted], minlength=len(first)) * task.weight[first]
        coefficients = np.zeros(2)
        if not free[1]:
            group = (task.person[fitted], task.outcome[fitted], female[fitted] == 1)
            coefficients[1] = banded_log_odds_ratio(*group, task.gate)
        intercept, *coefficients[free] = fit_logistic(
            list(x[free]), outcome, weight, coefficients @ x
        )
        # A coefficient that follows from bands must not be moved by rows.
        coefficients[free], _ = rounded_together(
            coefficients[free], intercept, csr_array(x[free].T), weight
        )
        score = released_coefficients(coefficients) @ x
        (intercept,) = fit_logistic([], outcome, weight, score)
        held_out[split.fold == fit] = intercept + score[cell[split.fold == fit]]
    return Fitted(linear_model(AGE_SEX, ids, coefficients, intercept), {}, held_out)
