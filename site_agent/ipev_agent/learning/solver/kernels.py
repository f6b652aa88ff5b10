"""The compiled loops. Each is called with one set of types, so each is compiled once.

Indices are unsigned because numba tests every signed index for being negative.
"""

import math

import numpy as np
from numba.extending import register_jitable

from ipev_agent.compiled import compiled
from ipev_agent.learning.solver.vectors import add, add_to, load, store, times, zeros

_EXP_SERIES = tuple((1 / math.factorial(n + 1), 1 / math.factorial(n)) for n in range(12, -1, -2))
_ATANH_SERIES = tuple((1 / (2 * n + 3), 1 / (2 * n + 1)) for n in range(12, -1, -2))
_ONE, _TWO, _THREE, _FOUR = np.arange(1, 5, dtype=np.uint64)
# Full fastmath would reorder sum_columns' additions into one slow chain.
_compiled = compiled(fastmath={"contract"}, error_model="numpy")


@_compiled
def add_columns(
    starts: np.ndarray,
    rows: np.ndarray,
    value_starts: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    coefficients: np.ndarray,
    intercept: np.ndarray,
    score: np.ndarray,
) -> None:
    """score = intercept + block[:, columns] @ coefficients"""
    for row in range(len(score)):
        store(score, row, load(intercept, 0))
    for place in range(len(columns)):
        column = columns[place]
        own_rows = rows[starts[column] : starts[column + 1]]
        own_values = values[value_starts[column] : value_starts[column + 1]]
        coefficient = load(coefficients, place)
        if len(own_values):
            for k in range(len(own_rows)):
                add_to(score, own_rows[k], times(coefficient, own_values[k]))
        else:
            for k in range(len(own_rows)):
                add_to(score, own_rows[k], coefficient)


@_compiled
def sum_columns(
    starts: np.ndarray,
    rows: np.ndarray,
    value_starts: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    by_row: np.ndarray,
    sums: np.ndarray,
    square_sums: np.ndarray,
) -> None:
    """sums += block[:, columns].T @ by_row, and square_sums likewise unless it is empty."""
    for place in range(len(columns)):
        column = columns[place]
        k, stop = np.uint64(starts[column]), np.uint64(starts[column + 1])
        total = squares = zeros()
        if value_starts[column] < value_starts[column + 1]:
            at = np.uint64(value_starts[column])
            while k < stop:
                term = times(load(by_row, rows[k]), values[at])
                total, squares = add(total, term), add(squares, times(term, values[at]))
                k, at = k + _ONE, at + _ONE
        else:
            while k + _THREE < stop:  # Four at a time, so that no addition waits for the last.
                first = add(load(by_row, rows[k]), load(by_row, rows[k + _ONE]))
                second = add(load(by_row, rows[k + _TWO]), load(by_row, rows[k + _THREE]))
                total, k = add(total, add(first, second)), k + _FOUR
            while k < stop:
                total, k = add(total, load(by_row, rows[k])), k + _ONE
            squares = total
        add_to(sums, place, total)
        if len(square_sums):
            add_to(square_sums, place, squares)


@register_jitable(fastmath={"contract"})
def _series(terms: tuple[tuple[float, float], ...], x: float) -> float:
    """The terms come in pairs, highest first. Odd and even powers do not wait for each other."""
    odd = even = 0.0
    for of_odd, of_even in terms:
        odd, even = odd * (x * x) + of_odd, even * (x * x) + of_even
    return odd * x + even


@_compiled
def logistic_terms(
    score: np.ndarray,
    signed_weight: np.ndarray,
    loss: np.ndarray,
    residual: np.ndarray,
    curvature: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Fill in each row's loss and its two derivatives, and add their sums to totals[0:3].

    An event's weight is negative. exp and log1p are written as series, good to 1e-13, because
    these vectorise and the library's functions do not.
    """
    for i in range(score.size):
        size = abs(score.flat[i])
        odds = _series(_EXP_SERIES, (size if size < 36.0 else 36.0) / -64)
        for _ in range(6):
            odds *= odds
        curvature.flat[i] = odds
    # In two loops, the processor can work on several rows' chains of products at once.
    for i in range(score.size):
        weight, odds = signed_weight.flat[i], curvature.flat[i]
        wrongness = score.flat[i] if weight > 0 else -score.flat[i]
        ratio, likelier = odds / (2 + odds), 1 / (1 + odds)
        log1p = 2 * ratio * _series(_ATANH_SERIES, ratio * ratio)
        loss.flat[i] = abs(weight) * (log1p + (wrongness if wrongness > 0 else 0.0))
        residual.flat[i] = weight * likelier * (1.0 if wrongness > 0 else odds)
        curvature.flat[i] = abs(weight) * odds * likelier * likelier
    losses = residuals = curvatures = zeros()
    for row in range(len(score)):
        losses = add(losses, load(loss, row))
        residuals = add(residuals, load(residual, row))
        curvatures = add(curvatures, load(curvature, row))
    add_to(totals, 0, losses)
    add_to(totals, 1, residuals)
    add_to(totals, 2, curvatures)


@_compiled
def add_products(
    row_starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    column_starts: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    wanted: np.ndarray,
    sums: np.ndarray,
    products: np.ndarray,
) -> None:
    """Add up a CSR matrix's `wanted` columns, and their products with the columns from there on.

    `places` lists the matrix's entries by column. Going by column keeps one row of `products` in
    the cache, and lets threads share the work.
    """
    for column in wanted:
        total = sums[column]
        for k in range(column_starts[column], column_starts[column + 1]):
            row, place = rows[k], np.uint64(places[k])
            weighted = weights[row] * values[place]
            total += weighted
            for other in range(place, np.uint64(row_starts[row + 1])):
                products[np.uint64(column), columns[other]] += weighted * values[other]
        sums[column] = total


@_compiled
def fill_correlation(
    products: np.ndarray, means: np.ndarray, inverse_spread: np.ndarray, correlation: np.ndarray
) -> None:
    """Centre, scale and mirror the upper triangle of mean products. The diagonal is 1."""
    size, tile = len(means), 32
    for corner in range(0, size, tile):
        for a in range(corner + tile if corner + tile < size else size):
            for b in range(corner, corner + tile if corner + tile < size else size):
                if a < b:
                    covariance = products[a, b] - means[a] * means[b]
                    value = covariance * inverse_spread[a] * inverse_spread[b]
                    correlation[a, b] = correlation[b, a] = value
            correlation[a, a] = 1


@_compiled
def minimise_quadratic(
    correlation: np.ndarray,
    gradient: np.ndarray,
    threshold: np.ndarray,
    tolerance: float,
    sweeps: int,
    point: np.ndarray,
    gradient_change: np.ndarray,
) -> None:
    """Move `point` to the minimum of a quadratic plus Σ threshold × |point|, by coordinates."""
    for _ in range(sweeps):
        moved = False
        for j in range(len(point)):
            free = point[j] - gradient[j] - gradient_change[j]
            excess = abs(free) - threshold[j]
            target = 0.0 if excess <= 0 else excess if free > 0 else -excess
            step = target - point[j]
            leaves_its_side = point[j] != 0 and target * point[j] <= 0
            if leaves_its_side or abs(step) > tolerance * threshold[j]:
                point[j], moved = target, True
                short_step = np.float32(step)
                for k in range(len(point)):
                    gradient_change[k] += short_step * correlation[j, k]
        if not moved:
            return
