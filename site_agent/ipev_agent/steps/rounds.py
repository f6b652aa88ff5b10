"""What every site does in the rounds of a network's fit: check the trials, and answer them."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ipev_agent.disclosure import singling_out
from ipev_agent.disclosure.gate import SMALLEST_BAND
from ipev_agent.disclosure.masks import Masks, derived_key
from ipev_agent.disclosure.noise import Noise, fixed_draws
from ipev_agent.disclosure.rounding import spread_sample
from ipev_agent.learning.network.sums import intercepts_of
from ipev_agent.rows.people import first_rows
from ipev_agent.steps import inputs
from ipev_agent.steps.lanes import Lane, SharedMatrix, Training
from ipev_agent.steps.snapshot import Notebook
from ipev_protocol.document import digest_of
from ipev_protocol.planning.progress import Receipt
from ipev_protocol.planning.step import Round
from ipev_protocol.releases.rounds import Offer, Roster, Share, Steering, Trial
from ipev_protocol.study.definition import SUPERSETS, Study

CURVATURE_ROUNDS = (1, 3, 5)  # Later it hardly changes.
FURTHEST_INTERCEPT = 3.0


class Risks(NamedTuple):
    """(rows, lanes) at one vector for each lane. The risks have the site's own intercepts."""

    matrix: SharedMatrix
    lanes: list[Lane]
    risks: np.ndarray
    scores: np.ndarray


