"""A withheld cell says why, and a baseline says what it holds."""

import pytest

from ipev_coordinator.results import write_results
from ipev_coordinator.results.report import comparisons, decisions
from ipev_coordinator.results.tables.heatmap import heatmap
from ipev_protocol.errors import Code
from tests.coordinator.results.builder import (
    COHORT,
    make_study,
    one_cell,
    results_of,
    run_study,
)

AGE, MALE = 1002, 8507001


def test_the_reason_for_withholding_follows_from_what_else_was_released():
    def change(step, body):
        for each in body.get("evaluations", ()):
            if each["group"] == "rare":
                each["events"] = None
            is_small_model = (each["group"], step.model.feature_set) == ("frail", "age_sex")
            if each["group"] in ("rare", "twin") or is_small_model:
                each["performance"] = None

    study = make_study(subgroups=dict.fromkeys(["rare", "twin", "frail"], COHORT))
    cells = results_of(run_study(study, change)).metrics
    assert cells.groupby(["group", "feature_set"])["status"].agg(set).to_dict() == {
        ("target", "all"): {"ok"},
        ("target", "age_sex"): {"ok"},
        ("rare", "all"): {"too_few_patients"},
        ("rare", "age_sex"): {"too_few_patients"},
        ("twin", "all"): {"revealing"},
        ("twin", "age_sex"): {"revealing"},
        ("frail", "all"): {"ok"},
        ("frail", "age_sex"): {"few_risks"},
    }
    assert cells.query("group == 'twin'")[["patients", "events"]].isna().all(axis=None)


def test_a_race_that_a_site_does_not_record_is_not_called_rare():
    def change(step, body):
        if step.kind == "describe" and step.site == "a":
            body["quality"] = {"no_race_or_ethnicity": 20010}
        for each in body.get("evaluations", ()):
            if each["group"] != "target":
                each |= dict.fromkeys(("patients", "events", "performance"))

    groups = {name: {"race": name} for name in ("black", "white")}
    results = results_of(run_study(make_study(["a", "b"], subgroups=groups), change))
    view = results.view(group="black")
    grid = heatmap(results, view)
    assert [*map(grid.scale.text, grid.blocks[0].rows[0].cells)] == ["not recorded", "too few"]
    assert "not recorded" in decisions.groups(results, view).rows[0][0]
    assert set(results.metrics.query("group == 'black'")["status"]) == {"too_few_patients"}


def test_a_comparison_on_enough_rows_is_withheld_for_its_small_model():
    def change(step, body):
        return Code.TOO_FEW_PATIENTS if step.kind == "compare" else None

    cells = results_of(run_study(make_study(context=True), change)).metrics
    assert set(cells["held_out_difference_status"].dropna()) == {"few_risks"}


@pytest.mark.parametrize("kind", ["describe", "develop", "validate"])
@pytest.mark.parametrize("lost", ["rare", "common"])
def test_the_report_is_written_though_one_outcome_has_no_results(tmp_path, kind, lost):
    def change(step, body):
        return Code.TOO_FEW_PATIENTS if (step.kind, step.problem.outcome) == (kind, lost) else None

    study = make_study(["a", "b"], outcomes=dict.fromkeys(["common", "rare"], COHORT))
    write_results(run_study(study, change, predictors=2), tmp_path, formats=())
    assert "Every problem" in (tmp_path / "report.html").read_text(encoding="utf-8")


def with_baselines(**terms):
    def change(step, body):
        if step.kind == "develop" and step.model.feature_set == "age_sex":
            body["model"]["coefficients"] = dict.fromkeys(terms.get(step.site, [AGE, MALE]), 0.1)

    return results_of(run_study(make_study(leave_one_out="uniform"), change))


def baseline_status(results, developed_at, validated_at):
    place = {"developed_at": developed_at, "validated_at": validated_at, "rows": "all"}
    return one_cell(results, feature_set="age_sex", **place).status


@pytest.mark.parametrize(("terms", "status"), [([AGE], "age_only"), ([MALE], "sex_only")])
def test_a_partial_baseline_is_marked_and_never_averaged_with_whole_ones(terms, status):
    results = with_baselines(east=terms)
    assert baseline_status(results, "east", "north") == status
    assert baseline_status(results, "south", "north") == "ok"
    assert baseline_status(results, "other_sites", "north") == "mixed_baselines"
    assert baseline_status(results, "other_sites", "east") == "ok"
    pooled = {row[0]: row[1] for row in comparisons.pooled(results, results.view()).rows}
    assert pooled["east"] == f"Baseline ({status.replace('_', ' ')})"
    assert "east" not in set(results.optimism.query("feature_set == 'age_sex'")["developed_at"])


@pytest.mark.parametrize(
    ("terms", "label"),
    [
        ({}, "Age and sex"),
        ({"east": [MALE]}, "Baseline"),
        (dict.fromkeys(["north", "south", "east"], (AGE,)), "Age only"),
    ],
)
def test_the_heatmap_names_the_baselines_by_what_all_of_them_hold(terms, label):
    results = with_baselines(**terms)
    assert label in {block.title for block in heatmap(results, results.view()).blocks}
