import numpy as np
import pytest

from ipev_agent.rows.splits import sample_people, split_people
from ipev_protocol.study.designs import NAMED_DESIGNS, Design

CV = Design(test=0.25, folds=3)
PERSON = np.arange(1000) * 7 - 3000
OUTCOME = np.arange(1000) % 10 == 0


@pytest.mark.parametrize(
    ("design", "events", "training_events"),
    [
        ("none", {-1: 100}, 100),
        ("validation_test", {-2: 10, -1: 80, 0: 10}, 80),
        ("cv3", {0: 34, 1: 33, 2: 33}, 100),
        ("cv5_test", {-2: 20, 0: 16, 1: 16, 2: 16, 3: 16, 4: 16}, 80),
    ],
)
def test_each_class_is_divided_by_the_design(design, events, training_events):
    split = split_people(PERSON, OUTCOME, Design.model_validate(design), 1, 1)
    assert dict(zip(*np.unique(split.fold[OUTCOME], return_counts=True), strict=True)) == events
    assert split.train[OUTCOME].sum() == training_events
    assert split.train[~OUTCOME].sum() == 9 * training_events
    assert split.test.sum() == 10 * events.get(-2, 0)


@pytest.mark.parametrize("design", NAMED_DESIGNS)
def test_a_fit_never_learns_from_its_own_fold_or_the_test_set(design):
    split = split_people(PERSON, OUTCOME, Design.model_validate(design), 1, 1)
    for fit, learns in enumerate(split.fitted_groups):
        rows = split.fitted_rows(fit)
        assert not {fit, -2} & set(split.fold[rows])
        assert (rows == (~split.test & learns[split.fold + 1])).all()


@pytest.mark.parametrize("people", range(990, 1000))
def test_designs_that_set_aside_the_same_share_train_on_the_same_people(people):
    one, other = (
        split_people(PERSON[:people], OUTCOME[:people], Design.model_validate(name), 1, 1).train
        for name in ("validation_test", "cv5_test")
    )
    assert (one == other).all()


def test_a_person_stays_on_one_side_whatever_the_row_order():
    rng = np.random.default_rng(0)
    person = rng.choice([-(2**63), -1, 0, 2**63 - 1, *PERSON], 4000)
    outcome, order = rng.random(4000) < 0.1, rng.permutation(4000)
    fold = split_people(person, outcome, CV, 1, 1).fold
    assert len(set(zip(person, fold, strict=True))) == len(set(person))
    assert (split_people(person[order], outcome[order], CV, 1, 1).fold == fold[order]).all()


@pytest.mark.parametrize(("seed", "repeat"), [(1, 2), (2, 1)])
def test_seeds_and_repeats_give_independent_test_sets(seed, repeat):
    first = split_people(PERSON, OUTCOME, CV, 1, 1).test
    second = split_people(PERSON, OUTCOME, CV, seed, repeat).test
    assert second[first].mean() == pytest.approx(0.25, abs=0.08)
    assert second[:500].mean() == pytest.approx(0.25, abs=0.05)


def test_a_sample_takes_whole_people():
    person = np.repeat(PERSON, 3)
    chosen = sample_people(person, 100, 5)
    assert (chosen.sum(), len(set(person[chosen]))) == (300, 100)
    assert (sample_people(person[::-1], 100, 5) == chosen[::-1]).all()
    assert (sample_people(person, 100, 6) != chosen).any()
    assert sample_people(person, 5000, 5).all()


def test_nobody_can_be_split_too():
    assert split_people(PERSON[:0], OUTCOME[:0], CV, 1, 1).fold.shape == (0,)
