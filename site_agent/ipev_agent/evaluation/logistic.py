"""Small dense logistic regressions: the baseline, intercepts and calibrations."""

import numpy as np
from scipy.special import expit

from ipev_protocol.errors import Code, StepError

# Too slight to move a rounded coefficient, but it keeps the fit finite and unique.
RIDGE = 1e-6
MOST_STEPS = 200


def fit_logistic(
    columns: list[np.ndarray],
    outcome: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray | float = 0,
) -> np.ndarray:
    """Return the intercept, then one coefficient for each column."""
    x = np.array([np.ones(len(outcome)), *columns])
    sign = np.where(outcome, -1.0, 1.0)

    def loss(fit: np.ndarray) -> float:
        return weight @ np.logaddexp(0, sign * (fit @ x + offset)) + RIDGE / 2 * fit @ fit

    fit = np.zeros(len(x))
    fit[0] = np.log(weight[outcome].sum() / weight[~outcome].sum()) - np.mean(offset)
    current = loss(fit)
    for _ in range(MOST_STEPS):
        risk = expit(fit @ x + offset)
        gradient = x @ (weight * (risk - outcome)) + RIDGE * fit
        curvature = (x * (weight * risk * (1 - risk))) @ x.T + RIDGE * np.eye(len(x))
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 1e-6:
            return fit - step
        while (tried := loss(fit - step)) > current:
            step /= 2
        fit, current = fit - step, tried
    raise StepError(
        Code.NOT_CONVERGED,
        "A logistic regression did not converge. Check the features for extreme values.",
    )
