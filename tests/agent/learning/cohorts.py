"""Small made-up cohorts, and the gate counted the slow and obvious way."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.scoring import score_models
from ipev_agent.learning.develop import develop_models
from ipev_agent.rows.covariates import Covariates
from ipev_agent.rows.splits import Split, split_people
from ipev_protocol.study.analyses import concept_of
from ipev_protocol.study.definition import StudyDraft
from ipev_protocol.study.designs import Design
from ipev_protocol.study.learners import Learner

AGE, FEMALE, MALE, VISITS, MEASURED = 1002, 8532001, 8507001, 1920, 3004249876706
SMALL_GRIDS = {
    "random_forest": {"trees": 10, "depth": [3, 8]},
    "adaboost": {"trees": [5, 15]},
    "xgboost": {"trees": [10, 30], "depth": 3, "rate": 0.2},
}


def condition(number):
    return (100 + number) * 1000 + 102


def as_covariates(columns):
    ids = np.array(sorted(columns), np.int64)
    values = csr_array(np.column_stack([columns[id_] for id_ in ids]).astype(float))
    return Covariates(ids, np.array([concept_of(id_) or 0 for id_ in ids.tolist()]), values)


@dataclass(frozen=True)
class Cohort:
    columns: dict
    person: np.ndarray
    outcome: np.ndarray
    split: Split

    @property
    def covariates(self):
        return as_covariates(self.columns)

    def with_design(self, design, repeat=1):
        design = Design.model_validate(design)
        return replace(self, split=split_people(self.person, self.outcome, design, 0, repeat))

    def develop(self, name="lasso", feature_set="all", superset=None, k=10, threads=1, **study):
        grid = study.pop("grid", SMALL_GRIDS.get(name, {}))
        return develop_models(
            *(self.covariates, self.person, self.outcome, [self.split]),
            study=StudyDraft.model_construct(**study),
            learner=Learner.model_validate({name: grid}),
            feature_set=feature_set,
            superset=superset,
            gate=Gate(k),
            threads=threads,
        )[0]

    def score(self, model):
        return next(score_models([model], self.covariates))

    def passes(self, rows, k=10):
        rows = rows & self.split.train
        return all(len(set(self.person[rows & (self.outcome == y)])) > k for y in (False, True))

    def is_eligible(self, id_, k=10, rows=True):
        values = self.columns[id_]
        return any(
            self.passes(rows & (values <= cut), k) and self.passes(rows & (values > cut), k)
            for cut in np.unique(values)
        )


def cohort_of(columns, outcome, design="none", person=None):
    person = np.arange(len(outcome)) if person is None else person
    return Cohort(columns, person, np.asarray(outcome, bool), None).with_design(design)


def simulate(people=2000, *, seed=0, most_rows=1, signal=1.0, intercept=-1.8, design="cv3_test"):
    """Conditions 0 to 2, age and a measured value raise the risk. A person's rows are alike."""
    rng = np.random.default_rng(seed)
    owner = np.repeat(np.arange(people), rng.integers(1, most_rows + 1, people))
    rows = len(owner)

    def carried(share):
        return ((rng.random(people) < share)[owner] & (rng.random(rows) < 0.9)).astype(float)

    columns = {condition(j): carried(p) for j, p in enumerate(np.geomspace(0.4, 0.005, 30))}
    columns[AGE] = rng.integers(18, 90, people)[owner].astype(float)
    columns[FEMALE] = (rng.random(people) < 0.55)[owner].astype(float)
    columns[MALE] = 1 - columns[FEMALE]
    columns[VISITS] = rng.poisson(1.5, rows).astype(float)
    columns[MEASURED] = carried(0.7) * rng.normal(40, 60, rows)
    effect = sum(columns[condition(j)] - 0.3 for j in range(3)) + 0.03 * (columns[AGE] - 55)
    effect += 0.008 * (columns[MEASURED] - 25) - 0.4 * columns[FEMALE]
    outcome = rng.random(people)[owner] < expit(intercept + signal * effect)
    return cohort_of(columns, outcome, design, 7 * owner - 1000)
