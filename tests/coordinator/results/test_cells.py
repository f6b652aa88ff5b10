"""Every cell comes from the plan, and says why it is empty."""

import pandas as pd
import pytest

from ipev_coordinator.results.tables.heatmap import heatmap
from ipev_coordinator.results.tables.metrics import COLUMNS
from ipev_coordinator.results.tables.spreadsheets import as_csv
from ipev_protocol.errors import Code, IpevError
from ipev_protocol.planning.plan import consent_step
from ipev_protocol.releases.evaluations import Calibration, CaseMix, Discrimination, FoldSpread
from ipev_protocol.releases.kinds import Comparison
from ipev_protocol.releases.release import Release
from ipev_protocol.study.features import AGE_SEX
from ipev_protocol.trust.signing import sign
from tests.coordinator.results.builder import (
    COHORT,
    PENDING,
    key_of,
    make_study,
    mixed_study,
    one_cell,
    results_of,
    run_study,
    set_auroc,
)

BOTH, VALIDATES = ("develop", "validate"), ("validate",)


@pytest.fixture(scope="module")
def mixed():
    return results_of(mixed_study())


def test_a_study_with_no_release_has_every_cell_pending():
    results = results_of(run_study(make_study())[:1])
    raw = results.metrics[~results.metrics["recalibrated"]]
    assert raw.groupby("feature_set").size().to_dict() == {"age_sex": 9, "all": 9}
    assert set(results.metrics["status"]) == {"pending"}
    assert not results.is_complete


def test_a_cell_holds_what_its_site_released():
    released = {}

    def note(step, body):
        released[step.label, step.site] = body

    results = results_of(run_study(make_study(), note))
    body = released["validate stroke lasso all cv3_test from north", "south"]
    (evaluation,) = body["evaluations"]
    performance = evaluation["performance"]
    raw, after = (
        one_cell(results, developed_at="north", validated_at="south", recalibrated=each)
        for each in (False, True)
    )
    assert (raw.rows, raw.patients, raw.covariates) == ("all", evaluation["patients"], 30)
    assert raw.auroc == after.auroc == performance["discrimination"]["auroc"]
    assert raw.brier == performance["calibration"]["brier"]
    assert after.calibration_slope == performance["recalibrated"]["slope"] != raw.calibration_slope


@pytest.mark.parametrize(
    ("developed_at", "validated_at", "status", "cause"),
    [
        ("north", "east", "query_failed", "east"),
        ("west", "north", "pending", "north"),
        ("east", "south", "too_few_patients", None),
    ],
)
def test_an_empty_cell_has_its_reason(mixed, developed_at, validated_at, status, cause):
    cell = one_cell(mixed, developed_at=developed_at, validated_at=validated_at)
    assert (cell.status, None if pd.isna(cell.cause) else cell.cause) == (status, cause)
    assert pd.isna(cell.auroc)


@pytest.mark.parametrize(
    ("code", "status"),
    [(Code.CDM_INVALID, "cdm_invalid"), (Code.TOO_FEW_PATIENTS, "described_before")],
)
def test_a_site_that_cannot_start_empties_its_row_and_column_only(code, status):
    def change(step, body):
        return code if step.site == "east" else None

    cells = results_of(run_study(make_study(), change)).metrics
    east = (cells["developed_at"] == "east") | (cells["validated_at"] == "east")
    assert set(cells.loc[east, "status"]) == {status}
    assert set(cells.loc[east, "cause"]) == {"east"}
    assert set(cells.loc[~east, "status"]) == {"ok"}


def test_a_site_that_declines_is_named():
    study = make_study()
    place = {"study": study.name, "lead": study.lead, "site": "east", "attempt": 1, "k": 10}
    body = {"kind": "failure", "code": Code.DECLINED}
    refusal = Release(kind="consent", step=consent_step(study), body=body, **place)
    envelopes = run_study(study, lambda step, body: PENDING if step.site == "east" else None)
    results = results_of([*envelopes, sign(refusal, key_of("east"))])
    assert one_cell(results, developed_at="east", validated_at="north").status == "declined"
    assert results.is_complete


def test_a_model_with_no_predictors_keeps_its_numbers_and_is_not_pooled():
    def change(step, body):
        if step.kind == "develop" and step.site == "north" and step.model.feature_set == "all":
            body["model"]["coefficients"] = {}

    results = results_of(run_study(make_study(), change))
    for site in ("north", "south"):
        cell = one_cell(results, developed_at="north", validated_at=site)
        assert cell.status == "intercept_only" and cell.brier > 0
    assert set(results.pooled.query("feature_set == 'all'")["developed_at"]) == {"south", "east"}


def test_a_large_unrecorded_weight_is_flagged(mixed):
    assert one_cell(mixed, developed_at="north", validated_at="west").unrecorded_flag
    assert not one_cell(mixed, developed_at="north", validated_at="south").unrecorded_flag


def test_metrics_csv_does_not_depend_on_keys_or_on_the_order_of_arrival():
    first = run_study(make_study())
    second = run_study(make_study(lead="other", keys="2"), lead="other", keys="2")
    assert first[1].signer != second[1].signer
    assert as_csv(results_of(first).metrics) == as_csv(results_of(second[::-1]).metrics)


def test_releases_for_superseded_steps_are_ignored():
    amended = make_study(version=2, preprocessing={"min_fraction": 0.01})
    results = results_of([*run_study(make_study()), sign(amended, key_of("lead"))])
    statuses = results.metrics.groupby("feature_set")["status"].agg(set)
    assert statuses.to_dict() == {"age_sex": {"ok"}, "all": {"pending"}}
    assert set(results.models["feature_set"]) == {"age_sex"}


