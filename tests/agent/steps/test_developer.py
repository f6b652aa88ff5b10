"""Designs and repeats are fitted together, and no result shows it."""

from types import SimpleNamespace

import pytest

from ipev_agent.loop import Agent
from ipev_agent.steps import developer
from ipev_protocol.errors import Code, StepError
from ipev_protocol.study.designs import Design
from tests.agent.steps.test_steps import alone
from tests.protocol.builders import study

LASSO = SimpleNamespace(model="lasso", feature_set="all")
DESIGNS = {"designs": ["none", "cv3", "cv5", "cv3_test", "validation_test"], "repeats": 2}


def batch(settings, design, repeat):
    turns = developer.batch_of(study(**settings), LASSO, (Design.model_validate(design), repeat))
    return [(each.name, number) for each, number in turns]


def test_designs_that_train_on_as_many_people_go_together():
    papers = {"compare_designs": {"repeats": 5}}
    assert batch(papers, "cv5", 2) == [("cv3", 2), ("cv5", 2), ("cv10", 2)]
    tested = ["validation_test", "cv3_test", "cv5_test", "cv10_test"]
    assert batch(papers, "cv3_test", 5) == [(name, 5) for name in tested]
    assert batch(papers, "none", 3) == [("none", repeat) for repeat in range(1, 6)]


def test_repeats_go_together_as_far_as_the_lanes_allow():
    assert [repeat for _, repeat in batch({"repeats": 10}, {"test": 0.25}, 6)] == [1, 2, 3, 4, 5, 6]
    assert [repeat for _, repeat in batch({"repeats": 10}, {"test": 0.25}, 7)] == [7, 8, 9, 10]


@pytest.fixture
def calls(monkeypatch):
    """The number of splits in each development of a full model."""
    sizes, develop = [], developer.develop_models

    def counted(*rows, feature_set, **settings):
        sizes.extend([len(rows[-1])] * (feature_set == "all"))
        return develop(*rows, feature_set=feature_set, **settings)

    monkeypatch.setattr(developer, "develop_models", counted)
    return sizes


def test_each_step_gets_the_model_of_its_own_split(carried, calls, monkeypatch):
    alone(carried, compare_designs=DESIGNS)
    steps = [each for each in carried.steps() if each.model and each.model.feature_set == "all"]
    carried.run()
    assert calls == [1, 4, 4]
    shared = {each.step: each.body for each in carried.released()}

    monkeypatch.setattr(developer, "batch_of", lambda study, key, turn: [turn])
    runner = Agent(carried.site)._runner_for(carried.stored)
    assert len(steps) == 10
    for step in steps:
        together, apart = shared[step.digest], runner.take(step, [], is_held=False)
        assert together.tuning == apart.tuning
        assert together.model.coefficients == pytest.approx(apart.model.coefficients, 0.011, 1e-3)


def test_one_splits_failure_is_not_anothers(carried, monkeypatch):
    develop = developer.develop_models

    def failing_with_five_folds(*rows, **settings):
        if any(split.folds == 5 for split in rows[-1]):
            raise StepError(Code.NOT_CONVERGED, "It did not.")
        return develop(*rows, **settings)

    monkeypatch.setattr(developer, "develop_models", failing_with_five_folds)
    alone(carried, compare_designs={"designs": ["cv3", "cv5"]})
    carried.run()
    states = {(step.design.name, step.state) for step in carried.steps() if step.model}
    assert states == {("cv3", "done"), ("cv5", "failed")}
