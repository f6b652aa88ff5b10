"""Follow the penalty downwards in all lanes at once, and keep the best held-out fit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from site_agent.learning.solver.blocks import BLOCK_ROWS, BlockedMatrix
from site_agent.learning.solver.lanes import Lanes
from site_agent.learning.solver.newton import Solver
from site_agent.learning.solver.vectors import WIDTH

NEVER_HELD_OUT = -1
UNUSED = -2

PATH_RATIO = 0.8
PATH_LENGTH = 42  # down to a ten-thousandth of the largest penalty, as in glmnet
# The search ends this many steps past the best penalty, once the held-out log-likelihood has also
# fallen by CLEARLY_WORSE: with few events it wavers on the way to its peak.
PATIENCE = 2
CLEARLY_WORSE = 2.0
SEARCH_TOLERANCE = 1e-2
FINAL_TOLERANCE = 1e-4
BISECTIONS = 10


@dataclass(frozen=True)
class LassoFit:
    coefficients: np.ndarray  # on the raw scale of x
    intercept: float
    penalty: float  # per row, as in glmnet
    converged: bool  # in every lane, at every penalty tried
    held_out_score: np.ndarray  # a linear predictor for each row of x; NaN if never held out
    penalties: np.ndarray  # the path, as far as it was followed
    held_out_losses: np.ndarray  # the weighted mean at each penalty; NaN with no held-out rows


def fit_lasso(
    x: sparse.csr_array,
    y: np.ndarray,
    fold: np.ndarray,
    *,
    scale: np.ndarray | None = None,
    allowed: np.ndarray | None = None,
    class_weights: tuple[float, float] = (1.0, 1.0),
    penalties: ArrayLike | None = None,
    max_variables: int | None = None,
    refit: bool = True,
    threads: int = 1,
) -> LassoFit:
    """Fit LASSO logistic regression, with the penalty that predicts held-out rows best.

    fold: for each row, the lane (0 to F-1) that holds it out, NEVER_HELD_OUT or UNUSED. Lane F
        is the final fit, on all used rows. With F = 0 the fit is at the path's last penalty.
    scale: the divisor of each column, (p,) or (F+1, p). A divisor of 0 leaves the column out.
    allowed: which columns may enter, (p,) or (F+1, p).
    class_weights: the weight of a non-event and of an event.
    penalties: a falling path, which is then followed to its end.
    max_variables: end the path where the final fit would have more nonzero coefficients.
    refit: if false, F must be 1, and lane 0 is the final fit.
    """
    x, y, fold = sparse.csr_array(x), np.asarray(y, bool), np.asarray(fold)
    if not y.shape == fold.shape == x.shape[:1] or fold.min(initial=0) < UNUSED:
        raise ValueError("y and fold need one entry for each row of x, and no fold is below -2.")
    folds = int(fold.max(initial=NEVER_HELD_OUT)) + 1
    if not refit and folds != 1:
        raise ValueError("refit=False needs exactly one held-out fold.")
    if not folds and penalties is None and max_variables is None:
        raise ValueError("With no held-out rows to choose a penalty, give the penalties.")
    if max_variables is not None and max_variables < 0:
        raise ValueError("max_variables cannot be negative.")
    used = np.flatnonzero(fold != UNUSED)
    y, fold = y[used], fold[used]
    weight = _row_weights(y, class_weights)
    lane_weights = [weight * (fold != lane) for lane in range(folds + refit)]
    if not all(own[y].any() and own[~y].any() for own in lane_weights):
        raise ValueError("The training rows of every fold need both events and non-events.")
    scale, allowed = _column_settings(scale, allowed, (folds + 1, x.shape[1]))
    path = None if penalties is None else _checked_path(penalties)

    threads = threads if len(used) > BLOCK_ROWS else 1
    with ThreadPoolExecutor(threads) as pool:
        matrix = BlockedMatrix(x, used, threads, pool.map if threads > 1 else map)
        solver = Solver(
            Lanes(matrix, y, lane_weights), scale[: folds + refit], allowed[: folds + refit]
        )
        search = _Search(solver, y, fold, weight, max_variables)
        search.follow(path)
        best = search.finish()
    held_out_score = np.full(x.shape[0], np.nan)
    held_out_score[used[search.held_out]] = search.held_out_score()
    return LassoFit(
        coefficients=solver.state.coefficients[-1].copy(),
        intercept=float(solver.state.intercept[-1]),
        penalty=best,
        converged=search.converged,
        held_out_score=held_out_score,
        penalties=np.array(search.penalties),
        held_out_losses=np.array(search.losses),
    )


class _Best(NamedTuple):
    step: int
    coefficients: np.ndarray
    intercept: np.ndarray


class _Search:
    """The penalties tried so far, and the best fit among them. The last lane is the final fit."""

    def __init__(
        self,
        solver: Solver,
        y: np.ndarray,
        fold: np.ndarray,
        weight: np.ndarray,
        max_variables: int | None,
    ) -> None:
        self.solver, self.state, self.max_variables = solver, solver.state, max_variables
        self.held_out = np.flatnonzero(fold >= 0)
        lane = fold[self.held_out].astype(np.intp)
        self.cells = np.ravel_multi_index(
            (lane // WIDTH, self.held_out, lane % WIDTH), self.state.score.shape
        )
        self.sign = np.where(y[self.held_out], -1.0, 1.0)
        self.share = weight[self.held_out] / weight[self.held_out].sum()
        # A count of variables is only right at the tolerance of the fit that is returned.
        self.tolerance = SEARCH_TOLERANCE if max_variables is None else FINAL_TOLERANCE
        self.largest = self.current = solver.largest_penalty(-1)
        self.penalties: list[float] = []
        self.losses: list[float] = []
        self.converged = True
        self.best = self._snapshot()

    def follow(self, path: np.ndarray | None) -> None:
        if path is None and self.largest == 0:  # No column says anything about the outcome.
            self._record(0.0)
            return
        for penalty in (
            self.largest * PATH_RATIO ** np.arange(PATH_LENGTH) if path is None else path
        ):
            self._move_to(penalty)
            if self._spare_variables() < 0:
                self._approach_limit(penalty)
                return
            self._record(penalty)
            if path is None and self._is_past_the_best():
                return

    def finish(self) -> float:
        """Return to the best penalty and solve it closely."""
        penalty = self.penalties[self.best.step]
        self._restore_best()
        if penalty > 0:
            self.converged &= self.solver.solve(penalty, FINAL_TOLERANCE)
        return penalty

    def held_out_score(self) -> np.ndarray:
        return self.state.score.take(self.cells)

    def _move_to(self, penalty: float) -> None:
        # After a long jump nearly every column would look as if it should enter.
        while (between := self.current * PATH_RATIO**2) > penalty and self._spare_variables() >= 0:
            self.solver.solve(between, self.tolerance)
            self.current = between
        self.converged &= self.solver.solve(penalty, self.tolerance)
        self.current = min(penalty, self.largest)

    def _spare_variables(self) -> float:
        if self.max_variables is None:
            return np.inf
        return self.max_variables - int(np.count_nonzero(self.state.coefficients[-1]))

    def _approach_limit(self, too_small: float) -> None:
        """Bisect for about the smallest penalty that keeps within max_variables."""
        if not self.penalties:  # A given path began beyond the limit: start again from zero.
            self._restore_best()
            self._move_to(self.largest)
            self._record(self.largest)
        for _ in range(BISECTIONS):
            middle = np.sqrt(self.penalties[-1] * too_small)
            self._move_to(middle)
            if self._spare_variables() < 0:
                too_small = middle
                continue
            self._record(middle)
            if self._spare_variables() == 0 and middle * 0.97 < too_small:
                return

    def _record(self, penalty: float) -> None:
        wrongness = self.sign * self.held_out_score()
        losses = np.maximum(wrongness, 0) + np.log1p(np.exp(-np.abs(wrongness)))
        loss = float((self.share * losses).sum()) if len(losses) else np.nan
        if not self.losses or np.isnan(loss) or loss < self.losses[self.best.step]:
            self.best = self._snapshot()
        self.penalties.append(float(penalty))
        self.losses.append(loss)

    def _snapshot(self) -> _Best:
        return _Best(len(self.losses), self.state.coefficients.copy(), self.state.intercept.copy())

    def _restore_best(self) -> None:
        self.state.coefficients[:] = self.best.coefficients
        self.state.intercept[:] = self.best.intercept
        self.state.evaluate(self.state.all, self.state.all_columns)

    def _is_past_the_best(self) -> bool:
        rise = (self.losses[-1] - self.losses[self.best.step]) * len(self.held_out)
        return len(self.losses) - self.best.step > PATIENCE and rise > CLEARLY_WORSE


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
