import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit, logit

from ipev_agent.evaluation import scoring
from ipev_agent.evaluation.scoring import score_models
from ipev_agent.rows.covariates import Covariates
from ipev_protocol.study.features import AGE_SEX
from ipev_protocol.study.models import AverageModel, LinearModel, Recalibration, Tree, TreeModel
from tests.agent.learning.cohorts import AGE, FEMALE, as_covariates

PEOPLE = as_covariates({AGE: np.array([0, 64.5, 65, 80]), FEMALE: np.array([1, 0, 0, 1])})
LINEAR = LinearModel(features=AGE_SEX, intercept=-3, coefficients={AGE: 0.02, FEMALE: -1, 5: 9})
LINEAR_SCORES = np.array([-4, -1.71, -1.7, -2.4])
TREE = Tree(
    feature=(AGE, 0, 5, FEMALE, 0, 0, 0),
    threshold=(64.5, 0, 0.5, 0.5, 0, 0, 0),
    left=(1, -1, 3, 6, -1, -1, -1),
    right=(2, -1, 4, 5, -1, -1, -1),
    value=(0, 0.2, 0, 0, 9, 0.6, 0.4),
    weight=0.5,
)
FOREST = TreeModel(
    features=AGE_SEX,
    scale="probability",
    base=0.1,
    trees=(TREE,),
    calibration=Recalibration(intercept=1, slope=2),
)
FOREST_SCORES = 1 + 2 * logit([0.2, 0.2, 0.3, 0.4])


def constant(log_odds):
    return LinearModel(features=AGE_SEX, intercept=log_odds, coefficients={})


@pytest.mark.parametrize("at_once", [1, 8, 1000])
def test_models_of_every_kind_are_scored_in_order(monkeypatch, at_once):
    monkeypatch.setattr(scoring, "SCORES_AT_ONCE", at_once)
    average = AverageModel(members=(FOREST, LINEAR), weights=(0.1, 0.3))
    no_trees = TreeModel(features=AGE_SEX, scale="log_odds", base=-1, trees=())
    mean = logit(0.25 * expit(FOREST_SCORES) + 0.75 * expit(LINEAR_SCORES))
    scores = list(score_models([constant(2), FOREST, average, no_trees, LINEAR], PEOPLE))
    np.testing.assert_allclose(scores, [[2] * 4, FOREST_SCORES, mean, [-1] * 4, LINEAR_SCORES])


def test_an_average_of_certainties_keeps_their_order():
    average = AverageModel(members=(constant(900), constant(900)), weights=(0.5, 0.5))
    assert next(score_models([average], PEOPLE)) == pytest.approx([900] * 4)


def test_no_rows_and_no_columns():
    models = [LINEAR, FOREST]
    assert [len(each) for each in score_models(models, PEOPLE.take_rows(np.arange(0)))] == [0, 0]
    blank = Covariates(PEOPLE.ids[:0], PEOPLE.concepts[:0], PEOPLE.values[:, :0])
    scores = list(score_models(models, blank))
    np.testing.assert_allclose(scores, [[-3] * 4, [FOREST_SCORES[0]] * 4])


def test_a_saved_single_precision_matrix_is_scored_in_double(tmp_path):
    Covariates(PEOPLE.ids, PEOPLE.concepts, PEOPLE.values.astype(np.float32)).save(tmp_path / "x")
    scores = list(score_models([LINEAR, FOREST], Covariates.load(tmp_path / "x")))
    np.testing.assert_allclose(scores, [LINEAR_SCORES, FOREST_SCORES], rtol=1e-14)


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("loop", {"numba", "sklearn", "xgboost"}), ("steps.runner", {"sklearn", "xgboost"})],
)
def test_an_agent_loads_no_heavy_library_before_a_step_needs_it(module, heavy):
    code = f"import sys, ipev_agent.{module}; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
