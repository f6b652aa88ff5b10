"""Turns one step of the plan into the body of its release."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ipev_agent.cdm.source import CdmSource
from ipev_agent.disclosure.drop_out import release_follow_up
from ipev_agent.disclosure.evaluations import release_comparison, release_evaluation, withheld
from ipev_agent.disclosure.feature_use import Carriers, release_feature_use
from ipev_agent.disclosure.few_risks import Predictions, Screen, without_rare_cells
from ipev_agent.disclosure.gate import Gate, Witness
from ipev_agent.disclosure.masks import derived_key, public_half
from ipev_agent.disclosure.models import release_tuning
from ipev_agent.disclosure.proposals import propose
from ipev_agent.disclosure.summaries import release_names, release_summary
from ipev_agent.learning.network.offer import offered_features
from ipev_agent.rows.covariates import Covariates
from ipev_agent.rows.people import first_rows
from ipev_agent.steps import inputs
from ipev_agent.steps.developer import Developer
from ipev_agent.steps.extraction import flaws_among
from ipev_agent.steps.lanes import Training
from ipev_agent.steps.precedents import History, Precedents
from ipev_agent.steps.predictor import Predictor, Scored
from ipev_agent.steps.recount import flag_cells, model_cells
from ipev_agent.steps.rounds import Rounds
from ipev_agent.steps.snapshot import Snapshot
from ipev_agent.steps.steering import Steerer
from ipev_agent.steps.study_rows import PlacedGroup, ProblemRows
from ipev_agent.store.outbox import Basis
from ipev_protocol.errors import Code, StepError
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.step import Round, Step
from ipev_protocol.releases.evaluations import Evaluation
from ipev_protocol.releases.follow_up import FollowUp
from ipev_protocol.releases.kinds import (
    Body,
    Comparison,
    Development,
    Proposal,
    Summary,
    Validation,
)
from ipev_protocol.releases.rounds import NetworkModel, Offer, Roster, Share, Steering
from ipev_protocol.study.cohorts import Cohort
from ipev_protocol.study.definition import Study
from ipev_protocol.study.designs import Design
from ipev_protocol.study.features import FeatureSettings
from ipev_protocol.study.problems import Problem
from ipev_protocol.study.questions import TARGET

FITS_KEPT = 4


class _Screened(NamedTuple):
    model: Predictions
    has_few_risks: bool


class StepRunner:
    """Has a method for each kind of step.

    Steps come in order of problem and split, so keeping the latest of each is enough.
    `secret` is the site's own, and gives the keys of its masks.
    """

    def __init__(
        self,
        study: Study,
        source: CdmSource,
        k: int,
        folder: Path,
        read: inputs.ReadRelease,
        history: History,
        secret: bytes,
        rosters: Callable[[], Sequence[Roster]],
    ) -> None:
        self.study = study
        self._source = source
        divides_people = study.divides_people or any(each.divides_people for each, _ in history)
        self._gate = self._witness = Gate(k, divides_people)
        self._read, self._secret, self._rosters = read, secret, rosters
        self._fits: dict[object, Rounds] = {}
        self._snapshot = Snapshot(folder, study, source)
        self._precedents = Precedents(study, history, self._snapshot, self._gate)
        self._predictor = Predictor(study, self._snapshot, self._gate, read)
        self._upcoming: list[Step] = []
        self._names = cache(self._concept_names)
        self._rows = lru_cache(1)(self._load_rows)
        self._matrix = lru_cache(3)(self._population_matrix)
        self._developer = lru_cache(1)(self._new_developer)

    def serves(self, source: CdmSource, k: int) -> bool:
        return (source, k) == (self._source, self._gate.k)

    def take(self, step: Step, upcoming: list[Step], is_held: bool) -> Body:
        """True cells take time to count, so they are kept only for a release that is held."""
        if step.receipt:
            self._snapshot.forget_failure()
        self._upcoming = upcoming
        self._witness = Witness(**vars(self._gate)) if is_held else self._gate
        return getattr(self, f"_{step.kind}")(step)

    def basis(self, step: Step, body: Body) -> Basis:
        """The exact figures behind the step that was just taken. They never leave."""
        assert isinstance(self._witness, Witness), "The step was not taken as a held one."
        rows, cells = self._rows(step.problem), list(self._witness.sizes)
        group = rows.target.group
        if isinstance(body, Proposal | Development):
            train = rows.split(_design(step), step.repeat).train
            features = body.model.features if isinstance(body, Development) else self.study.features
            matrix = self._matrix(step.problem, features).take_rows(np.flatnonzero(train))
            cells += model_cells(body, matrix, group.part(train), self.study, self._gate)
        if isinstance(body, Proposal):
            group = group.part(train)
        elif isinstance(body, Offer):
            train = rows.split(_design(step), step.repeat).train
            group = group.part(train)
            for name, offered in body.features.items():
                matrix = self._matrix(step.problem, self.study.features_of(name))
                columns = np.isin(matrix.ids, offered.ids)
                cells += flag_cells(
                    matrix.take_rows(np.flatnonzero(train)), columns, group
                ).tolist()
        elif isinstance(body, Comparison):
            group = rows.group(TARGET, "test", step.design, step.repeat).group
        elif isinstance(body, Validation):
            group = rows.group(*step.evaluations[0], step.design, step.repeat).group
        return Basis(*replace(group, left_out=None).counts, min(cells, default=None))

    def _describe(self, step: Step) -> Summary:
        rows = self._rows(step.problem)
        self._precedents.require_apart(step.problem)
        target = self.study.named_targets[step.problem.target]
        return release_summary(
            entries=rows.target.entries,
            population=rows.target.population,
            inclusion=self._snapshot.inclusion(target),
            subgroups=rows.subgroups,
            conditions=self._snapshot.conditions(target),
            vocabulary_version=self._snapshot.origin().vocabulary_version,
            derived_tables=self._snapshot.origin().derived_tables,
            gate=self._witness,
            follow_up=self._follow_up(rows, target) if self.study.measures_follow_up else None,
            flaws=flaws_among(rows.target.entries) if self.study.reports_quality else {},
        )

    def _follow_up(self, rows: ProblemRows, target: Cohort) -> FollowUp:
        """It is of Table 1's people, each at their first entry."""
        cases, (_, has_deaths) = rows.target, self._snapshot.deaths(target)
        base = cases.population.base
        firsts = base[first_rows(cases.every_entry.person[base])]
        years = pc.year(cases.entries["cohort_start_date"]).to_numpy()[firsts]
        people = cases.every_entry.part(firsts), cases.followed.observed.of(firsts), years
        return release_follow_up(rows.corrected, *people, has_deaths, self._witness)

    def _propose(self, step: Step) -> Proposal:
        study, rows = self.study, self._large_enough(step)
        chi_square, pnf = propose(
            self._matrix(step.problem, study.features),
            rows.target.person,
            rows.target.outcome,
            rows.split(_design(step), step.repeat),
            study.selection,
            self._gate,
        )
        chosen = {*chi_square, *pnf}
        by_concept = study.selection.by == "concept"
        concepts = chosen if by_concept else self._concepts(step, study.features, chosen)
        names = self._released_names(step, study.features, concepts)
        return Proposal(chi_square=chi_square, pnf=pnf, names=names)

    def _develop(self, step: Step) -> Development:
        self._large_enough(step).require_distinct(_design(step))
        developed, scored = self._developer(step.problem).model_of(step)
        model, features = developed.model, developed.model.features
        concepts = self._concepts(step, features, model.covariate_ids)
        return Development(
            model=model,
            names=self._released_names(step, features, concepts),
            tuning=developed.tuning,
            usable_features=developed.usable_features,
            evaluations=self._evaluate(step, scored, developed.held_out_log_odds),
            feature_use=release_feature_use(
                scored.model, self._carriers(step, scored), self._witness
            ),
        )

    def _offer(self, step: Step) -> Offer:
        study, rows = self.study, self._followed(step)
        rows.require_distinct(_design(step))
        people = rows.target.person, rows.target.outcome, rows.split(_design(step), step.repeat)
        matrices = {
            it: self._matrix(step.problem, study.features_of(it)) for it in study.federated_matrices
        }
        whole = rows.whole[0]
        if self._gate.passes(*people[:2]) and self._precedents.repeats_cases(step.problem):
            raise StepError(
                Code.FIT_ABANDONED,
                "The network's fit has had these very cases already, as another outcome or with "
                "other rules or another seed. More sums would wear the noise away.",
            )
        return Offer(
            key=public_half(self._mask_key(step.digest)),
            events=withheld(whole.group, self._witness, whole.stand_in).events,
            features={
                name: offered_features(matrix, *people, study.preprocessing, self._gate)
                for name, matrix in matrices.items()
            },
        )

    def _steer(self, step: Step) -> Steering:
        return Steerer(self._rounds(step)).steer(_round(step))

    def _share(self, step: Step) -> Share:
        return self._rounds(step).share(_round(step))

    def _conclude(self, step: Step) -> NetworkModel:
        steerer = Steerer(self._rounds(step))
        model, tuning, usable = steerer.conclude(_round(step), _key(step).feature_set)
        concepts = self._concepts(step, model.features, model.covariate_ids)
        return NetworkModel(
            model=model,
            names=self._released_names(step, model.features, concepts),
            tuning=release_tuning(tuning),
            usable_features=usable,
        )

    def _rounds(self, step: Step) -> Rounds:
        at = _round(step)
        if (fit := (at.offers, at.proposals)) not in self._fits:
            # All problems' rounds come in turn, so dropping the oldest would drop the next needed.
            if len(self._fits) >= FITS_KEPT:
                self._fits.popitem()
            notebook = self._snapshot.notebook(at.population, step.design, self.study.is_grid)
            own = self._training(step), self._mask_key(at.offers[0].step)
            self._fits[fit] = Rounds(
                self.study, step.site, at, *own, self._read, self._rosters, notebook
            )
        return self._fits[fit]

    def _training(self, step: Step) -> Training:
        rows = self._rows(step.problem)

        def covariates(matrix: str) -> Covariates:
            return self._predictor.covariates(step.problem.target, self.study.features_of(matrix))

        # To refuse would prove that a site with too few cases has some. So it counts none twice.
        has_cases = not self._precedents.repeats_cases(step.problem)
        split = rows.split(_design(step), step.repeat)
        return Training.of(rows, split, has_cases, covariates, self._gate)

    def _mask_key(self, offer: str | None) -> bytes:
        """New for each offer, and made again after a restore."""
        return derived_key(self._secret, "offer", self.study.id, offer)

    def _validate(self, step: Step) -> Validation:
        # The model is checked here, before any patient row is read for it.
        (scored,) = self._predictor.of_step(step, self._upcoming)
        self._large_enough(step)
        return Validation(
            evaluations=self._evaluate(step, scored),
            feature_use=release_feature_use(
                scored.model, self._carriers(step, scored), self._witness
            ),
        )

    def _compare(self, step: Step) -> Comparison:
        models = self._predictor.of_step(step, self._upcoming)
        test = self._rows(step.problem).group(TARGET, "test", step.design, step.repeat)
        log_odds = []
        for scored in models:
            if not (screened := self._screen(step, test, scored)):
                raise StepError(
                    Code.TOO_FEW_PATIENTS,
                    "On the held-out rows, too few people have or lack the outcome at one of a "
                    "small model's risks. A wider cohort or a commoner outcome would change that.",
                )
            log_odds.append(screened.model.log_odds)
        return release_comparison(test.group, log_odds[0], log_odds[1], self._witness)

    def _evaluate(
        self, step: Step, scored: Scored, held_out: np.ndarray | None = None
    ) -> tuple[Evaluation, ...]:
        evaluations = []
        for name, rows in step.evaluations:
            placed = self._rows(step.problem).group(name, rows, step.design, step.repeat)
            if not (screened := self._screen(step, placed, scored)):
                evaluations.append(withheld(placed.group, self._witness, placed.stand_in))
                continue
            log_odds = screened.model.log_odds
            if rows == "cv" and held_out is not None:
                entries = self._rows(step.problem).target.population.rows
                log_odds = held_out[np.searchsorted(entries, screened.model.entry)]
            evaluations.append(
                release_evaluation(
                    placed.group,
                    log_odds,
                    gate=self._witness,
                    study=self.study,
                    with_tables=step.repeat == 1,
                    recalibrate=self.study.recalibration and step.kind == "validate",
                    has_few_risks=screened.has_few_risks,
                )
            )
        return tuple(evaluations)

    def _screen(self, step: Step, placed: PlacedGroup, scored: Scored) -> _Screened | None:
        """None if the group is too like another, or the model's risks would show a small cell.

        Test rows are a random part, whose counts describe nobody. So the whole group's risks are
        judged in their place, which keeps many more results.
        """
        if placed.stand_in:
            return None
        rows = self._rows(step.problem)
        population = rows.group(placed.target, "all", None, 1)
        every = self._predictor.with_flags(scored, placed.target, self._carriers(step, scored))
        model = without_rare_cells(population.group, every.of(population.positions), self._gate)

        def within(part: PlacedGroup, gate: Gate) -> Screen:
            others = rows.rest_of(part, step.design, step.repeat)
            rest = None if others is None else (population.group.part(others), model.of(others))
            return Screen(part.group, model if part.kept.all() else model.of(part.kept), rest, gate)

        own = whole = within(placed, self._witness)
        if not scored.model.covariate_ids:
            return _Screened(own.model, has_few_risks=False)
        if placed.group.rows == "test":
            whole = within(rows.group(placed.group.name, "all", None, 1), self._gate)
        few = whole.has_few_risks()
        return (
            _Screened(own.model, few) if whole.risks_pass() and own.combinations_pass(few) else None
        )

    def _carriers(self, step: Step, scored: Scored) -> Carriers:
        cases = self._rows(step.problem).target
        return self._predictor.carriers(scored.model.features, step.problem, cases)

    def _large_enough(self, step: Step) -> ProblemRows:
        rows = self._followed(step)
        target = rows.target
        Gate(self._gate.floor).require(target.person, target.outcome, "study population's rows")
        return rows

    def _followed(self, step: Step) -> ProblemRows:
        rows = self._rows(step.problem)
        if rows.whole[0].group.reweighting.has_too_few_followed:
            raise StepError(
                Code.TOO_FEW_PATIENTS,
                f"Only {2 * self._gate.k} people or fewer are followed to the risk window's end, "
                "so its risk cannot be known. The lead can choose a shorter window.",
            )
        return rows

    def _load_rows(self, problem: Problem) -> ProblemRows:
        self._matrix.cache_clear()
        self._developer.cache_clear()
        return self._precedents.rows(problem)

    def _new_developer(self, problem: Problem) -> Developer:
        matrix, threads = (
            partial(self._matrix, problem),
            self._source.threads or os.cpu_count() or 1,
        )
        rows = self._rows(problem)
        return Developer(self.study, rows, matrix, self._predictor, self._read, self._gate, threads)

    def _population_matrix(self, problem: Problem, features: FeatureSettings) -> Covariates:
        kept = self._rows(problem).target.population.rows
        return self._predictor.covariates(problem.target, features).take_rows(kept)

    def _concepts(self, step: Step, features: FeatureSettings, ids: Collection[int]) -> list[int]:
        covariates = self._predictor.covariates(step.problem.target, features)
        return covariates.concepts[np.isin(covariates.ids, list(ids))].tolist()

    def _concept_names(self, target: str, features: FeatureSettings) -> dict[int, str]:
        return self._snapshot.concept_names(self.study.named_targets[target], features)

    def _released_names(
        self, step: Step, features: FeatureSettings, concepts: Collection[int]
    ) -> dict[int, str]:
        known = self._names(step.problem.target, features)
        return release_names({each: known[each] for each in sorted(concepts) if each in known})


def _key(step: Step) -> ModelKey:
    assert step.model, f"A {step.kind} step always names its model."
    return step.model


def _round(step: Step) -> Round:
    assert step.round, f"A {step.kind} step always has its place in the rounds."
    return step.round


def _design(step: Step) -> Design:
    assert step.design, f"A {step.kind} step on held-out rows always names its design."
    return step.design
