"""The audit of targets, risk windows, periods and subgroups by attribute."""

import pytest

from ipev_agent.disclosure import gate
from ipev_agent.steps import study_rows
from ipev_agent.steps.precedents import Precedents
from tests.audit import grid


def leaks(folder, seed):
    """How each count of 1 to 10 was rightly worked out, and how many problems were read."""
    rows = grid.true_rows(seed)
    views = grid.released(folder / str(seed), rows)
    floor = gate.Gate(divides_people=True).floor
    claims = [*grid.hidden_counts(views, floor), *grid.near_twins(views)]
    return [(how, who) for how, who in claims if 1 <= rows.eval(who).sum() <= 10], len(views)


# In the last three, the bands of two nested problems fall so that narrower ones would leak.
SEEDS = (*range(8), 37, 77, 100)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SEEDS[1:])]
)
def test_no_count_of_one_to_ten_can_be_worked_out(tmp_path, seed):
    found, problems = leaks(tmp_path, seed)
    assert found == []
    assert problems >= 8


def nothing(*_):
    return None


# Each rule: what takes its place when it is switched off, and the derivations that then succeed.
RULES = {
    "the raised floor": (
        [(gate, "hidden_up_to", lambda k, _: k)],
        {"a cell of Table 1", "a problem's count", "a period's count", "a subgroup's count"},
    ),
    "the wider bands": (
        [(gate.Gate, "_width", lambda self, _: self.k)],
        {"a problem's count", "a period's count"},
    ),
    "twin problems": (
        [
            (Precedents, "_is_apart", lambda *_: True),
            (study_rows.ProblemRows, "_twin_beside", nothing),
        ],
        {"twin targets", "twin windows"},
    ),
    "twin groups": (
        [(study_rows.ProblemRows, "_twin_beside", nothing)],
        {"twin groups in two windows"},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_the_audit_finds_a_small_count_when_a_rule_is_switched_off(tmp_path, monkeypatch, rule):
    patches, expected = RULES[rule]
    for patch in patches:
        monkeypatch.setattr(*patch)
    found = set()
    for seed in SEEDS:
        found |= {how for how, _ in leaks(tmp_path, seed)[0]}
        if expected <= found:
            return
    pytest.fail(f"Only these found a count: {found}")
