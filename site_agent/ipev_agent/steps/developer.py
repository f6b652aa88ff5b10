"""Develops one problem's models, several splits at a time where they can share the work.

What is fitted together follows from the study alone, never from what is left to do, so a restart
changes no result.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

from ipev_agent.disclosure.gate import Gate
from ipev_agent.learning.develop import SHARE_PASSES, Developed, develop_models
from ipev_agent.rows.covariates import Covariates
from ipev_agent.steps import inputs
from ipev_agent.steps.predictor import Predictor, Scored
from ipev_agent.steps.study_rows import ProblemRows
from ipev_protocol.errors import StepError
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.plan import LASSO
from ipev_protocol.planning.step import Step
from ipev_protocol.study.definition import AGE_SEX_SET, SUPERSETS, Study
from ipev_protocol.study.designs import Design
from ipev_protocol.study.features import FeatureSettings

# One repeat of the depression paper's designs fills these. Each takes 40 bytes for a row.
MOST_LANES = 24
NOBODY_HELD_OUT = Design()

Turn = tuple[Design, int]  # A design, and one of its repeats.
Made = tuple[Developed, Scored]


@dataclass
class Developer:
    study: Study
    rows: ProblemRows
    matrix: Callable[[FeatureSettings], Covariates]
    predictor: Predictor
    read: inputs.ReadRelease
    gate: Gate
    threads: int
    _ahead: dict[tuple[str, str, Turn], Made] = field(default_factory=dict)

    def model_of(self, step: Step) -> Made:
        key, design = step.model, step.design
        assert key and design, "A develop step names its model and its design."
        turn = design, step.repeat
        own = key.model, key.feature_set, turn
        if key.feature_set in SUPERSETS:  # Each split has a list of its own.
            superset = inputs.superset(step.inputs["proposals"], key.feature_set, self.read)
            return self._develop(key, [turn], superset)[0]
        if own not in self._ahead and len(turns := batch_of(self.study, key, turn)) > 1:
            with suppress(StepError):  # One split's failure must not be another's.
                for each, made in zip(turns, self._develop(key, turns), strict=True):
                    self._ahead[key.model, key.feature_set, each] = made
        return self._ahead.pop(own, None) or self._develop(key, [turn])[0]

    def _develop(
        self, key: ModelKey, turns: list[Turn], superset: frozenset[int] | None = None
    ) -> list[Made]:
        rows, is_one_split = self.rows, turns[0][0] == NOBODY_HELD_OUT
        developed = develop_models(
            self.matrix(inputs.features_of(self.study, key)),
            rows.target.person,
            rows.target.outcome,
            [rows.split(*turn) for turn in (turns[:1] if is_one_split else turns)],
            study=self.study,
            learner=next((each for each in self.study.models if each.name == key.model), LASSO),
            feature_set=key.feature_set,
            superset=superset,
            gate=self.gate,
            threads=self.threads,
            drop_out_weight=rows.whole[0].group.reweighting.weight,
        )
        scored = self.predictor.of_models([each.model for each in developed], key.target)
        return [*zip(developed, scored, strict=True)] * (len(turns) if is_one_split else 1)


def batch_of(study: Study, key: ModelKey, turn: Turn) -> list[Turn]:
    """Designs that train on as many people, in as many repeats as the lanes allow.

    With nobody held out, every repeat is the same fit, and its path goes far past any other's.
    """
    design, repeat = turn
    if design == NOBODY_HELD_OUT:
        return [each for each in study.splits if each[0] == design]
    if key.model not in SHARE_PASSES or key.feature_set == AGE_SEX_SET:
        return [turn]
    designs = [
        each
        for each, number in study.splits
        if number == 1 and each != NOBODY_HELD_OUT and each.set_aside == design.set_aside
    ]
    size = max(MOST_LANES // sum(each.folds + 1 for each in designs), 1)
    first = (repeat - 1) // size * size + 1
    return [it for it in product(designs, range(first, first + size)) if it in study.splits]
