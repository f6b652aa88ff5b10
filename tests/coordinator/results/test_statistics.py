"""Pooling, ranking, paired tests and curves, against other tools or worked examples."""

import json

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.metrics import precision_recall_curve, roc_curve

from ipev_coordinator.results.tables.curves import risk_curves
from ipev_coordinator.results.tables.pooling import pool, pool_aurocs
from ipev_protocol.errors import Code
from tests.coordinator.results.builder import COHORT, make_study, results_of, run_study, set_auroc

BOTH, VALIDATES = ("develop", "validate"), ("validate",)


@pytest.mark.parametrize("name", ["heterogeneous", "homogeneous", "three_sites", "many"])
def test_pooling_equals_metafor(reference, name):
    text = (reference / "pooling" / "expected.json").read_text(encoding="utf-8")
    case = json.loads(text)["cases"][name]
    result = pool_aurocs(case["auroc"], case["se"])
    for field in ("pooled", "lower", "upper", "prediction_lower", "prediction_upper"):
        assert getattr(result, field) == pytest.approx(case[field], abs=1e-5)
    assert result.tau2 == pytest.approx(case["tau2_logit"], abs=1e-5)
    assert result.i2_percent == pytest.approx(case["i2_percent"], abs=0.01)


def test_the_variance_solves_the_reml_equation():
    values, errors = np.array([0.7, 1.3, 0.9, 1.6, 1.0]), np.array([0.05, 0.2, 0.1, 0.3, 0.02])

    def score(tau2):
        w = 1 / (errors**2 + tau2)
        residuals = values - np.average(values, weights=w)
        return (w**2 * residuals**2).sum() - w.sum() + (w**2).sum() / w.sum()

    assert pool(values, errors).tau2 == pytest.approx(optimize.brentq(score, 0, 5), rel=1e-5)


def test_a_prediction_interval_needs_three_results():
    assert np.isnan(pool([1.0], [0.1]).prediction_lower)
    assert np.isnan(pool([1.0, 1.2], [0.1, 0.1]).prediction_lower)
    assert pool([1.0, 1.2, 0.9], [0.1, 0.1, 0.1]).prediction_lower < 0.9


def with_aurocs(study, auroc_of):
    def change(step, body):
        if step.kind in ("develop", "validate"):
            value = auroc_of(step.model, step.site)
            return value if isinstance(value, Code) else set_auroc(body, round(value, 4))
        return None

    return results_of(run_study(study, change))


def test_only_external_results_are_pooled():
    results = with_aurocs(make_study(), lambda key, site: 0.9 if site == key.developed_at else 0.7)
    pooled = results.pooled.query("metric == 'auroc'")
    assert pooled["pooled"].tolist() == pytest.approx([0.7] * 6)
    assert set(pooled["sites"]) == {2}


def test_the_model_from_the_hardest_site_does_not_win_by_staying_away_from_it():
    skill = {"north": 0.80, "south": 0.79, "east": 0.78}
    ease = {"north": 0.03, "south": 0.03, "east": -0.06}
    results = with_aurocs(make_study(), lambda key, site: skill[key.developed_at] + ease[site])
    ranking = results.ranking()
    assert ranking.loc[ranking["pooled"].idxmax(), "developed_at"] == "east"
    assert ranking["developed_at"].tolist() == ["north", "south", "east"]
    assert ranking["adjusted"].tolist() == pytest.approx([0.80, 0.79, 0.78])
    assert results.view().developed_at == "north"


LASSO = {"a": 0.80, "b": 0.70, "c": 0.74, "d": 0.69, "e": 0.60}
BOOSTED = {"a": 0.82, "b": 0.71, "c": 0.78, "d": 0.71, "e": Code.OUT_OF_MEMORY}


@pytest.fixture(scope="module")
def two_learners():
    sites = {"a": BOTH} | dict.fromkeys("bcde", VALIDATES)
    study = make_study(sites, models=["lasso", "xgboost"], subgroups={"old": COHORT})
    return with_aurocs(
        study, lambda key, site: (BOOSTED if key.model == "xgboost" else LASSO)[site]
    )