def test_held_out_and_whole_population_results_are_kept_apart():
    sites = {"north": BOTH, "south": VALIDATES, "late": VALIDATES}
    study = make_study(sites, feature_sets=["local", "union"], contributors=["north", "south"])
    results = results_of(run_study(study))
    whole = results.matrix(feature_set="union", rows="all").loc["north"]
    held_out = results.matrix(feature_set="union", rows="test").loc["north"]
    assert list(whole.index) == ["late", "north"]
    assert held_out["south"] > 0.5 and whole["late"] != held_out["late"]
    assert results.sites.set_index("site")["proposed"].to_dict() == {
        "north": True,
        "south": True,
        "late": False,
    }


def test_the_diagonal_is_never_the_training_rows_and_is_not_recalibrated(mixed):
    test, train = (
        one_cell(mixed, developed_at="north", validated_at="north", rows=rows)
        for rows in ("test", "train")
    )
    assert train.optimistic and not test.optimistic
    assert mixed.matrix().loc["north", "north"] == test.auroc != train.auroc
    assert pd.isna(mixed.matrix(recalibrated=True).loc["north", "north"])


def test_the_heatmap_has_both_means_and_the_difference_from_the_own_model():
    aurocs = {("a", "a"): 0.8, ("a", "b"): 0.7, ("b", "a"): 0.74, ("b", "b"): 0.72}

    def change(step, body):
        if step.model:
            set_auroc(body, aurocs[step.model.developed_at, step.site])

    results = results_of(run_study(make_study(["a", "b"]), change))
    plain = heatmap(results, results.view())
    assert [block.title for block in plain.blocks] == ["LASSO, all features", "Age and sex"]
    assert plain.blocks[0].rows[0].means == pytest.approx((0.75, 0.7))
    rows = heatmap(results, results.view(), difference=True).blocks[0].rows
    assert [cell.status for cell in rows[0].cells] == ["own_model", "ok"]
    assert [row.means[0] for row in rows] == pytest.approx([-0.02, -0.06])


def test_a_measure_that_was_never_taken_is_not_said_to_have_failed():
    results = results_of(run_study(make_study(["a", "b"])))
    grid = heatmap(results, results.view(metric="model_based_c"))
    assert {grid.scale.text(cell) for cell in grid.cells} == {"not measured"}


@pytest.mark.parametrize(("people", "text"), [(55, "0.75"), (4005, "0.750")])
def test_an_auroc_keeps_the_decimals_that_its_site_gave(people, text):
    def change(step, body):
        if step.model:
            set_auroc(body, 0.75)
        for evaluation in body.get("evaluations", ()):
            evaluation |= {"patients": people, "events": 25}

    results = results_of(run_study(make_study(["a", "b"]), change))
    grid = heatmap(results, results.view())
    assert {grid.scale.text(cell) for cell in grid.cells} == {text}


def test_the_full_model_stays_in_the_heatmap_when_the_small_one_is_featured():
    results = results_of(run_study(make_study(["a", "b"], parsimonious=5)))
    grid = heatmap(results, results.view(feature_set="parsimonious"))
    titles = ["LASSO, all features", "LASSO, parsimonious", "Age and sex"]
    assert [block.title for block in grid.blocks] == titles


def test_with_context_the_difference_is_the_paired_one(mixed):
    grid = heatmap(mixed, mixed.view(), difference=True)
    cell = one_cell(mixed, developed_at="north", validated_at="south")
    assert grid.blocks[0].rows[0].cells[1].value == cell.held_out_difference
    assert "paired" in grid.caption


def test_a_study_of_existing_models_alone_has_results():
    model = {"features": AGE_SEX, "intercept": -5, "coefficients": {1002: 0.03}}
    outcomes = {"stroke": COHORT, "death": COHORT}
    comparators = {"old-score": {"outcome": "death", "model": model}}
    results = results_of(
        run_study(make_study(models=[], outcomes=outcomes, comparators=comparators))
    )
    assert results.matrix().shape == (1, 3)
    assert results.coefficients()["name"].tolist() == ["Age in years"]


def test_a_wrong_choice_names_the_right_ones(mixed):
    with pytest.raises(IpevError, match=r"no group 'diabetic'\. Use one of: target, diabetes"):
        mixed.view(group="diabetic")


@pytest.mark.parametrize(
    ("sites", "rows"), [("ab", ["a", "b"]), ("abc", ["a", "b", "c", "Other sites' average"])]
)
def test_the_heatmap_has_a_row_of_averages_only_if_some_site_validates_one(sites, rows):
    results = results_of(run_study(make_study(list(sites), leave_one_out="uniform")))
    grid = heatmap(results, results.view())
    assert [[row.label for row in block.rows] for block in grid.blocks] == [rows, rows]


def test_every_field_of_a_released_performance_is_a_column():
    parts = {"discrimination": Discrimination, "calibration": Calibration, "case_mix": CaseMix}
    parts |= {"fold_sd": FoldSpread, "comparison": Comparison}
    fields = {f"{name}.{field}" for name, part in parts.items() for field in part.model_fields}
    assert fields - {metric.source for metric in COLUMNS.values()} == {
        *("calibration.risk_table", "calibration.by_age_and_sex", "calibration.at_thresholds"),
        *("discrimination.interval", "comparison.kind"),
    }
