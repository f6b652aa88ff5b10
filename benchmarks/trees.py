"""Tree learners against their libraries: the whole development, and scoring the released model.

python -m benchmarks.trees [--rows N] [--seed N] [LEARNER ...]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import xgboost
from scipy.sparse import csr_array
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.lasso_matrix import claims_matrix
from benchmarks.measuring import allocated_megabytes, least_seconds
from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.scoring import score_models
from ipev_agent.learning.develop import Developed, develop_models
from ipev_agent.rows.covariates import Covariates
from ipev_agent.rows.splits import split_people
from ipev_protocol.study.definition import StudyDraft
from ipev_protocol.study.designs import Design
from ipev_protocol.study.learners import Learner

# One grid point for each learner, and the library's estimator with the same settings.
PEERS = {
    "random_forest": (
        {"trees": 100, "depth": 17, "min_leaf": 10},
        lambda: RandomForestClassifier(100, max_depth=17, min_samples_leaf=10, random_state=0),
    ),
    "adaboost": (
        {"trees": 50, "rate": 1},
        lambda: AdaBoostClassifier(n_estimators=50, random_state=0),
    ),
    "xgboost": (
        {"trees": 100, "depth": 4, "rate": 0.1},
        lambda: xgboost.XGBClassifier(n_estimators=100, max_depth=4, learning_rate=0.1, n_jobs=1),
    ),
}


@dataclass(frozen=True)
class Rows:
    covariates: Covariates
    outcome: np.ndarray

    def develop(self, name: str, grid: dict, design: str = "none") -> Developed:
        """The design `none` makes one fit, as a bare library does."""
        person = np.arange(len(self.outcome))
        return develop_models(
            self.covariates,
            person,
            self.outcome,
            [split_people(person, self.outcome, Design.model_validate(design), 0, 1)],
            study=StudyDraft.model_construct(),
            learner=Learner(name=name, grid=grid),
            feature_set="all",
            superset=None,
            gate=Gate(),
            threads=1,
        )[0]

    def score(self, developed: Developed) -> np.ndarray:
        return next(score_models([developed.model], self.covariates))


def claims(training: int, new: int, incidence: float, seed: int = 0) -> tuple[Rows, Rows]:
    """Rows to develop on, and new rows from the same source."""
    x, outcome = claims_matrix(training + new, incidence=incidence, seed=seed)
    x.data = np.where(x.data == 1, 1, np.round(90 * x.data))  # Age in years.
    concepts = np.arange(1, x.shape[1] + 1)
    ids = concepts * 1000 + 102
    return (
        Rows(Covariates(ids, concepts, x[:training]), outcome[:training]),
        Rows(Covariates(ids, concepts, x[training:]), outcome[training:]),
    )


def eligible_only(rows: Rows) -> Callable[[Rows], csr_array]:
    """The bare library is spared the columns that the gate takes from us, or it would be slower."""
    events = (rows.covariates.values[rows.outcome] != 0).sum(axis=0)
    return lambda own: own.covariates.values[:, np.flatnonzero(events > Gate().k)]


def compare(names: list[str], size: int, incidence: float, seed: int) -> None:
    train, new = claims(size, size, incidence, seed)
    x, new_x = map(eligible_only(train), (train, new))
    print(f"{size} rows, {train.outcome.sum()} events, {x.shape[1]} eligible columns")
    for name in names:
        grid, estimator = PEERS[name]
        developed = train.develop(name, grid)  # Also loads the kernels.
        peer = estimator()
        bare = least_seconds(partial(peer.fit, x, train.outcome), 1)
        whole = least_seconds(partial(train.develop, name, grid), 2)
        predict = least_seconds(partial(peer.predict_proba, new_x), 3)
        score = least_seconds(partial(new.score, developed), 3)
        peak = allocated_megabytes(partial(train.develop, name, grid | {"trees": 5}))
        ours, theirs = (
            roc_auc_score(new.outcome, each)
            for each in (new.score(developed), peer.predict_proba(new_x)[:, 1])
        )
        print(
            f"{name}: develop {whole:.2f} s, {bare / whole:.2f}× as fast as the bare fit, "
            f"{peak:.0f} MB of arrays; score {predict / score:.1f}× as fast as predict; "
            f"AUROC {ours:.3f}, library {theirs:.3f}"
        )
        if not -0.01 < ours - theirs < 0.03:  # The gate refuses splits that fit a few cases.
            raise SystemExit(f"{name} and its library disagree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", default=list(PEERS), metavar="LEARNER")
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for incidence in (0.03, 0.15):
        compare(options.learners, options.rows, incidence, options.seed)


if __name__ == "__main__":
    main()