def test_table2_averages_over_the_sites_that_all_rows_share(two_learners):
    table = two_learners.table2.query("group == 'target' and feature_set == 'all'")
    lasso = table.set_index("model").loc["lasso"]
    assert (lasso["internal_auroc"], lasso["external_sites"]) == (0.80, 3)
    assert lasso["external_auroc"] == pytest.approx(0.71)
    assert lasso["external_auroc_sd"] == pytest.approx(stats.tstd([0.70, 0.74, 0.69]))


def test_a_paired_test_takes_one_value_from_each_site(two_learners):
    (test,) = two_learners.paired_tests.query("compared == 'model'").itertuples()
    expected = stats.ttest_rel(*([aurocs[site] for site in "bcd"] for aurocs in (LASSO, BOOSTED)))
    assert (test.first, test.second, test.sites) == ("lasso", "xgboost", 3)
    assert (test.t, test.p) == pytest.approx((expected.statistic, expected.pvalue))


def test_optimism_is_internal_minus_external():
    study = make_study({"a": BOTH, "b": VALIDATES}, compare_designs={"designs": ["none", "cv3"]})
    internal = {"none": 0.9, "cv3": 0.71}
    results = with_aurocs(study, lambda key, site: internal[key.design] if site == "a" else 0.7)
    gaps = results.optimism.query("feature_set == 'all'").set_index("design")["auroc_difference"]
    assert gaps.to_dict() == pytest.approx({"none": 0.2, "cv3": 0.01})
    assert results.view().design == "cv3"


def test_optimism_is_also_given_by_the_number_of_events():
    events = {"rare": 995, "usual": 1005, "common": 5005}

    def change(step, body):
        if step.kind == "describe":
            body["attrition"][-1]["events"] = events[step.problem.outcome]

    sites, outcomes = {"a": BOTH, "b": VALIDATES}, dict.fromkeys(events, COHORT)
    study = make_study(sites, outcomes=outcomes, compare_designs={"designs": ["none", "cv3"]})
    results = results_of(run_study(study, change))
    strata = results.optimism.groupby("outcome")["outcome_count"].first().cat.codes
    assert strata.to_dict() == {"rare": 0, "usual": 1, "common": 2}
    assert len(results.figure("optimism-by-count").axes) == 3 * len(results.figure("optimism").axes)


@pytest.mark.parametrize(("people", "events", "risk"), [(1005, 25, 0.0249), (505, 25, 0.0297)])
def test_observed_risk_is_by_rows_where_people_have_several(people, events, risk):
    def change(step, body):
        for evaluation in body.get("evaluations", ()):
            evaluation |= {"patients": people, "events": events}
            evaluation["performance"]["calibration"]["risk_table"] = [
                {"lower": low, "upper": high, "events": 15, "non_events": others, "mean_risk": 0.02}
                for low, high, others in ((0, 0.02, 785), (0.02, 1, 195))
            ]

    results = results_of(run_study(make_study(["a"]), change))
    assert set(results.metrics["observed_risk"]) == {risk}


def test_curves_equal_those_of_the_rows_that_the_table_describes():
    table = np.array([[0, 0.1, 15, 285, 0.05], [0.1, 0.3, 25, 105, 0.2], [0.3, 1, 35, 45, 0.4]])
    outcome = np.repeat([1, 0] * 3, table[:, 2:4].astype(int).ravel())
    risk = np.repeat(table[:, 4], table[:, 2:4].sum(axis=1).astype(int))
    points = risk_curves(table, outcome.mean())
    false_positive_rate, sensitivity, _ = roc_curve(outcome, risk, drop_intermediate=False)
    assert points["false_positive_rate"].tolist() == pytest.approx(false_positive_rate[1:])
    assert points["sensitivity"].tolist() == pytest.approx(sensitivity[1:])
    precision = precision_recall_curve(outcome, risk)[0]
    assert points["precision"].tolist() == pytest.approx(precision[-2::-1])
    # At a threshold of 0.1, 60 events and 150 others of 510 people are treated.
    assert points["net_benefit"][1] == pytest.approx(60 / 510 - 150 / 510 / 9)
    assert points["treat_all"][1] == pytest.approx(75 / 510 - 435 / 510 / 9)
