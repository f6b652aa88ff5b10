"""The audit of follow-up, thresholds and subgroups by attribute."""

import numpy as np
import pytest

from ipev_agent.disclosure import drop_out as released_drop_out
from ipev_agent.disclosure import risk_tables
from ipev_agent.disclosure.gate import Gate
from ipev_protocol.study.questions import Questions
from tests.audit import drop_out


def leaks(folder, seed, floor=20, table_width=20, width=20, is_earliest=False):
    """How each count of 1 to 10 was rightly worked out."""
    alive, mortal = drop_out.true_rows(seed, deaths=0), drop_out.true_rows(seed, deaths=0.05)
    found = [
        (alive, drop_out.in_subgroups(folder / f"groups-{seed}", alive, floor, table_width)),
        (mortal, drop_out.between_targets(folder / f"targets-{seed}", mortal, width)),
        (alive, drop_out.by_year(folder / f"years-{seed}", alive, is_earliest)),
    ]
    return [it for rows, claims in found for it in claims if 1 <= rows.eval(it[1]).sum() <= 10]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 30))]
)
def test_no_count_of_one_to_ten_can_be_worked_out(tmp_path, seed):
    assert leaks(tmp_path, seed) == []


# Each rule: what takes its place, what the reader then knows, and the derivation that succeeds.
RULES = {
    "the floor for subgroups": (
        [(Questions, "divides_people", property(lambda study: study.is_grid))],
        {"floor": 10, "table_width": 10},
        "a cell of Table 1",
    ),
    "wide tables": (
        [
            (risk_tables, "_for_tables", lambda _, gate: Gate(gate.k)),
            (risk_tables, "_least", lambda _, gate: gate.k),
        ],
        {"table_width": 10},
        "a side of a threshold",
    ),
    "busy years": (
        [
            (released_drop_out, "_busy_years", lambda years, _: (int(np.sort(years)[20]), 2015)),
            (Gate, "_width", lambda gate, _: gate.k),
        ],
        {"is_earliest": True},
        "a year",
    ),
    "wide bands": (
        [(released_drop_out, "_for_running_totals", lambda gate: Gate(gate.k))],
        {"width": 10},
        "a running total",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_the_audit_finds_a_small_count_when_a_rule_is_switched_off(tmp_path, monkeypatch, rule):
    patches, known, expected = RULES[rule]
    for patch in patches:
        monkeypatch.setattr(*patch)
    assert any(expected in dict(leaks(tmp_path, seed, **known)) for seed in range(10))
