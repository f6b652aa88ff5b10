"""What the steering site does besides: unmask each round's sums, and move the coefficients on."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ipev_agent.disclosure import noise
from ipev_agent.disclosure.masks import total_of
from ipev_agent.disclosure.models import linear_model, released_number, released_terms
from ipev_agent.disclosure.rounding import rounded_together
from ipev_agent.learning.network.newton import Move, Search, Visit
from ipev_agent.steps import inputs
from ipev_agent.steps.lanes import FEWEST_OFFERS, Lane
from ipev_agent.steps.rounds import CURVATURE_ROUNDS, Rounds
from ipev_protocol.document import digest_of
from ipev_protocol.errors import Code, StepError
from ipev_protocol.planning.progress import Receipt
from ipev_protocol.planning.step import Round
from ipev_protocol.releases.rounds import Share, Steering, Trial
from ipev_protocol.study.features import AGE
from ipev_protocol.study.models import LinearModel

# Over its span, age varies far less than a flag, and nearly always matters.
AGE_SHRINKAGE = 0.2


class Conclusion(NamedTuple):
    model: LinearModel
    tuning: dict[str, float]
    usable_features: int


class Steerer:
    def __init__(self, rounds: Rounds) -> None:
        self._rounds = rounds
        self._lanes = [lane for lane in rounds.lanes if lane.sum.steerer == rounds.site]

    def steer(self, at: Round) -> Steering:
        lanes = self._lanes
        zero = {lane: Move(np.zeros(len(lane.ids)), 0, has_converged=False) for lane in lanes}
        moves = self._moves(at, lanes) if at.shares else zero
        # Only the last round's cases are read, for the model's one intercept.
        intercepts = self._intercepts(moves) if at.number == at.last else dict.fromkeys(lanes, 0.0)
        trials = (
            Trial(
                feature_set=lane.feature_set,
                without=lane.sum.without,
                penalty=released_number(move.penalty),
                intercept=released_number(intercepts[lane]),
                coefficients=released_terms(lane.ids, move.coefficients),
            )
            for lane, move in moves.items()
        )
        return Steering(roster=self._rounds.roster, trials=tuple(trials))

    def conclude(self, at: Round, feature_set: str) -> Conclusion:
        (lane,) = (each for each in self._lanes if each.name == (feature_set, at.without))
        if not len(lane.ids):
            raise StepError(
                Code.EMPTY_FEATURE_SET,
                "No feature of this set passes the gate at two of the fit's sites. Use a wider "
                "cohort or a commoner outcome, or add larger contributors.",
            )
        move = self._moves(at, [lane])[lane]
        if not move.has_converged:
            raise StepError(
                Code.NOT_CONVERGED,
                f"The network's fit had not converged after {at.last} rounds. The lead can allow "
                "more, with `{federated_lasso: {rounds: 20}}` in `models`.",
            )
        # The sites' sum says how many cases the last trial's intercept expects of them all.
        cases = sum(self._rounds.cases(member) for member in lane.sum.members)
        expected = max(self._totals(at, at.last)[lane][-1], 1)
        intercept = self._intercepts({lane: move})[lane] - math.log(expected / cases)
        features = self._rounds.study.features_of(feature_set)
        coefficients, shift = lane.unscaled(move.coefficients)
        rounded = rounded_together(coefficients, intercept + shift, *self._rounds.sample(lane))
        return Conclusion(
            linear_model(features, lane.ids, *rounded),
            {"penalty": move.penalty, "noise": self._rounds.noise(lane).sd},
            len(lane.ids),
        )

    def _intercepts(self, moves: Mapping[Lane, Move]) -> dict[Lane, float]:
        found = self._rounds.risks({lane: move.coefficients for lane, move in moves.items()})
        intercepts = self._rounds.intercepts(found)
        return {lane: float(np.nan_to_num(each)) for lane, each in intercepts.items()}

    def _totals(self, at: Round, number: int) -> dict[Lane, np.ndarray]:
        """One round's sums, for the lanes that this site steers."""
        rounds, lanes = self._rounds, self._lanes
        steerings, received = at.steerings[number - 1], at.shares[number - 1]

        def unmask() -> np.ndarray:
            trials, others = rounds.trials(steerings, lanes), self._received(received)
            risks = rounds.risks({lane: lane.coefficients(it) for lane, it in trials.items()})
            own = rounds.shares(number, steerings, trials, risks)
            return np.hstack([total_of([own[lane], *others[lane.name]]) for lane in lanes])

        totals = rounds.notebook.page("totals", digest_of([it.digest for it in received]), unmask)
        parts = 1 + (number in CURVATURE_ROUNDS)
        ends = np.cumsum([parts * len(lane.ids) + (number == at.last) for lane in lanes])
        return dict(zip(lanes, np.split(totals, ends[:-1]), strict=True))

    def _received(self, receipts: Sequence[Receipt]) -> dict[tuple[str, str | None], list[str]]:
        rounds, shares = self._rounds, defaultdict(list)
        for receipt in (each for each in receipts if each.site != rounds.site):
            sums = [it for it in rounds.start.sums if receipt.site in {*it.members} - {it.steerer}]
            names = [(name, it.without) for name in rounds.study.federated_sets for it in sums]
            # A share that is missing or misplaced fails the checksum.
            sent = inputs.body_of(receipt, Share, rounds.read).sums
            for name, share in zip(names, sent, strict=False):
                shares[name].append(share)
        return shares

    def _moves(self, at: Round, lanes: Sequence[Lane]) -> dict[Lane, Move]:
        visits: dict[Lane, list[Visit]] = defaultdict(list)
        curvatures: dict[Lane, np.ndarray] = {}
        moves = {}
        for number in range(1, len(at.shares) + 1):
            totals = self._totals(at, number)
            for lane, trial in self._rounds.trials(at.steerings[number - 1], lanes).items():
                slopes, rest = np.split(totals[lane], [len(lane.ids)])
                visits[lane].append(Visit(lane.coefficients(trial), slopes, trial.penalty))
                curvatures[lane] = rest if number in CURVATURE_ROUNDS else curvatures[lane]
        for matrix, alike, risks, _ in self._rounds.risks({it: visits[it][-1][0] for it in lanes}):
            for lane, own in zip(alike, risks.T, strict=True):
                blur = self._rounds.noise(lane)
                moves[lane] = Search(
                    visits[lane],
                    at.last,
                    # Too high a curvature only shortens a step, and too low a one overshoots.
                    curvatures[lane] + 2 * blur.curvature_sd,
                    np.where(lane.ids == AGE, AGE_SHRINKAGE, 1.0),
                    *matrix.rows.sample(own, matrix.columns[lane]),
                    fixed_noise=blur.sd,
                    fresh_noise=noise.FRESH_SD,
                    fewest_cases=FEWEST_OFFERS * (self._rounds.study.k + 1),
                ).next()
        return moves