@dataclass
class Rounds:
    """`start` is any round of the roster. What it keeps can all be made again from releases."""

    study: Study
    site: str
    start: Round
    training: Training
    private_key: bytes
    read: inputs.ReadRelease
    rosters: Callable[[], Sequence[Roster]]
    notebook: Notebook

    def share(self, at: Round) -> Share:
        lanes = [lane for lane in self.lanes if lane.sum.steerer != self.site]
        steerings = at.steerings[-1]
        trials = self.trials(steerings, lanes)
        found = self.risks({lane: lane.coefficients(trial) for lane, trial in trials.items()})
        own_sd = self._screen(steerings, np.hstack([each.risks for each in found]))
        shares = self.shares(at.number, steerings, trials, found, own_sd)
        return Share(sums=tuple(shares[lane] for lane in lanes))

    @cached_property
    def _offers(self) -> dict[str, Offer]:
        offers = {each.site: inputs.body_of(each, Offer, self.read) for each in self.start.offers}
        for site, offer in offers.items():
            if offer.features.keys() != set(self.study.federated_matrices):
                raise inputs.misfit(site, "offer")
        return offers

    @cached_property
    def _rosters(self) -> Sequence[Roster]:
        """First read when this one has come. Those after it do not bear on its noise."""
        return self.rosters()

    @cached_property
    def _widest_band(self) -> int:
        return max(self.read(each).k for each in self.start.offers)

    @cached_property
    def roster(self) -> Roster:
        start = self.start
        return Roster(
            population=start.population, offer=start.offers[0].step, sites=start.sums[0].members
        )

    @cached_property
    def lanes(self) -> list[Lane]:
        study, lanes = self.study, []
        for name in study.federated_sets:
            for of_sum in (each for each in self.start.sums if self.site in each.members):
                offers = [self._offers[it].features[study.matrix_of(name)] for it in of_sum.members]
                lists = [each for each in self.start.proposals if each.site in of_sum.members]
                superset = inputs.superset(lists, name, self.read) if name in SUPERSETS else None
                lanes.append(Lane.of(name, of_sum, offers, superset, study.selection))
        return lanes

    @cached_property
    def _matrices(self) -> dict[str, SharedMatrix]:
        rows = self.training
        return {
            name: SharedMatrix(lanes, rows.covariates(name), rows)
            for name, lanes in self._by_matrix(self.lanes).items()
        }

    @cached_property
    def _masks(self) -> Masks:
        keys = {site: offer.key for site, offer in self._offers.items()}
        return Masks(self.site, self.private_key, keys)

    def _by_matrix(self, lanes: Sequence[Lane]) -> dict[str, list[Lane]]:
        grouped = defaultdict(list)
        for lane in lanes:
            grouped[self.study.matrix_of(lane.feature_set)].append(lane)
        return grouped

    def risks(self, vectors: Mapping[Lane, np.ndarray]) -> list[Risks]:
        found = []
        for name, lanes in self._by_matrix(list(vectors)).items():
            matrix = self._matrices[name]
            scores = matrix.scores({lane: vectors[lane] for lane in lanes})
            found.append(Risks(matrix, lanes, matrix.rows.risks(scores), scores))
        return found

    def intercepts(self, found: Sequence[Risks]) -> dict[Lane, float]:
        """With every entry counting in full, as it will when the model is used."""
        rows, lanes = self.training, [lane for each in found for lane in each.lanes]
        scores = np.hstack([each.scores for each in found])
        return dict(zip(lanes, intercepts_of(scores, rows.outcome, rows.class_weight), strict=True))

    def sample(self, lane: Lane) -> tuple[csr_array, np.ndarray]:
        """Some training rows of the lane's features, unscaled, and their weights."""
        matrix = self._matrices[self.study.matrix_of(lane.feature_set)]
        rows = spread_sample(np.arange(len(self.training.outcome)))
        scaled = matrix.rows.values[rows][:, matrix.columns[lane]]
        return lane.raw(scaled), self.training.class_weight[rows]

    def cases(self, site: str) -> int:
        return self._offers[site].events or self.study.k // 2

    def noise(self, lane: Lane) -> Noise:
        members, matrix = lane.sum.members, self.study.matrix_of(lane.feature_set)
        key = derived_key(self.training.secret, "noise", self.roster.offer, matrix)
        draws = fixed_draws(self._rosters, self.roster, members)
        # Each matrix may hold the same feature, and is then another look at its count.
        factor = math.sqrt(len(self.study.federated_matrices)) * self._widest_band / SMALLEST_BAND
        return Noise(key, members, draws, factor)

    def trials(self, steerings: Sequence[Receipt], lanes: Sequence[Lane]) -> dict[Lane, Trial]:
        asked: dict[tuple[str, str, str | None], Trial] = {}
        for receipt in steerings:
            steering = inputs.body_of(receipt, Steering, self.read)
            if steering.roster != self.roster:
                raise inputs.misfit(receipt.site, "roster")
            asked |= {(receipt.site, it.feature_set, it.without): it for it in steering.trials}
        for lane in lanes:
            if (lane.sum.steerer, *lane.name) not in asked:
                raise inputs.misfit(lane.sum.steerer, "trial")
        return {lane: asked[lane.sum.steerer, *lane.name] for lane in lanes}

    def _screen(self, steerings: Sequence[Receipt], risks: np.ndarray) -> float:
        """Refuse these trials, or return the SD of the noise that this site must add by itself."""
        weight, name = self.training.weight, digest_of([each.digest for each in steerings])
        singling_out.require_doubt(risks, weight)
        of_people = np.add.reduceat(weight[:, None] * risks, first_rows(self.training.person))
        work_out = partial(singling_out.admit, of_people, self.notebook.pages("answered"))
        return singling_out.own_noise(self.notebook.page("answered", name, work_out))

    def shares(
        self,
        number: int,
        steerings: Sequence[Receipt],
        trials: Mapping[Lane, Trial],
        found: Sequence[Risks],
        own_sd: float = 0,
    ) -> dict[Lane, str]:
        """Each has slopes, in some rounds curvatures, and in the last the cases expected."""
        occasion, shares = [each.digest for each in steerings], {}
        intercepts = self.intercepts(found) if number == self.start.last else {}
        for matrix, lanes, risks, _ in found:
            slopes = matrix.rows.slopes(risks)
            curvatures = matrix.rows.curvatures(risks) if number in CURVATURE_ROUNDS else None
            for position, lane in enumerate(lanes):
                blur, columns = self.noise(lane), matrix.columns[lane]
                asked = digest_of(number, trials[lane])
                terms = [slopes[columns, position] + blur.on_slopes(lane.ids, asked, own_sd)]
                if curvatures is not None:
                    exact = curvatures[columns, position]
                    terms.append(exact + blur.on_curvatures(lane.ids, asked))
                if intercepts:
                    too_high = np.nan_to_num(trials[lane].intercept - intercepts[lane])
                    odds = np.exp(np.clip(too_high, -FURTHEST_INTERCEPT, FURTHEST_INTERCEPT))
                    terms.append(self.cases(self.site) * odds + blur.on_cases(asked))
                members = lane.sum.members
                shares[lane] = self._masks.hide(np.hstack(terms), members, occasion, lane.name)
        return shares
