"""The study file's forms for several problems, subsets, cohort covariates and points scores."""

import numpy as np
import pytest

from ipev.formats.study_file import read_study
from ipev.lead.amending import next_version
from ipev.prediction import RiskModel
from ipev_protocol.errors import IpevError
from ipev_protocol.study.questions import MOST_PROBLEMS
from ipev_protocol.versions import release_needed
from tests.protocol.builders import roster, write_study

PLAIN = "name: trial\ntarget: target.json\noutcomes: {event: event.json}\nsites: [a]\n"
OHDSI = "population: {min_days_at_risk: 364}\n"
GRID = """name: trial
sites: [a]
targets:
  new-users: target.json
  women-2020: {cohort: target.json, sex: female, from: 2020-01-01, to: 2020-12-31}
outcomes: {stroke: event.json}
risk_windows: {30d: [1, 30], 1y: [1, 365]}
subgroups:
  over-65: {age: [65, 120]}
features:
  analyses: [DemographicsAge, DemographicsGender]
  cohorts:
    copd: {cohort: frail.json, days: [-365, -1]}
comparators:
  score:
    features: study
    coefficients: {copd: 2, 8532001: 1}
    risks: {0: 0.02, 1: 0.05, 2: 0.2}
"""


def read(folder, text):
    return read_study(write_study(folder, text))


def names(draft):
    return [draft.name_of(problem) for problem in draft.problems]


def test_a_grid_is_every_target_with_every_outcome_and_window(tmp_path):
    draft = read(tmp_path, GRID)
    assert names(draft) == [f"{t}.stroke.{w}" for t in draft.targets for w in ("30d", "1y")]
    plain = read(tmp_path, GRID + "population: {keep_all_outcomes: true}")
    assert [each.min_days_at_risk for each in plain.populations.values()] == [29, 364]


def test_a_signed_grid_reads_back_as_it_was_written(tmp_path):
    draft = read(tmp_path, GRID)
    keys = {"a": roster("a")["a"]["key"]}
    signed = next_version(draft, [], roster("lead")["lead"]["key"], keys)
    for key in ("targets", "risk_windows", "subgroups", "features", "comparators"):
        assert getattr(signed, key) == getattr(draft, key)
    assert signed.needs_ipev == "0.3"


@pytest.mark.parametrize(
    "line",
    [
        "leave_out: [{target: women-2020, risk_window: 30d}]",
        "Leave out: {Target: [women-2020], Risk window: 30d}",
        "only: [{target: new-users}, {risk_window: 1y}]",
    ],
)
def test_combinations_can_be_left_out(tmp_path, line):
    kept = ["new-users.stroke.30d", "new-users.stroke.1y", "women-2020.stroke.1y"]
    assert names(read(tmp_path, GRID + line)) == kept


def test_one_target_and_one_window_go_unsaid_in_a_name(tmp_path):
    text = PLAIN.replace("target: target.json", "targets: {adults: target.json}")
    assert names(read(tmp_path, text + "risk_windows: {1y: [1, 365]}")) == ["event"]


def test_spelling_does_not_change_a_subset(tmp_path):
    typed = GRID.replace("sex: female, from: 2020-01-01", "Sex: [ FEMALE ], From: 20200101")
    assert read(tmp_path, typed) == read(tmp_path, GRID.replace("sex: female", "sex: 8532"))


def test_a_points_score_takes_the_risk_of_its_row(tmp_path):
    draft = read(tmp_path, GRID)
    model, copd = RiskModel(draft.comparators["score"].model, {}), draft.features.cohorts["copd"].id
    risks = model.risk([[0, 0], [0, 1], [1, 0], [1, 1]], [copd, 8532001])
    np.testing.assert_allclose(risks, [0.02, 0.05, 0.2, 0.2])


def test_a_score_carries_only_the_cohorts_that_it_uses(tmp_path):
    other = "    earlier: {cohort: event.json, days: [-365, -30]}\ncomparators:"
    draft = read(tmp_path, GRID.replace("comparators:", other))
    assert list(draft.features.cohorts) == ["copd", "earlier"]
    assert list(draft.comparators["score"].model.features.cohorts) == ["copd"]


