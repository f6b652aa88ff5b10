"""Applies models to a study's snapshot, many at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from ipev_agent.disclosure.feature_use import Carriers
from ipev_agent.disclosure.few_risks import Predictions, combinations
from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.scoring import score_models
from ipev_agent.steps import inputs
from ipev_agent.steps.snapshot import Snapshot
from ipev_agent.steps.study_rows import Cases
from ipev_protocol.errors import StepError
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.plan import Step
from ipev_protocol.planning.progress import Receipt
from ipev_protocol.study.definition import TARGET, Study
from ipev_protocol.study.features import FeatureSettings
from ipev_protocol.study.models import Model

MODELS_SCORED_AT_ONCE = 64


class _Source(NamedTuple):
    key: ModelKey
    receipts: tuple[Receipt, ...]


class Scored(NamedTuple):
    """The mappings are by target, and cover its every entry."""

    model: Model
    log_odds: dict[str, np.ndarray]
    with_flags: dict[str, Predictions]


class Predictor:
    def __init__(
        self, study: Study, snapshot: Snapshot, gate: Gate, read: inputs.ReadRelease
    ) -> None:
        self._study, self._gate, self._read = study, gate, read
        self._targets = {TARGET: study.target, **study.validation_targets}
        self._scored: dict[_Source, Scored] = {}
        self._carriers: dict[FeatureSettings, Carriers] = {}
        self.covariates = cache(
            lambda target, features: snapshot.covariates(self._targets[target], features)
        )

    def of_model(self, model: Model) -> Scored:
        return next(self._score_together([model]))

    def of_step(self, step: Step, upcoming: list[Step]) -> list[Scored]:
        """Score the next steps' models along with these, since one product serves them all."""
        needed = _sources(step)
        if not all(source in self._scored for source in needed):
            models = {source: self._load(source) for source in needed}
            ahead = (each for later in upcoming[:MODELS_SCORED_AT_ONCE] for each in _sources(later))
            for source in islice(ahead, MODELS_SCORED_AT_ONCE):
                with suppress(StepError):  # A bad model fails its own step, when that comes.
                    models[source] = models.get(source) or self._load(source)
            self._scored = {}
            for features in {model.features for model in models.values()}:
                alike = {key: model for key, model in models.items() if model.features == features}
                scores = self._score_together([*alike.values()])
                self._scored.update(zip(alike, scores, strict=True))
        return [self._scored[source] for source in needed]

    def carriers(self, features: FeatureSettings, target: Cases) -> Carriers:
        """Among the people of Table 1, who are the same for every outcome."""
        if features not in self._carriers:
            covariates, person = self.covariates(TARGET, features), target.every_entry.person
            self._carriers[features] = Carriers.of(covariates, person, target.population.base)
        return self._carriers[features]

    def with_flags(self, scored: Scored, target: str, carriers: Carriers) -> Predictions:
        if target not in scored.with_flags:
            flags = carriers.flags(scored.model, self._gate)
            combination = combinations(self.covariates(target, scored.model.features), flags)
            entries = np.arange(len(combination), dtype=np.int32)
            scored.with_flags[target] = Predictions(entries, scored.log_odds[target], combination)
        return scored.with_flags[target]

    def _score_together(self, models: list[Model]) -> Iterator[Scored]:
        features = models[0].features
        scores = [score_models(models, self.covariates(name, features)) for name in self._targets]
        for model, *log_odds in zip(models, *scores, strict=True):
            yield Scored(model, dict(zip(self._targets, log_odds, strict=True)), {})

    def _load(self, source: _Source) -> Model:
        return inputs.load_model(self._study, source.key, source.receipts, self._read)


def _sources(step: Step) -> list[_Source]:
    """The models that a step scores: the visiting one and, to compare it with, the site's own."""
    if not step.model:
        return []
    keys = {"models": step.model, "own_model": replace(step.model, developed_at=step.site)}
    return [_Source(key, step.inputs[name]) for name, key in keys.items() if name in step.inputs]
