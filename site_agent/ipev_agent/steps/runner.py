"""Turns one step of the plan into the body of its release."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ipev_agent.cdm.source import CdmSource
from ipev_agent.disclosure.evaluations import release_comparison, release_evaluation, withheld
from ipev_agent.disclosure.feature_use import release_feature_use
from ipev_agent.disclosure.gate import Gate
from ipev_agent.disclosure.proposals import propose
from ipev_agent.disclosure.summaries import release_names, release_summary
from ipev_agent.evaluation.scoring import score_models
from ipev_agent.learning.develop import develop_model
from ipev_agent.rows.covariates import Covariates
from ipev_agent.steps import inputs
from ipev_agent.steps.snapshot import Snapshot
from ipev_agent.steps.study_rows import PlacedGroup, ProblemRows
from ipev_protocol.errors import StepError
from ipev_protocol.planning.model_key import ModelKey, Problem
from ipev_protocol.planning.plan import LASSO, Step
from ipev_protocol.planning.progress import Receipt
from ipev_protocol.releases.evaluations import Evaluation
from ipev_protocol.releases.kinds import (
    Body,
    Comparison,
    Development,
    Proposal,
    Summary,
    Validation,
)
from ipev_protocol.study.definition import SUPERSETS, TARGET, Study
from ipev_protocol.study.designs import Design
from ipev_protocol.study.features import FeatureSettings
from ipev_protocol.study.models import Model

MODELS_SCORED_AT_ONCE = 64


class _Source(NamedTuple):
    key: ModelKey
    receipts: tuple[Receipt, ...]


class _Scored(NamedTuple):
    model: Model
    log_odds: dict[str, np.ndarray]  # For every entry of the target and each validation target.


class StepRunner:
    """Has a method for each kind of step.

    Steps come in order of problem and split, so keeping the latest of each is enough.
    """

    def __init__(
        self, study: Study, source: CdmSource, k: int, folder: Path, read: inputs.ReadRelease
    ) -> None:
        self.study = study
        self._source = source
        self._gate = Gate(k)
        self._read = read
        self._snapshot = Snapshot(folder, study, source)
        self._targets = {TARGET: study.target, **study.validation_targets}
        self._scored: dict[_Source, _Scored] = {}
        self._upcoming: list[Step] = []
        self._names = cache(self._snapshot.concept_names)
        self._covariates = cache(self._load_covariates)
        self._rows = lru_cache(1)(self._load_rows)
        self._matrix = lru_cache(3)(self._population_matrix)

    def serves(self, source: CdmSource, k: int) -> bool:
        return (source, k) == (self._source, self._gate.k)

    def take(self, step: Step, upcoming: list[Step]) -> Body:
        if step.receipt:
            self._snapshot.forget_failure()
        self._upcoming = upcoming
        return getattr(self, f"_{step.kind}")(step)

    def _describe(self, step: Step) -> Summary:
        rows = self._rows(step.problem)
        return release_summary(
            entries=rows.target.entries,
            population=rows.target.population,
            inclusion=self._snapshot.inclusion(self.study.target),
            subgroups=rows.subgroups,
            conditions=self._snapshot.conditions(),
            vocabulary_version=self._snapshot.origin().vocabulary_version,
            derived_tables=self._snapshot.origin().derived_tables,
            gate=self._gate,
        )

    def _propose(self, step: Step) -> Proposal:
        study, rows = self.study, self._rows(step.problem)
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
        concepts = chosen if by_concept else self._concepts(study.features, chosen)
        names = self._released_names(study.features, concepts)
        return Proposal(chi_square=chi_square, pnf=pnf, names=names)

    def _develop(self, step: Step) -> Development:
        study, key, design = self.study, _key(step), _design(step)
        shared = key.feature_set in SUPERSETS
        superset = inputs.superset(step, key.feature_set, self._read) if shared else None
        rows, features = self._rows(step.problem), inputs.features_of(study, key)
        rows.require_distinct(design)
        split, matrix = rows.split(design, step.repeat), self._matrix(step.problem, features)
        developed = develop_model(
            matrix,
            rows.target.person,
            rows.target.outcome,
            split,
            study=study,
            learner=next((each for each in study.models if each.name == key.model), LASSO),
            feature_set=key.feature_set,
            superset=superset,
            gate=self._gate,
            threads=self._source.threads or os.cpu_count() or 1,
        )
        model = developed.model
        (scored,) = self._score_together([model])

        def log_odds(placed: PlacedGroup) -> np.ndarray:
            if placed.group.rows == "cv":
                return developed.held_out_log_odds[placed.kept]
            return scored.log_odds[placed.target][placed.positions]

        return Development(
            model=model,
            names=self._released_names(features, self._concepts(features, model.covariate_ids)),
            tuning=developed.tuning,
            usable_features=developed.usable_features,
            evaluations=self._evaluate(step, log_odds),
            feature_use=release_feature_use(model, matrix, rows.target.person, self._gate),
        )

    def _validate(self, step: Step) -> Validation:
        # The model is checked here, before any patient row is read for it.
        (scored,) = self._score(step)
        rows = self._rows(step.problem)
        self._gate.require(rows.target.person, rows.target.outcome, "study population's rows")
        matrix = self._matrix(step.problem, scored.model.features)
        return Validation(
            evaluations=self._evaluate(
                step, lambda placed: scored.log_odds[placed.target][placed.positions]
            ),
            feature_use=release_feature_use(scored.model, matrix, rows.target.person, self._gate),
        )

    def _compare(self, step: Step) -> Comparison:
        visiting, own = self._score(step)
        test = self._rows(step.problem).group(TARGET, "test", step.design, step.repeat)
        theirs, ours = (scored.log_odds[TARGET][test.positions] for scored in (visiting, own))
        return release_comparison(test.group, theirs, ours, self._gate)

    def _evaluate(
        self, step: Step, log_odds: Callable[[PlacedGroup], np.ndarray]
    ) -> tuple[Evaluation, ...]:
        rows = self._rows(step.problem)
        groups = (rows.group(*each, step.design, step.repeat) for each in step.evaluations)
        return tuple(
            release_evaluation(
                placed.group,
                log_odds(placed),
                gate=self._gate,
                study=self.study,
                with_tables=step.repeat == 1,
                recalibrate=self.study.recalibration and step.kind == "validate",
            )
            if placed.releasable
            else withheld(placed.group, self._gate)
            for placed in groups
        )

    def _score(self, step: Step) -> list[_Scored]:
        """Score the next steps' models along with these, since one product serves them all."""
        needed, upcoming = _sources(step), self._upcoming[:MODELS_SCORED_AT_ONCE]
        if not all(source in self._scored for source in needed):
            models = {source: self._load_model(source) for source in needed}
            ahead = (each for later in upcoming for each in _sources(later))
            for source in islice(ahead, MODELS_SCORED_AT_ONCE):
                with suppress(StepError):  # A bad model fails its own step, when that comes.
                    models[source] = models.get(source) or self._load_model(source)
            self._scored = {}
            for features in {model.features for model in models.values()}:
                alike = {key: model for key, model in models.items() if model.features == features}
                self._scored.update(
                    zip(alike, self._score_together([*alike.values()]), strict=True)
                )
        return [self._scored[source] for source in needed]

    def _score_together(self, models: list[Model]) -> Iterator[_Scored]:
        features = models[0].features
        scores = [score_models(models, self._covariates(name, features)) for name in self._targets]
        for model, *log_odds in zip(models, *scores, strict=True):
            yield _Scored(model, dict(zip(self._targets, log_odds, strict=True)))

    def _load_model(self, source: _Source) -> Model:
        return inputs.load_model(self.study, source.key, source.receipts, self._read)

    def _load_rows(self, problem: Problem) -> ProblemRows:
        self._matrix.cache_clear()
        return ProblemRows(self.study, problem, self._snapshot, self._gate)

    def _load_covariates(self, target: str, features: FeatureSettings) -> Covariates:
        return self._snapshot.covariates(self._targets[target], features)

    def _population_matrix(self, problem: Problem, features: FeatureSettings) -> Covariates:
        kept = self._rows(problem).target.population.rows
        return self._covariates(TARGET, features).take_rows(kept)

    def _concepts(self, features: FeatureSettings, covariate_ids: Collection[int]) -> list[int]:
        covariates = self._covariates(TARGET, features)
        return covariates.concepts[np.isin(covariates.ids, list(covariate_ids))].tolist()

    def _released_names(
        self, features: FeatureSettings, concepts: Collection[int]
    ) -> dict[int, str]:
        known = self._names(features)
        return release_names({each: known[each] for each in sorted(concepts) if each in known})


def _sources(step: Step) -> list[_Source]:
    """The models that a step scores: the visiting one and, to compare it with, the site's own."""
    if not (step.model and "models" in step.inputs):
        return []
    visiting = _Source(step.model, step.inputs["models"])
    own = step.inputs.get("own_model")
    return (
        [visiting, _Source(replace(step.model, developed_at=step.site), own)] if own else [visiting]
    )


def _key(step: Step) -> ModelKey:
    assert step.model, f"A {step.kind} step always names its model."
    return step.model


def _design(step: Step) -> Design:
    assert step.design, f"A {step.kind} step on held-out rows always names its design."
    return step.design
