"""The results of a study with several problems, with periods, or with no models."""

import json
from functools import cache

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from ipev_coordinator.results import write_results
from ipev_coordinator.results.tables.periods import over_time
from ipev_protocol.errors import IpevError
from tests.coordinator.results.builder import COHORT, make_study, results_of, run_study

SCORE = {
    "features": {"analyses": ["DemographicsGender"]},
    "intercept": 0,
    "coefficients": {8507001: 1},
    "risks": {0: 0.01, 1: 0.07},
}
GRID = {
    "target": None,
    "targets": {"adults": COHORT, "women": {"cohort": COHORT, "sex": "female"}},
    "risk_windows": {"30d": {"risk_window": [1, 30], "min_days_at_risk": 1}, "1y": {}},
    "leave_out": [{"target": "women", "risk_window": "30d"}],
}


@cache
def grid_study():
    own = {"days": [1, 30], "anchors": ["cohort_start"] * 2}
    score = {"outcome": "stroke", "target": "adults", "model": SCORE, "developed_for": own}
    study = make_study(
        **GRID,
        validation_targets={
            "late": {"from": "2020-01-01"},
            "early": {"from": "2018-01-01", "to": "2019-12-31"},
            "men-early": {"to": "2019-12-31", "sex": "male"},
        },
        compare_features={"small": {"analyses": ["ConditionEraLongTerm"]}},
        feature_sets=["all", "small"],
        comparators={"score": score},
    )
    return run_study(study)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    out = tmp_path_factory.mktemp("grid")
    return write_results(grid_study(), out, formats=["svg"]), out


def test_cells_and_model_files_are_named_by_their_problem(written):
    results, out = written
    problems = results.metrics[["target", "risk_window"]].drop_duplicates().to_numpy().tolist()
    assert problems == [["adults", "1y"], ["adults", "30d"], ["women", "1y"]]
    assert set(results.metrics.query("model == 'score'")["target"]) == {"adults"}
    file = json.loads(
        (out / "models/adults.stroke.30d.lasso.small.cv3_test.1.east.json").read_text()
    )
    assert (file["target"], file["population"]["risk_window"]) == ("adults", [1, 30])


def test_a_view_is_of_one_problem_that_the_study_has():
    results = results_of(grid_study())
    assert results.view(risk_window="30d").target == "adults"
    assert results.matrix(target="women").shape == (3, 3)
    with pytest.raises(IpevError, match="no model with target women, risk_window 30d"):
        results.view(target="women", risk_window="30d")


def test_only_groups_that_differ_in_their_dates_alone_are_drawn_over_time(written):
    results, out = written
    cells = over_time(results, results.view()).query("validated_at == 'east'")
    assert cells["period"].tolist() == ["early", "late"]
    assert "Performance over time" in (out / "figures/over-time.svg").read_text(encoding="utf-8")


def test_dated_targets_are_drawn_over_time():
    years = {
        f"y{n}": {"cohort": COHORT, "from": f"{n}-01-01", "to": f"{n}-12-31"} for n in (2021, 2020)
    }
    results = results_of(run_study(make_study(target=None, targets=years)))
    cells = over_time(results, results.view()).query("validated_at == 'east'")
    assert cells["period"].tolist() == ["y2020", "y2021"]
    assert b"Each period has a model of its own" in results.figure("over-time").render("svg")


def test_the_page_follows_the_chosen_problem(written, page):
    results, out = written
    page.goto((out / "report.html").as_uri())
    expect(page.locator(".doubts")).to_contain_text("score gives the risk over days 1 to 30")
    page.get_by_role("link", name="women, stroke, 1y").click()
    expect(page.locator("#matrix figcaption")).to_contain_text("Target: women · outcome: stroke")
    expect(page.locator("#found figcaption")).to_contain_text("Target: women · outcome: stroke")
    assert page.locator("select[name=risk_window]").count() == 0
    page.select_option("select[name=feature_set]", "small")
    aurocs = results.matrix(target="women", feature_set="small").loc["north", ["north", "south"]]
    assert page.locator(".heatmap button").all_text_contents()[:2] == [f"{it:.3f}" for it in aurocs]

    page.select_option("select[name=target]", "adults")
    page.locator(".heatmap tr", has_text="Imported").locator("button").first.click()
    page.locator("dialog").get_by_text("Formula").click()
    expect(page.locator("dialog")).to_contain_text("From a score of 1, the risk is 0.07")


COUNTS = {"north": (4005, 405), "south": (4005, 55), "east": (4005, None), "west": (4005, 25)}


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    def change(step, body):
        body["attrition"][-1] |= dict(zip(("patients", "events"), COUNTS[step.site], strict=True))

    out = tmp_path_factory.mktemp("counts")
    documents = run_study(make_study(list(COUNTS), **GRID, models=[]), change)
    return write_results(documents, out, formats=[]), out


def test_a_study_that_only_counts_says_what_each_site_can_do(counted, page):
    results, out = counted
    table = results.feasibility.query("target == 'women'")
    assert table["can_develop"].tolist() == ["yes", "barely", "no", "no"]
    assert table["can_validate"].tolist() == ["yes", "barely", "no", "barely"]
    page.goto((out / "report.html").as_uri())
    expect(page.locator("article").first).to_contain_text("For none of 3 problems")
    expect(page.locator("article")).to_contain_text("At least 100 events for 3 problems at north.")
    expect(page.locator("#feasibility tr", has_text="east").first).to_contain_text("4,005≤20")
    assert page.locator("nav a").all_text_contents() == [
        *(
            "The answer",
            "What each site can do",
            "Sites and people",
            "Methods",
            "Signatures and data",
        )
    ]


def test_the_precision_to_expect_is_that_of_simulated_validations(counted):
    """Exponential scores are the case for which Hanley and McNeil's formula is exact."""
    rng, row = np.random.default_rng(0), counted[0].feasibility.iloc[0]
    outcome = np.arange(4005) < 405
    aurocs = [roc_auc_score(outcome, rng.exponential(1 + 2 * outcome)) for _ in range(400)]
    assert row["auroc_margin"] == pytest.approx(1.96 * np.std(aurocs), rel=0.1)
    risks = rng.binomial(4005, 405 / 4005, 10_000) / 405
    assert row["risk_margin_percent"] == pytest.approx(196 * risks.std(), abs=0.6)
