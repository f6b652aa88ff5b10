"""A small model's metrics are released only if its table could be."""

import numpy as np
import pytest

from ipev_agent.disclosure.few_risks import Predictions, Screen, without_rare_cells
from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.groups import Group
from tests.agent.evaluation.samples import evaluate


def scored(table, with_age=False):
    """`table` gives (events, others) for each combination of flags, as a number."""
    combination = np.repeat(np.repeat(list(table), 2), np.ravel(list(table.values())))
    outcome = np.repeat([True, False] * len(table), np.ravel(list(table.values())))
    person = np.arange(len(outcome))
    age = 20.0 + person % 61
    group = Group("target", "all", person, outcome, age, np.full(len(person), 8532))
    return group, Predictions(person, -3 + 0.37 * combination + 0.01 * age * with_age, combination)


def screened(table, with_age=False, rest=None):
    group, model = scored(table, with_age)
    screen = Screen(group, without_rare_cells(group, model, Gate()), rest and scored(rest), Gate())
    passes = screen.risks_pass() and screen.combinations_pass(screen.has_few_risks())
    return screen.model if passes else None


@pytest.mark.parametrize("with_age", [False, True])
@pytest.mark.parametrize(
    ("cell", "is_released"),
    [
        ((0, 400), False),
        ((1, 400), False),
        ((10, 400), False),
        ((11, 400), True),
        ((30, 10), False),
    ],
)
def test_each_sex_must_pass_the_gate(cell, is_released, with_age):
    assert bool(screened({0: cell, 1: (28, 500)}, with_age)) is is_released


def test_ten_men_get_the_nearest_womans_risk_so_that_they_look_like_none():
    for men in ((0, 0), (1, 0), (3, 7)):
        model = screened({0: men, 1: (40, 500)}, with_age=True)
        assert set(model.combination) == {1}
        assert (model.entry[sum(men) :] == np.arange(540) + sum(men)).all()
        assert screened({0: men, 1: (40, 500)}) is None  # Nothing is left to rank by.


def test_rare_cells_must_be_few_together():
    common = {0: (40, 500), 1: (40, 500)}
    assert list(screened(common | {2: (1, 4), 3: (1, 4)}).log_odds[-10:]) == [-3 + 0.37] * 10
    assert screened(common | {2: (1, 4), 3: (1, 5)}) is None


def test_beside_age_three_flags_need_only_pass_one_by_one():
    table = dict.fromkeys(range(8), (4, 60))
    assert screened(table) is None
    assert screened(table, with_age=True)
    assert screened(table | dict.fromkeys(range(4), (2, 60)), with_age=True) is None
    assert screened(dict.fromkeys(range(4), (8, 60)), with_age=True) is None


def test_a_larger_model_is_left_as_it_is():
    table = dict.fromkeys(range(16), (2, 60)) | {16: (1, 1)}
    assert (screened(table).log_odds == scored(table)[1].log_odds).all()


def test_a_part_with_a_rare_cell_is_withheld_and_not_changed():
    group, model = scored({0: (12, 60), 1: (4, 5)}, with_age=True)
    assert not Screen(group, model, None, Gate()).combinations_pass(has_few_risks=False)


@pytest.mark.parametrize(
    ("cell", "is_released"),
    [((0, 0), True), ((3, 200), False), ((0, 200), False), ((11, 11), True)],
)
def test_the_rest_of_a_subgroups_target_is_a_table_too(cell, is_released):
    table = {0: (40, 500), 1: (40, 500)}
    assert bool(screened(table, rest={0: cell, 1: (30, 300)})) is is_released


def test_tables_in_the_same_bands_give_the_same_metrics():
    def released(table):
        group, model = scored(table)
        return evaluate(group, model.log_odds, few=True)

    first = released({0: (17, 403), 1: (41, 505)})
    assert first == released({0: (12, 409), 1: (47, 501)}) != released({0: (17, 403), 1: (40, 505)})
    auroc = 0.5 + (45 / 60 - 505 / 910) / 2
    assert first.performance.discrimination.auroc == round(auroc, 4)
