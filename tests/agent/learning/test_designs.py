import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ipev_agent.learning.solver import newton
from ipev_protocol.errors import Code, StepError
from ipev_protocol.study.designs import NAMED_DESIGNS
from tests.agent.learning.cohorts import AGE, MEASURED, cohort_of, condition, simulate

SOUND = [name for name in NAMED_DESIGNS if name != "none"]


def noise(seed, events, people=1500):
    rng = np.random.default_rng(seed)
    columns = {condition(j): rng.random(people) < rng.uniform(0.1, 0.6) for j in range(100)}
    return cohort_of(columns, rng.permutation(people) < events)


def internal_auroc(cohort, name="lasso"):
    own, split = cohort.develop(name), cohort.split
    if split.design.test or not split.folds:
        rows = split.test if split.folds else split.train
        return roc_auc_score(cohort.outcome[rows], cohort.score(own.model)[rows])
    folds = [split.fold == fold for fold in range(split.folds)]
    return np.mean([roc_auc_score(cohort.outcome[f], own.held_out_log_odds[f]) for f in folds])


@pytest.mark.slow
@pytest.mark.parametrize("events", [40, 200])
@pytest.mark.parametrize("design", SOUND)
def test_noise_gives_chance_under_every_sound_design(design, events):
    aurocs = [internal_auroc(noise(seed, events).with_design(design)) for seed in range(20)]
    judged = events * NAMED_DESIGNS[design].get("test", 1)
    standard_error = np.sqrt(1 / (12 * judged * len(aurocs)))
    assert np.mean(aurocs) == pytest.approx(0.5, abs=3 * standard_error)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["random_forest", "adaboost", "xgboost", "naive_bayes"])
def test_the_other_learners_find_nothing_in_noise(name):
    aurocs = [internal_auroc(noise(seed, 60).with_design("cv3"), name) for seed in range(12)]
    assert np.mean(aurocs) == pytest.approx(0.5, abs=3 * np.sqrt(1 / (12 * 60 * 12)))


def test_no_validation_is_optimistic():
    assert internal_auroc(noise(0, 100)) > 0.7


def test_noise_may_give_a_model_with_only_an_intercept():
    models = [noise(seed, 100).with_design("cv3").develop().model for seed in range(4)]
    empty = [model for model in models if not model.coefficients]
    assert {model.intercept for model in empty} == {round(np.log(95 / 1395), 2)}


def test_a_parsimonious_model_has_the_strongest_variables_and_is_not_shrunk():
    cohort = simulate(8000)
    own = cohort.develop(feature_set="parsimonious", parsimonious=5)
    assert own.model.covariate_ids == {AGE, MEASURED, *map(condition, range(3))}
    assert own.model.coefficients[AGE] == pytest.approx(0.03, rel=0.15)


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("random_forest", {"trees": 30, "depth": 8}),
        ("adaboost", {"trees": 50, "rate": 0.5}),
        ("xgboost", {"trees": 60, "depth": 2, "positive_weight": 3}),
    ],
)
def test_calibration_turns_scores_into_risks(name, grid):
    model, new = simulate(5000).develop(name, grid=grid).model, simulate(20_000, seed=1)
    line = LogisticRegression(C=np.inf).fit(new.score(model)[:, None], new.outcome)
    assert line.coef_.item() == pytest.approx(1, abs=0.15)
    assert line.intercept_.item() == pytest.approx(0, abs=0.25)


def test_the_grid_point_with_the_best_held_out_auroc_wins():
    cohort = simulate()
    own = cohort.develop("xgboost", grid={"trees": [1, 40, 2], "depth": [2, 1], "rate": 0.2})
    assert own.tuning["trees"] == len(own.model.trees) == 40
    best = {name: own.tuning[name] for name in ("trees", "depth", "rate")}
    assert cohort.develop("xgboost", grid=best).model == own.model


def test_a_lasso_that_does_not_converge_says_so(monkeypatch):
    solve = newton.Solver.solve
    monkeypatch.setattr(newton.Solver, "solve", lambda *args: solve(*args) & False)
    with pytest.raises(StepError) as raised:
        simulate().develop()
    assert raised.value.code == Code.NOT_CONVERGED
