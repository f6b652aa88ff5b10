"""What the disclosure gate costs in AUROC: each released model against its library's, ungated.

python -m benchmarks.gate_cost [SEEDS]
"""

import sys

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import BernoulliNB

from benchmarks.trees import PEERS, Rows, claims
from ipev_agent.learning.solver import fit_lasso
from ipev_agent.rows.splits import split_people
from ipev_protocol.study.definition import Preprocessing
from ipev_protocol.study.designs import Design
from ipev_protocol.study.learners import SITE_LEARNERS

TRAINING, NEW = 20_000, 40_000
EVENTS = (100, 500, 2000)
LARGEST_COST = 0.02


def ungated(name: str, train: Rows, new: Rows) -> np.ndarray:
    """Exact counts and values, every column that is not rare, no pruning and no rounding."""
    values = train.covariates.values
    kept = (values != 0).sum(axis=0) >= Preprocessing().min_fraction * TRAINING
    largest = values.max(axis=0).toarray()
    if name == "lasso":
        fold = split_people(np.arange(TRAINING), train.outcome, Design(folds=3), 0, 1).fold
        fit = fit_lasso(values, train.outcome, fold, scale=largest, allowed=kept)
        return new.covariates.values @ fit.coefficients
    columns = np.flatnonzero(kept & (largest == 1) if name == "naive_bayes" else kept)
    x, new_x = values[:, columns], new.covariates.values[:, columns]
    if name == "naive_bayes":
        return np.diff(BernoulliNB().fit(x, train.outcome).predict_joint_log_proba(new_x))[:, 0]
    return PEERS[name][1]().fit(x, train.outcome).predict_proba(new_x)[:, 1]


def gated(name: str, train: Rows, new: Rows) -> np.ndarray:
    if name in PEERS:
        return new.score(train.develop(name, PEERS[name][0]))
    return new.score(train.develop(name, {}, "cv3"))


def main() -> None:
    seeds = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    print("events  learner        ungated  released  change (least, most)     observed ÷ expected")
    for events in EVENTS:
        results: dict[str, list[list[float]]] = {name: [] for name in SITE_LEARNERS}
        for seed in range(seeds):
            train, new = claims(TRAINING, NEW, events / TRAINING, seed)
            for name, own in results.items():
                scores = (ungated(name, train, new), gated(name, train, new))
                ratio = new.outcome.mean() / expit(scores[1]).mean()
                own.append([*(roc_auc_score(new.outcome, score) for score in scores), ratio])
        for name, own in results.items():
            (before, after, ratio), change = np.mean(own, axis=0), np.diff(own)[:, 0]
            print(
                f"{events:6}  {name:13}  {before:7.3f}  {after:8.3f}  {change.mean():+.3f} "
                f"({change.min():+.3f}, {change.max():+.3f})  {ratio:.2f}",
                flush=True,
            )
            if change.mean() < -LARGEST_COST:
                raise SystemExit(f"The gate costs {name} more than {LARGEST_COST} of its AUROC.")


if __name__ == "__main__":
    main()
