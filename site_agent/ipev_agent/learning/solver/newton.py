"""Solve each lane at its penalty, by proximal Newton steps on a working set of columns."""

import numpy as np

from ipev_agent.learning.solver import kernels
from ipev_agent.learning.solver.curvature import Curvature, estimate_curvature
from ipev_agent.learning.solver.lanes import Lanes

MAX_WORKING_COLUMNS = 4096  # The Hessian takes 12 bytes for each pair: 200 MB at most.
MAX_ROUNDS = 200
CLOSE_ENOUGH = 1e-3  # When the rounds run out, as on separable data with nearly dependent columns.
STEPS_PER_ROUND = 8
MAX_HALVINGS = 40
MAX_SWEEPS = 500
SAMPLE_ROWS_PER_COLUMN = 9
NEARLY_ACTIVE = 0.88  # A column whose gradient is this share of its penalty joins the working set.
_BARRED = 1e150  # The penalty factor of a column that may not enter; infinity times 0 is undefined.


class Solver:
    """Minimises, in each lane, the mean loss plus penalty × Σ scale × |coefficient|."""

    def __init__(self, state: Lanes, scale: np.ndarray, allowed: np.ndarray) -> None:
        self.state = state
        # Identical columns have identical sums under random row weights. One of them is enough.
        probe = np.abs(state.signed_weight)
        probe *= np.random.default_rng(0).uniform(0.5, 1.5, (probe.shape[1], 1))
        sums, squares = np.zeros((2, *allowed.shape))
        found = state.column_sums(probe, state.all, state.columns)
        sums[:, state.columns], squares[:, state.columns] = found
        allowed = allowed & (squares > 0)
        self.factor = np.full(allowed.shape, _BARRED)
        for lane in state.all:
            columns = np.flatnonzero(allowed[lane])
            _, first = np.unique(sums[lane, columns] / scale[lane, columns], return_index=True)
            distinct = columns[first]
            self.factor[lane, distinct] = scale[lane, distinct] * state.total_weight[lane]
        self.rounding = 1e-12 * np.sqrt(squares * state.total_weight[:, None])

    def largest_penalty(self, lane: int) -> float:
        """At the start, the smallest penalty that keeps all this lane's coefficients at zero."""
        gradient = np.abs(self.state.gradient[lane])
        real = (gradient > self.rounding[lane]) & (self.factor[lane] < _BARRED)
        return float((gradient / self.factor[lane])[real].max(initial=0.0))

    def solve(self, wanted: np.ndarray, penalty: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
        """For each wanted lane, whether the optimality conditions now hold on all columns.

        `penalty` and `tolerance` have an entry for every lane.
        """
        state = self.state
        threshold = penalty[:, None] * self.factor
        setbacks = 0
        for rounds_done in range(MAX_ROUNDS + 1):
            by_column, worst = self._violations(wanted, (wanted,), threshold)
            unsolved = np.flatnonzero(~(worst <= tolerance[wanted]))
            if not len(unsolved) or rounds_done == MAX_ROUNDS:
                break
            # Lanes that a shared, sampled Hessian serves badly get a better one, then their own.
            for places in [unsolved] if setbacks < 2 else unsolved[:, None]:
                lanes = wanted[places]
                columns = self._working_set(lanes, by_column[places])
                sample_rows = SAMPLE_ROWS_PER_COLUMN * (len(columns) + 100) * 3 ** min(setbacks, 8)
                curvature = estimate_curvature(state, lanes, columns, sample_rows)
                setbacks += not self._descend(lanes, columns, threshold, curvature, tolerance)
                others = np.setdiff1d(state.columns, columns, assume_unique=True)
                gradient, _ = state.column_sums(state.residual, lanes, others)
                state.gradient[np.ix_(lanes, others)] = gradient
        return worst <= np.maximum(tolerance[wanted], CLOSE_ENOUGH)

    def _violations(
        self, lanes: np.ndarray, cells: tuple, threshold: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far from optimal each coefficient is, as a share of its penalty, and each lane.

        The intercept has no penalty; its distance is in standard errors.
        """
        state, sign = self.state, np.sign(self.state.coefficients[cells])
        excess = np.abs(state.gradient[cells] + sign * threshold[cells]) - self.rounding[cells]
        by_column = excess / threshold[cells] - (sign == 0)
        intercept = np.abs(state.intercept_gradient[lanes]) / np.sqrt(state.total_curvature[lanes])
        intercept[np.isinf(state.loss[lanes])] = np.inf  # Extrapolated, so not known to be good.
        return by_column, np.maximum(by_column.max(axis=1, initial=0.0), intercept)

    def _working_set(self, lanes: np.ndarray, violations: np.ndarray) -> np.ndarray:
        nonzero = self.state.coefficients[lanes].any(axis=0)
        worst = violations.max(axis=0)
        columns = np.flatnonzero(nonzero | (worst > NEARLY_ACTIVE - 1))
        # Past the limit, the columns nearest to their optimum wait for a later round.
        return np.sort(columns[np.argsort(-worst[columns], kind="stable")[:MAX_WORKING_COLUMNS]])

    def _descend(
        self,
        lanes: np.ndarray,
        columns: np.ndarray,
        threshold: np.ndarray,
        curvature: Curvature,
        tolerance: np.ndarray,
    ) -> bool:
        """Take steps with one Hessian. Return whether they solved the working set."""
        for steps_taken in range(STEPS_PER_ROUND + 1):
            _, worst = self._violations(lanes, np.ix_(lanes, columns), threshold)
            moving = np.flatnonzero(worst > tolerance[lanes])
            if not len(moving) or steps_taken == STEPS_PER_ROUND:
                break
            accuracy = np.maximum(
                0.3 * tolerance[lanes[moving]], 0.03 * np.minimum(worst[moving], 1)
            )
            own = curvature._replace(means=curvature.means[moving], spread=curvature.spread[moving])
            self._step(lanes[moving], columns, threshold, own, accuracy)
        return not len(moving)

    def _step(
        self,
        lanes: np.ndarray,
        columns: np.ndarray,
        threshold: np.ndarray,
        curvature: Curvature,
        accuracy: np.ndarray,
    ) -> None:
        """Go to the minimum of the quadratic model, then back by halves if the objective rose."""
        state, cells = self.state, np.ix_(lanes, columns)
        threshold, (means, spread, correlation) = threshold[cells], curvature
        start, start_intercept = state.coefficients[cells], state.intercept[lanes]
        intercept_gradient = state.intercept_gradient[lanes]
        centred_gradient = (state.gradient[cells] - means * intercept_gradient[:, None]) / spread

        def target(at: int) -> np.ndarray:
            point = start[at] * spread[at]
            change = np.zeros(len(columns), np.float32)
            kernels.minimise_quadratic(
                correlation,
                np.ascontiguousarray(centred_gradient[at]),
                threshold[at] / spread[at],
                accuracy[at],
                MAX_SWEEPS,
                point,
                change,
            )
            return point / spread[at]

        def objective(coefficients: np.ndarray) -> np.ndarray:
            return state.loss[lanes] + (threshold * np.abs(coefficients)).sum(axis=1)

        step = np.array(list(state.matrix.run(target, range(len(lanes))))) - start
        uncentring = (means * step).sum(axis=1)
        intercept_step = -intercept_gradient / state.total_curvature[lanes] - uncentring
        ceiling = objective(start) * (1 + 1e-12)
        length, rose = np.ones(len(lanes)), np.ones(len(lanes), bool)
        for halvings in range(MAX_HALVINGS + 1):
            length[rose] = 0.5**halvings if halvings < MAX_HALVINGS else 0.0
            state.coefficients[cells] = trial = start + length[:, None] * step
            state.intercept[lanes] = start_intercept + length * intercept_step
            state.evaluate(lanes[rose], columns)
            rose = ~(objective(trial) <= ceiling)
            if not rose.any():
                return
