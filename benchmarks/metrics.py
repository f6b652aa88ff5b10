"""Times evaluation against scikit-learn's AUROC alone. Run `python -m benchmarks.metrics`."""

from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.measuring import allocated_megabytes, least_seconds
from ipev_agent.disclosure.evaluations import release_evaluation
from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.discrimination import REPLICATES, bootstrap_interval, delong
from ipev_agent.evaluation.groups import Group
from ipev_agent.evaluation.scores import Scores, risk_of
from ipev_protocol.releases.evaluations import Evaluation
from ipev_protocol.study.definition import StudyDraft

ROWS = 500_000
PEER_REPLICATES = 20
STUDY = StudyDraft.model_construct(context=True)  # type: ignore[call-arg]


def patients(rows: int, intercept: float) -> tuple[Group, np.ndarray]:
    random = np.random.default_rng(0)
    log_odds = random.normal(intercept, 1, rows)
    outcome = random.random(rows) < risk_of(0.9 * log_odds)
    age, sex = random.integers(18, 95, rows), random.choice([8507, 8532], rows)
    return Group("target", "all", np.arange(rows), outcome, age, sex), log_odds


def evaluate(group: Group, log_odds: np.ndarray, *, recalibrate: bool) -> Evaluation:
    return release_evaluation(
        group, log_odds, gate=Gate(), study=STUDY, with_tables=True, recalibrate=recalibrate
    )


def all_metrics(group: Group, log_odds: np.ndarray) -> None:
    peer = partial(roc_auc_score, group.outcome, log_odds)
    peer_seconds = least_seconds(peer, 5)
    for label, recalibrate in (("all metrics", False), ("with recalibration", True)):
        ours = partial(evaluate, group, log_odds, recalibrate=recalibrate)
        performance = ours().performance
        assert performance and performance.discrimination.auroc == round(peer(), 4)
        seconds = least_seconds(ours, 5)
        print(
            f"  {label}: {seconds / peer_seconds:.2f}× the time of roc_auc_score "
            f"({1000 * seconds:.1f} ms, peak {allocated_megabytes(ours):.0f} MB)"
        )


def bootstrap(group: Group, log_odds: np.ndarray) -> None:
    random = np.random.default_rng(1)
    classes = np.flatnonzero(group.outcome), np.flatnonzero(~group.outcome)

    def peer_replicate() -> float:
        rows = np.concatenate([random.choice(members, len(members)) for members in classes])
        return roc_auc_score(group.outcome[rows], log_odds[rows])

    def ours() -> tuple[float, float]:
        return bootstrap_interval(Scores.of(log_odds, group.outcome), seed=1)

    lower, upper = delong(Scores.of(log_odds, group.outcome)).interval
    assert np.allclose(ours(), (lower, upper), rtol=0, atol=0.1 * (upper - lower))
    assert abs(peer_replicate() - (lower + upper) / 2) < upper - lower
    seconds = least_seconds(ours, 1)
    in_a_loop = least_seconds(peer_replicate, PEER_REPLICATES) * REPLICATES
    print(
        f"  bootstrap: {in_a_loop / seconds:.0f}× as fast as scikit-learn in a loop "
        f"({seconds:.2f} s, peak {allocated_megabytes(ours):.0f} MB)"
    )


def main() -> None:
    for rows, intercept in ((3000, -2.5), (ROWS, -4.5), (ROWS, -0.5)):
        group, log_odds = patients(rows, intercept)
        print(f"{rows:,} rows, {group.outcome.mean():.0%} with the outcome")
        all_metrics(group, log_odds)
        bootstrap(group, log_odds)


if __name__ == "__main__":
    main()
