"""A site's training rows, in the columns of each model that the network fits with them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ipev_agent.disclosure.gate import Gate
from ipev_agent.disclosure.noise import secret_of
from ipev_agent.disclosure.offers import FLAG_SPAN
from ipev_agent.disclosure.proposals import listed_under
from ipev_agent.learning.network.sums import TrainingRows
from ipev_agent.rows.covariates import Covariates
from ipev_agent.rows.people import first_rows
from ipev_agent.rows.splits import Split
from ipev_agent.steps.study_rows import ProblemRows
from ipev_protocol.errors import Code, StepError
from ipev_protocol.planning.step import Sum
from ipev_protocol.releases.rounds import EligibleFeatures, Trial
from ipev_protocol.study.definition import Selection
from ipev_protocol.study.features import AGE

FEWEST_OFFERS = 2  # A sum less any one site's share then still passes the gate.


@dataclass(frozen=True, eq=False)
class Lane:
    """One model: a feature set and a sum."""

    feature_set: str
    sum: Sum
    ids: np.ndarray
    spans: np.ndarray  # (features, 2)

    @classmethod
    def of(
        cls,
        feature_set: str,
        of_sum: Sum,
        offers: Sequence[EligibleFeatures],
        superset: frozenset[int] | None,
        selection: Selection,
    ) -> "Lane":
        """It reads only its own members' offers, so that a site left out has no say in it."""
        votes = Counter(covariate for offer in offers for covariate in offer.ids)
        ids = np.array(sorted(it for it in votes if votes[it] >= FEWEST_OFFERS), np.int64)
        if superset is not None:
            known = {c: of for it in offers for c, of in zip(it.ids, it.concepts, strict=True)}
            concepts = np.array([known[each] for each in ids.tolist()], np.int64)
            listed = listed_under(
                Covariates(ids, concepts, csr_array((0, len(ids)))), superset, selection
            )
            # With none listed, it would be a model of demographics under another name.
            ids = ids[(listed | (concepts == 0)) & listed.any()]
        spans = [_span(each, offers) for each in ids.tolist()]
        return cls(feature_set, of_sum, ids, np.reshape(spans, (-1, 2)))

    def unscaled(self, coefficients: np.ndarray) -> tuple[np.ndarray, float]:
        """The coefficients on raw values, and what they add to the intercept."""
        low, high = self.spans.T
        raw = coefficients / (high - low)
        return raw, -raw @ low

    def raw(self, scaled: csr_array) -> csr_array:
        """Rows of the lane's columns, back on their own scales."""
        low, high = self.spans.T
        starts = csr_array(np.ones((scaled.shape[0], 1))) @ csr_array(low[None])
        return csr_array(scaled * (high - low)) + starts

    @property
    def name(self) -> tuple[str, str | None]:
        return self.feature_set, self.sum.without

    def coefficients(self, trial: Trial) -> np.ndarray:
        is_used = np.isin(self.ids, list(trial.coefficients))
        if is_used.sum() < len(trial.coefficients):
            raise StepError(
                Code.INVALID_MODEL,
                f"{self.sum.steerer} asks about features that two sites have not offered. "
                "Tell the study lead.",
            )
        coefficients = np.zeros(len(self.ids))
        coefficients[is_used] = [trial.coefficients[each] for each in self.ids[is_used].tolist()]
        return coefficients


def _span(covariate: int, offers: Sequence[EligibleFeatures]) -> tuple[float, float]:
    """It starts at zero if a site that could tell has people with no value."""
    if covariate == AGE:
        return 0, 100
    given = [it.spans[covariate] for it in offers if covariate in it.spans] or [FLAG_SPAN]
    is_everywhere = len(given) == sum(bool(it.ids) for it in offers)
    return min(low for low, _ in given) * is_everywhere, max(high for _, high in given)


class SharedMatrix:
    """One matrix serves many lanes. A feature has a column for each span that they give it."""

    def __init__(self, lanes: Sequence[Lane], covariates: Covariates, training: "Training") -> None:
        keys = {it: [*zip(it.ids.tolist(), *it.spans.T.tolist(), strict=True)] for it in lanes}
        every = sorted({key for each in keys.values() for key in each})
        place = {key: column for column, key in enumerate(every)}
        self.columns = {
            lane: np.array([place[key] for key in own], np.int64) for lane, own in keys.items()
        }
        values = covariates.of_ids([covariate for covariate, *_ in every])
        low, high = np.reshape([span for _, *span in every], (-1, 2)).T
        scaled = np.flatnonzero(((low != 0) | (high != 1))[values.indices] | (values.data != 1))
        low, high = low[values.indices[scaled]], high[values.indices[scaled]]
        # An absent value counts as the start of its span, so none may lie below that.
        within = np.clip((values.data[scaled] - low) / (high - low), np.where(low, 0, -1), 1)
        values.data = np.ones(values.nnz, np.float32)
        values.data[scaled] = within
        self.rows = TrainingRows(values, training.outcome, training.weight)

    def scores(self, vectors: Mapping[Lane, np.ndarray]) -> np.ndarray:
        """(rows, lanes), with no intercept."""
        coefficients = np.zeros((self.rows.values.shape[1], len(vectors)), np.float32)
        for position, (lane, vector) in enumerate(vectors.items()):
            coefficients[self.columns[lane], position] = vector
        return self.rows.values @ coefficients


class Training(NamedTuple):
    """The site's training rows. `covariates` gives them for each of the study's matrices.

    `class_weight` weighs the classes as their bands do, as in every other fit, and a case as 1.
    """

    person: np.ndarray
    outcome: np.ndarray
    class_weight: np.ndarray
    secret: bytes
    covariates: Callable[[str], Covariates]

    @classmethod
    def of(
        cls,
        rows: ProblemRows,
        split: Split,
        has_cases: bool,
        of_entries: Callable[[str], Covariates],
        gate: Gate,
    ) -> "Training":
        train = np.flatnonzero(split.train)
        group, entries = rows.target.group.part(train), rows.target.population.rows[train]
        days = rows.target.entries["cohort_start_date"].cast("int32").to_numpy()[entries]
        outcome = group.outcome & has_cases
        return cls(
            group.person,
            outcome,
            class_weights(outcome, rows.whole[0].group.reweighting.weight, gate),
            secret_of(group.person, outcome, days),
            lambda matrix: of_entries(matrix).take_rows(entries),
        )

    @property
    def weight(self) -> np.ndarray:
        """In the sums a person's entries share one weight, so that the noise hides people."""
        entries = np.diff(first_rows(self.person), append=len(self.person))
        return self.class_weight / np.repeat(entries, entries)


def class_weights(outcome: np.ndarray, drop_out_weight: float, gate: Gate) -> np.ndarray:
    others, events = gate.class_sizes(outcome, drop_out_weight)
    counts = np.bincount(outcome, minlength=2).clip(min=1)
    return np.where(outcome, 1, others / events * counts[1] / counts[0])
