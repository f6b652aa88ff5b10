"""Small awkward problems, and the optimality conditions worked out plainly."""

import numpy as np
from scipy import sparse
from scipy.special import expit


def ordinary(rows=600, columns=40, seed=0):
    """Binary columns, a count and a signed measurement, of which the first eight matter."""
    random = np.random.default_rng(seed)
    x = (random.random((rows, columns)) < random.uniform(0.03, 0.5, columns)).astype(float)
    x[:, 0] = random.poisson(1.5, rows)
    x[:, 1] = random.normal(size=rows)
    score = x[:, :8] @ [0.4, -0.8, 1.2, -1.0, 0.9, 0.8, -0.7, 0.6] - 1.5
    return sparse.csr_array(x), random.random(rows) < expit(score)


def awkward(seed, separable):
    """Any size and shape, with empty, constant, copied, nested, dependent and huge columns."""
    random = np.random.default_rng(seed)
    rows, columns = random.integers(30, 300), random.integers(1, 80)
    binary = random.random((rows, columns)) < random.uniform(0.01, 0.7, columns)
    first = binary[:, 0]
    extras = [
        np.zeros(rows),
        np.full(rows, 7.0),
        first,
        ~first,
        first & (random.random(rows) < 0.9),
        random.poisson(2, rows),
        -random.exponential(size=rows) * first,
        random.normal(size=rows) * 10.0 ** random.integers(-3, 4),
        random.integers(2005, 2020, rows),
    ]
    x = np.column_stack([binary, *(extra for extra in extras if random.random() < 0.6)]) * 1.0
    score = binary @ (random.normal(size=columns) * (random.random(columns) < 0.3)) + 2 * first
    if not separable:
        score = score + random.logistic(size=rows)
    y = np.zeros(rows, bool)
    y[np.argsort(score)[-random.integers(11, rows // 2 + 1) :]] = True
    if separable:
        x = np.column_stack([x, y if random.random() < 0.5 else score])
    return sparse.csr_array(x), y


def stratified_folds(y, count):
    fold = np.empty(len(y), int)
    fold[np.argsort(y, kind="stable")] = np.arange(len(y)) % count
    return fold


def assert_optimal(fit, x, y, scale=1.0, weight=None):
    weight = np.ones(len(y)) if weight is None else weight
    residual = weight * (expit(x @ fit.coefficients + fit.intercept) - y) / weight.sum()
    slope = x.T @ residual / (fit.penalty * scale)
    nonzero = fit.coefficients != 0
    assert fit.converged
    assert abs(residual.sum()) < 1e-5
    assert np.abs(slope).max() < 1.001
    np.testing.assert_allclose(slope[nonzero], -np.sign(fit.coefficients[nonzero]), atol=1e-3)