def test_points_can_go_through_a_logistic_link(tmp_path):
    score = "comparators: {s: {intercept: -50, coefficients: {8507001: 30}, divide_by: 10}}"
    model = RiskModel(read(tmp_path, PLAIN + score).comparators["s"].model, {})
    np.testing.assert_allclose(model.risk([[0], [1]], [8507001]), 1 / (1 + np.exp([5, 2])))
    (warning,) = read(tmp_path, PLAIN + score.replace(", divide_by: 10", "")).comparator_warnings()
    assert "look like points" in warning


def test_blocks_are_merged_and_named_settings_are_feature_sets(tmp_path):
    draft = read(
        tmp_path,
        PLAIN + "compare_features:\n  Wide: default\n"
        "  two: [{analyses: [DrugEraLongTerm], end_days: -4}, {analyses: [ConditionEraLongTerm]}]",
    )
    assert (draft.feature_sets, draft.selects_features) == (("Wide", "two"), False)
    assert [days for _, days in draft.features_of("two").windows()] == [(-365, -4), (-365, 0)]


@pytest.mark.parametrize(
    ("line", "needs"),
    [
        ("models: [{xgboost: {depth: 12}}]", "0.1"),
        ("subgroups: {frail: {cohort: frail.json}}", "0.1"),
        ("features: [{analyses: [DemographicsAge]}]", "0.1"),
        ("models: [{xgboost: {depth: 17}}]", "0.3"),
        ("models: none", "0.3"),
        ("thresholds: 5%", "0.3"),
        ("follow_up: true", "0.3"),
        ("subgroups: {old: {age: [65, 120]}}", "0.3"),
        ("features: {cohorts: {frail: {cohort: frail.json, days: [null, 0]}}}", "0.3"),
        ("comparators: {s: {coefficients: {8507001: 1}, risks: {0: 0.1, 1: 0.2}}}", "0.3"),
    ],
)
def test_only_what_is_new_needs_the_new_release(tmp_path, line, needs):
    assert release_needed(read(tmp_path, PLAIN + OHDSI + line)) == needs


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sites:", "target: target.json\nsites:", "either `target`, or several"),
        ("sex: female", "sex: woman", "line 5: targets.women-2020.sex: use female, male"),
        ("sex: female", "gender: female", "targets.women-2020.gender: not a setting.*from"),
        ("to: 2020-12-31", "to: 2019-12-31", "Put the earlier one first"),
        ("to: 2020-12-31", "to: 31/12/2020", "year-month-day"),
        ("cohort: target.json, ", "", "targets.women-2020: say whose entries"),
        ("[65, 120]", "[120, 65]", "lower one first"),
        ("age: [65, 120]", "study_dates: [2020-01-01, 2021-01-01]", "use `from` and `to`"),
        ("[1, 365]}", "[1, 30]}", "risk_windows.1y: it is the same as 30d"),
        ("[1, 30]", "[30, 1]", "line 7: risk_windows.30d: .*before it starts"),
        ("sites:", "population: {min_days_at_risk: 364}\nsites:", "30d: .*nobody can reach"),
        ("sites:", "population: {risk_window: [1, 9]}\nsites:", "give the other rules only"),
        ("sites:", "leave_out: [{target: men}]\nsites:", "use one of new-users, women-2020"),
        ("sites:", "leave_out: [{outcome: stroke}]\nsites:", "no problem is left"),
        ("[-365, -1]", "[365, -1]", "cohorts.copd.days: .*are negative"),
        ("[-365, -1]", "[-365, -1], id: 1002", "id of the cohort copd, 1002, is taken"),
        ("{copd: 2", "{cpod: 2", "'cpod' is not a covariate id"),
        ("{copd: 2", "{copd: -2", "can add up to -2. Start `risks` from there"),
        ("2: 0.2", "2: 20", "less than 1"),
        ("sites:", "compare_features: {union: default}\nsites:", "'union' is already taken"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, old, new, message):
    with pytest.raises(IpevError, match=message):
        read(tmp_path, GRID.replace(old, new))


def test_too_many_problems_are_refused(tmp_path):
    targets = ", ".join(f"t{n}: {{cohort: target.json, age: [{n}, 120]}}" for n in range(100))
    windows = ", ".join(f"w{n}: [1, {n + 1}]" for n in range(11))
    text = "name: x\noutcomes: {event: event.json}\n"
    text += f"targets: {{{targets}}}\nrisk_windows: {{{windows}}}"
    with pytest.raises(IpevError, match=f"over {MOST_PROBLEMS:,} problems"):
        read(tmp_path, text)
