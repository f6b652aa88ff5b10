"""Follow the penalty downwards in all lanes at once, and keep the best held-out fit."""

from collections import deque

import numpy as np

from ipev_agent.learning.solver.lanes import Snapshot
from ipev_agent.learning.solver.newton import Solver
from ipev_agent.learning.solver.vectors import WIDTH

PATH_RATIO = 0.8
PATH_LENGTH = 42  # down to a ten-thousandth of the largest penalty, as in glmnet
# The search ends this many steps past the best penalty, once the held-out log-likelihood has also
# fallen by CLEARLY_WORSE: with few events it wavers on the way to its peak.
PATIENCE = 2
CLEARLY_WORSE = 2.0
# While each step gains more held-out log-likelihood than this, the best penalty is still far off,
# and a rough solution is enough.
STEEP_GAIN = 40.0
ROUGH_TOLERANCE = 1e-1
SEARCH_TOLERANCE = 1e-2
FINAL_TOLERANCE = 1e-4
BISECTIONS = 10


class Search:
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
        self.largest = self.current = solver.largest_penalty(-1)
        self.penalties: list[float] = []
        self.losses: list[float] = []
        self.converged = True
        self.best_step, self.best = 0, self.state.snapshot()
        self.recent: deque[tuple[float, Snapshot]] = deque(maxlen=2)

    def follow(self, path: np.ndarray | None) -> None:
        if path is None and self.largest == 0:  # No column says anything about the outcome.
            self._record(0.0)
            return
        own_path = self.largest * PATH_RATIO ** np.arange(PATH_LENGTH)
        for penalty in own_path if path is None else path:
            self._move_to(penalty)
            if self._spare_variables() < 0:
                self._approach_limit(penalty)
                return
            self._record(penalty)
            if path is None and self._is_past_the_best():
                return

    def finish(self) -> float:
        """Return to the best penalty and solve it closely."""
        penalty = self.penalties[self.best_step]
        self.state.restore(self.best)
        if penalty > 0:
            self.converged &= self.solver.solve(penalty, FINAL_TOLERANCE)
        return penalty

    def held_out_score(self) -> np.ndarray:
        return self.state.score.take(self.cells)

    def _move_to(self, penalty: float) -> None:
        # After a long jump nearly every column would look as if it should enter.
        while (between := self.current * PATH_RATIO**2) > penalty and self._spare_variables() >= 0:
            self._solve(between, ROUGH_TOLERANCE)
        self.converged &= self._solve(penalty, self._tolerance())

    def _solve(self, penalty: float, tolerance: float) -> bool:
        if len(self.recent) == 2:
            (higher, earlier), (last, _) = self.recent
            if 0 < last - penalty <= higher - last:
                self.state.extrapolate(earlier, (last - penalty) / (higher - last))
        converged = self.solver.solve(penalty, tolerance)
        self.current = min(penalty, self.largest)
        self.recent.append((penalty, self.state.snapshot()))
        return converged

    def _tolerance(self) -> float:
        if self.max_variables is not None:  # The count must be that of the fit that is returned.
            return FINAL_TOLERANCE
        gain = (self.losses[-2] - self.losses[-1]) * len(self.held_out) if self.losses[1:] else 0
        return ROUGH_TOLERANCE if gain > STEEP_GAIN else SEARCH_TOLERANCE

    def _spare_variables(self) -> float:
        if self.max_variables is None:
            return np.inf
        return self.max_variables - int(np.count_nonzero(self.state.coefficients[-1]))

    def _approach_limit(self, too_small: float) -> None:
        """Bisect for about the smallest penalty that keeps within max_variables."""
        if not self.penalties:  # A given path began beyond the limit: start again from zero.
            self.state.restore(self.best)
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
        if not self.losses or np.isnan(loss) or loss < self.losses[self.best_step]:
            self.best_step, self.best = len(self.losses), self.state.snapshot()
        self.penalties.append(float(penalty))
        self.losses.append(loss)

    def _is_past_the_best(self) -> bool:
        rise = (self.losses[-1] - self.losses[self.best_step]) * len(self.held_out)
        return len(self.losses) - self.best_step > PATIENCE and rise > CLEARLY_WORSE
