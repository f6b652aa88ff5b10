"""Applies models to a study's snapshot, many at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from ipev_agent.disclosure.feature_use import Carriers
from ipev_agent.disclosure.few_risks import Predictions, combinations
from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.scoring import score_models
from ipev_agent.rows.covariates import Covariates
from ipev_agent.steps import inputs
from ipev_agent.steps.cases import Cases
from ipev_agent.steps.snapshot import Snapshot
from ipev_protocol.errors import StepError
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.progress import Receipt
from ipev_protocol.planning.step import Step
from ipev_protocol.study.definition import Study
from ipev_protocol.study.features import FeatureSettings
from ipev_protocol.study.models import Model
from ipev_protocol.study.problems import Problem
from ipev_protocol.study.questions import TARGET

MODELS_SCORED_AT_ONCE = 64
MATRICES_KEPT_OPEN = 256


class _Source(NamedTuple):
    key: ModelKey
    receipts: tuple[Receipt, ...]


class Scored(NamedTuple):
    """The mappings are by group, for the target and each validation target: every entry."""

    model: Model
    target: str
    log_odds: dict[str, np.ndarray]
    with_flags: dict[str, Predictions]


class Predictor:
    def __init__(
        self, study: Study, snapshot: Snapshot, gate: Gate, read: inputs.ReadRelease
    ) -> None:
        self._study, self._gate, self._read = study, gate, read
        self._snapshot = snapshot
        self._cohorts = cache(study.cohorts_scored)
        self._scored: dict[_Source, Scored] = {}
        self._carriers: dict[tuple[str, str, FeatureSettings], Carriers] = {}
        self.covariates = lru_cache(MATRICES_KEPT_OPEN)(self._load_covariates)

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
            together: dict[tuple[str, FeatureSettings], dict[_Source, Model]] = defaultdict(dict)
            for source, model in models.items():
                together[source.key.target, model.features][source] = model
            for (target, _), alike in together.items():
                scores = self.of_models([*alike.values()], target)
                self._scored.update(zip(alike, scores, strict=True))
        return [self._scored[source] for source in needed]

    def carriers(self, features: FeatureSettings, problem: Problem, cases: Cases) -> Carriers:
        """Among the people of Table 1, who are the same for every outcome."""
        if (key := (problem.target, problem.risk_window, features)) not in self._carriers:
            covariates, person = self.covariates(problem.target, features), cases.every_entry.person
            self._carriers[key] = Carriers.of(covariates, person, cases.population.base)
        return self._carriers[key]

    def with_flags(self, scored: Scored, group: str, carriers: Carriers) -> Predictions:
        if group not in scored.with_flags:
            covariates = self.covariates(scored.target, scored.model.features, group)
            combination = combinations(covariates, carriers.flags(scored.model, self._gate))
            entries = np.arange(len(combination), dtype=np.int32)
            scored.with_flags[group] = Predictions(entries, scored.log_odds[group], combination)
        return scored.with_flags[group]

    def of_models(self, models: Sequence[Model], target: str) -> Iterator[Scored]:
        """They share their feature definitions."""
        features, groups = models[0].features, self._cohorts(target)
        scores = [score_models(models, self.covariates(target, features, it)) for it in groups]
        for model, *log_odds in zip(models, *scores, strict=True):
            yield Scored(model, target, dict(zip(groups, log_odds, strict=True)), {})

    def _load_covariates(
        self, target: str, features: FeatureSettings, group: str = TARGET
    ) -> Covariates:
        return self._snapshot.covariates(self._cohorts(target)[group], features)

    def _load(self, source: _Source) -> Model:
        return inputs.load_model(self._study, source.key, source.receipts, self._read)


def _sources(step: Step) -> list[_Source]:
    """The models that a step scores: the visiting one and, to compare it with, the site's own."""
    if not step.model:
        return []
    keys = {"models": step.model, "own_model": step.model.at_home(step.site)}
    return [_Source(key, step.inputs[name]) for name, key in keys.items() if name in step.inputs]
