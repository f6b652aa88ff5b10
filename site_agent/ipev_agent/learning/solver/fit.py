"""The solver's entry point: check the problems, set up their lanes, and search."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ipev_agent.learning.solver.blocks import BLOCK_ROWS, BlockedMatrix
from ipev_agent.learning.solver.lanes import Lanes
from ipev_agent.learning.solver.newton import Solver
from ipev_agent.learning.solver.search import Search, search_together

NEVER_HELD_OUT = -1
UNUSED = -2


@dataclass(frozen=True)
class LassoFit:
    coefficients: np.ndarray  # on the raw scale of x
    intercept: float
    penalty: float  # per row, as in glmnet
    converged: bool  # in every lane, at every penalty tried
    held_out_score: np.ndarray  # a linear predictor for each row of x; NaN if never held out
    penalties: np.ndarray  # the path, as far as it was followed
    held_out_losses: np.ndarray  # the weighted mean at each penalty; NaN with no held-out rows


@dataclass(frozen=True, eq=False)
class Lasso:
    """LASSO logistic regression, with the penalty that predicts held-out rows best.

    fold: for each row, the lane (0 to F-1) that holds it out, NEVER_HELD_OUT or UNUSED. Lane F
        is the final fit, on all used rows. With F = 0 the fit is at the path's last penalty.
    scale: the divisor of each column, (p,) or (F+1, p). A divisor of 0 leaves the column out.
    allowed: which columns may enter, (p,) or (F+1, p).
    class_weights: the weight of a non-event and of an event.
    penalties: a falling path, which is then followed to its end.
    max_variables: end the path where the final fit would have more nonzero coefficients.
    refit: if false, F must be 1, and lane 0 is the final fit.
    """

    y: np.ndarray
    fold: np.ndarray
    scale: np.ndarray | None = None
    allowed: np.ndarray | None = None
    class_weights: tuple[float, float] = (1.0, 1.0)
    penalties: ArrayLike | None = None
    max_variables: int | None = None
    refit: bool = True


class _Checked(NamedTuple):
    """`scale` and `allowed` have a row for each lane."""

    fold: np.ndarray
    signed_weight: np.ndarray  # Negative for an event, and zero for an unused row.
    scale: np.ndarray
    allowed: np.ndarray
    path: np.ndarray | None
    max_variables: int | None


def fit_lasso(
    x: sparse.csr_array, y: np.ndarray, fold: np.ndarray, *, threads: int = 1, **settings: Any
) -> LassoFit:
    """`settings` are those of `Lasso`."""
    return fit_together(x, [Lasso(y, fold, **settings)], threads)[0]


def fit_together(x: sparse.csr_array, lassos: Sequence[Lasso], threads: int = 1) -> list[LassoFit]:
    """Each fit is what it would be alone, to within the tolerances. Unused rows are not read."""
    x = sparse.csr_array(x)
    checked = [_checked(lasso, x.shape) for lasso in lassos]
    used = np.flatnonzero(np.any([each.fold != UNUSED for each in checked], axis=0))
    checked = [
        it._replace(fold=it.fold[used], signed_weight=it.signed_weight[used]) for it in checked
    ]
    allowed = np.vstack([each.allowed for each in checked])
    lanes = np.split(np.arange(len(allowed)), np.cumsum([len(it.allowed) for it in checked])[:-1])

    threads = threads if len(used) > BLOCK_ROWS else 1
    with ThreadPoolExecutor(threads) as pool:
        matrix = BlockedMatrix(x, used, threads, pool.map if threads > 1 else map)
        state = Lanes(matrix, _lane_weights(checked), np.flatnonzero(allowed.any(axis=0)))
        solver = Solver(state, np.vstack([each.scale for each in checked]), allowed)
        searches = [
            Search(solver, own, each.signed_weight, each.fold, each.path, each.max_variables)
            for own, each in zip(lanes, checked, strict=True)
        ]
        search_together(solver, searches)
    return [_outcome_of(search) for search in searches]


def _checked(lasso: Lasso, shape: tuple[int, int]) -> _Checked:
    y, fold = np.asarray(lasso.y, bool), np.asarray(lasso.fold)
    if not y.shape == fold.shape == shape[:1] or fold.min(initial=0) < UNUSED:
        raise ValueError("y and fold need one entry for each row of x, and no fold is below -2.")
    folds = int(fold.max(initial=NEVER_HELD_OUT)) + 1
    if not lasso.refit and folds != 1:
        raise ValueError("refit=False needs exactly one held-out fold.")
    if not folds and lasso.penalties is None and lasso.max_variables is None:
        raise ValueError("With no held-out rows to choose a penalty, give the penalties.")
    if lasso.max_variables is not None and lasso.max_variables < 0:
        raise ValueError("max_variables cannot be negative.")
    is_used, lanes, weight = fold != UNUSED, folds + lasso.refit, np.zeros(len(y))
    weight[is_used] = _row_weights(y[is_used], lasso.class_weights)
    for in_class in (fold[is_used & y], fold[is_used & ~y]):
        if not all((in_class != lane).any() for lane in range(lanes)):
            raise ValueError("The training rows of every fold need both events and non-events.")
    scale, allowed = _column_settings(lasso.scale, lasso.allowed, (folds + 1, shape[1]))
    path = None if lasso.penalties is None else _checked_path(lasso.penalties)
    signed_weight = np.where(y, -weight, weight)
    return _Checked(fold, signed_weight, scale[:lanes], allowed[:lanes], path, lasso.max_variables)


def _lane_weights(checked: Sequence[_Checked]) -> list[np.ndarray]:
    return [it.signed_weight * (it.fold != lane) for it in checked for lane in range(len(it.scale))]


def _outcome_of(search: Search) -> LassoFit:
    state, final = search.state, search.lanes[-1]
    held_out_score = np.full(state.matrix.x.shape[0], np.nan)
    held_out_score[state.matrix.used[search.held_out]] = search.held_out_score()
    return LassoFit(
        coefficients=state.coefficients[final].copy(),
        intercept=float(state.intercept[final]),
        penalty=search.best_penalty,
        converged=search.converged,
        held_out_score=held_out_score,
        penalties=np.array(search.penalties),
        held_out_losses=np.array(search.losses),
    )


def _row_weights(y: np.ndarray, class_weights: tuple[float, float]) -> np.ndarray:
    """Weights that average 1, so that tolerances mean the same whatever the weights' unit."""
    if not all(0 < weight < np.inf for weight in class_weights):
        raise ValueError("Both class weights must be positive and finite.")
    weight = np.where(y, float(class_weights[1]), float(class_weights[0]))
    return weight / weight.mean() if len(y) else weight


def _column_settings(
    scale: np.ndarray | None, allowed: np.ndarray | None, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    scale = np.broadcast_to(np.asarray(1 if scale is None else scale, float), shape)
    allowed = np.broadcast_to(np.asarray(True if allowed is None else allowed, bool), shape)
    if not ((scale >= 0) & (scale < np.inf))[allowed].all():
        raise ValueError("The scale of an allowed column must be finite and not negative.")
    return scale, allowed & (scale > 0)


def _checked_path(penalties: ArrayLike) -> np.ndarray:
    path = np.atleast_1d(np.asarray(penalties, float))
    is_positive = path.ndim == 1 and len(path) and ((path > 0) & (path < np.inf)).all()
    if not is_positive or (np.diff(path) >= 0).any():
        raise ValueError("penalties must be positive, finite and falling, such as [0.01, 0.001].")
    return path
