"""Follow the penalty downwards in all lanes at once, and keep each search's best held-out fit."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import NamedTuple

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


class Request(NamedTuple):
    penalty: float
    tolerance: float


# A search hands each request to `search_together`, and learns whether it was met.
Requests = Generator[Request, bool, None]


class Search:
    """The penalties tried so far, and the best fit among them. The last lane is the final fit."""

    def __init__(
        self,
        solver: Solver,
        lanes: np.ndarray,
        signed_weight: np.ndarray,
        fold: np.ndarray,
        path: np.ndarray | None,
        max_variables: int | None,
    ) -> None:
        self.state, self.lanes = solver.state, lanes
        self.path, self.max_variables = path, max_variables
        self.held_out = np.flatnonzero(fold >= 0)
        lane = lanes[fold[self.held_out]]
        self.cells = np.ravel_multi_index(
            (lane // WIDTH, self.held_out, lane % WIDTH), self.state.score.shape
        )
        weight = signed_weight[self.held_out]
        self.sign, self.share = np.sign(weight), np.abs(weight) / np.abs(weight).sum()
        self.largest = self.current = solver.largest_penalty(lanes[-1])
        self.penalties: list[float] = []
        self.losses: list[float] = []
        self.converged = True
        self.best_step, self.best = 0, self.state.snapshot(lanes)
        self.recent: deque[tuple[float, Snapshot]] = deque(maxlen=2)

    @property
    def best_penalty(self) -> float:
        return self.penalties[self.best_step]

    def follow(self) -> Requests:
        if self.path is None and self.largest == 0:  # No column says anything about the outcome.
            self._record(0.0)
            return
        own_path = self.largest * PATH_RATIO ** np.arange(PATH_LENGTH)
        for penalty in own_path if self.path is None else self.path:
            yield from self._move_to(penalty)
            if self._spare_variables() < 0:
                yield from self._approach_limit(penalty)
                return
            self._record(penalty)
            if self.path is None and self._is_past_the_best():
                return

    def finish(self) -> Requests:
        """Back at the best penalty, solve it closely."""
        if self.best_penalty > 0:
            self.converged &= yield Request(self.best_penalty, FINAL_TOLERANCE)

    def held_out_score(self) -> np.ndarray:
        return self.state.score.take(self.cells)

    def _move_to(self, penalty: float) -> Requests:
        # After a long jump nearly every column would look as if it should enter.
        while (between := self.current * PATH_RATIO**2) > penalty and self._spare_variables() >= 0:
            yield from self._solve(between, ROUGH_TOLERANCE)
        self.converged &= yield from self._solve(penalty, self._tolerance())

    def _solve(self, penalty: float, tolerance: float) -> Generator[Request, bool, bool]:
        if len(self.recent) == 2:
            (higher, earlier), (last, _) = self.recent
            if 0 < last - penalty <= higher - last:
                self.state.extrapolate(earlier, (last - penalty) / (higher - last))
        converged = yield Request(penalty, tolerance)
        self.current = min(penalty, self.largest)
        self.recent.append((penalty, self.state.snapshot(self.lanes)))
        return converged

    def _tolerance(self) -> float:
        if self.max_variables is not None:  # The count must be that of the fit that is returned.
            return FINAL_TOLERANCE
        gain = (self.losses[-2] - self.losses[-1]) * len(self.held_out) if self.losses[1:] else 0
        return ROUGH_TOLERANCE if gain > STEEP_GAIN else SEARCH_TOLERANCE

    def _spare_variables(self) -> float:
        if self.max_variables is None:
            return np.inf
        return self.max_variables - int(np.count_nonzero(self.state.coefficients[self.lanes[-1]]))

    def _approach_limit(self, too_small: float) -> Requests:
        """Bisect for about the smallest penalty that keeps within max_variables."""
        if not self.penalties:  # A given path began beyond the limit: start again from zero.
            self.state.restore(self.best)
            yield from self._move_to(self.largest)
            self._record(self.largest)
        for _ in range(BISECTIONS):
            middle = np.sqrt(self.penalties[-1] * too_small)
            yield from self._move_to(middle)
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
            self.best_step, self.best = len(self.losses), self.state.snapshot(self.lanes)
        self.penalties.append(float(penalty))
        self.losses.append(loss)

    def _is_past_the_best(self) -> bool:
        rise = (self.losses[-1] - self.losses[self.best_step]) * len(self.held_out)
        return len(self.losses) - self.best_step > PATIENCE and rise > CLEARLY_WORSE


def search_together(solver: Solver, searches: Sequence[Search]) -> None:
    """Each search takes its own way, and each pass over the matrix serves them all."""
    _in_step(solver, {search: search.follow() for search in searches})
    solver.state.restore(*(search.best for search in searches))
    _in_step(solver, {search: search.finish() for search in searches})


def _in_step(solver: Solver, running: dict[Search, Requests]) -> None:
    penalty, tolerance = np.ones((2, len(solver.state.all)))
    is_met = np.zeros(len(penalty), bool)
    asked = {search: request for search, it in running.items() if (request := next(it, None))}
    while asked:
        for search, request in asked.items():
            penalty[search.lanes], tolerance[search.lanes] = request
        lanes = np.hstack([search.lanes for search in asked])
        is_met[lanes] = solver.solve(lanes, penalty, tolerance)
        answered, asked = asked, {}
        for search in answered:
            with suppress(StopIteration):
                asked[search] = running[search].send(bool(is_met[search.lanes].all()))
