"""The first screen claims what the intervals support, and no more."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from ipev_coordinator.results.answers import answers
from ipev_coordinator.results.answers.claims import Gap
from ipev_coordinator.results.answers.doubts import doubts
from ipev_coordinator.results.answers.network import rivals_of
from ipev_coordinator.results.report.featured import recalibration
from ipev_coordinator.results.tables.benefit import benefit
from ipev_protocol.errors import Code
from ipev_protocol.study.definition import OTHER_SITES
from ipev_protocol.study.features import AGE_SEX
from ipev_protocol.study.learners import FEDERATED
from tests.coordinator.results.builder import (
    COHORT,
    make_study,
    one_cell,
    results_of,
    run_study,
    set_auroc,
)

FIVE = ["a", "b", "c", "d", "e"]
VALIDATES = ("validate",)
ONE_DEVELOPS = {"a": ("develop", "validate"), **dict.fromkeys(FIVE[1:], VALIDATES)}
SCORE = {
    "outcome": "stroke",
    "model": {"features": AGE_SEX, "intercept": -5, "coefficients": {1002: 0.03}},
}


def study_with(auroc=lambda step: 0.8, ratio=lambda step: 1, sites=ONE_DEVELOPS, also=None, **more):
    """`ratio` is observed ÷ expected. The baseline's AUROC is 0.6, unless `auroc` gives a pair."""

    def change(step, body):
        if step.model:
            full, baseline = np.append(auroc(step), 0.6)[:2]
            noise = 0.001 * FIVE.index(step.site)
            set_auroc(
                body, round(baseline if step.model.feature_set == "age_sex" else full + noise, 3)
            )
        for each in body.get("evaluations", ()):
            risk = round(each["events"] / each["patients"] / ratio(step), 4)
            each["performance"]["calibration"] |= {"mean_risk": risk, "slope": 1.0}
        return also and also(step, body)

    return results_of(run_study(make_study(sites, **more), change, predictors=2))


def first(results, **view):
    return answers(results, results.view(**view)).first


def test_a_sound_model_is_recommended_with_what_to_expect():
    results = study_with()
    (answer,) = first(results)
    assert answer.headline == "Use the model from a (LASSO, all features)."
    assert answer.points["Against others"] == "It ranks people better than age and sex alone."
    assert answer.points["At a new site"].startswith("Expect an AUROC of about 0.80: from 0.7")
    assert "close to the observed risks at all 4 sites" in answer.points["Its risks"]
    assert "beat treating all and treating none at all 4" in answer.points["For decisions"]
    assert doubts(results, results.view()) == []


def test_a_threefold_underprediction_is_said_in_words():
    results = study_with(ratio=lambda step: 3 if step.site == "c" else 1)
    (answer,), ratio = first(results), one_cell(results, validated_at="c").observed_expected
    assert ratio == pytest.approx(3, abs=0.2)
    assert answer.headline.endswith("Recalibrate it at each new site first.")
    assert (
        f"1 of 4 sites. At c, the observed risk was {ratio:.1f} times" in answer.points["Its risks"]
    )


def test_a_model_that_travels_best_is_featured_though_another_met_easier_sites():
    def auroc(step):
        return 0.8 + 0.01 * (step.model.developed_at == "b") - 0.1 * (step.site == "c")

    results = study_with(auroc, sites=FIVE[:3])
    assert first(results)[0].headline.startswith(
        "The model from b (LASSO, all features) is the best"
    )
    assert "is a candidate" in first(results, developed_at="c")[0].headline


def test_a_gain_whose_interval_holds_zero_is_not_claimed():
    results = study_with(lambda step: (0.8, 0.79 if step.site == "b" else 0.6), sites=FIVE[:3])
    (answer,) = first(results, developed_at="a")
    assert "not clearly better than age and sex alone" in answer.points["Against others"]
    assert "too few sites to say what a new one should expect" in answer.points["At a new site"]


@pytest.mark.parametrize(
    ("auroc", "settings", "reason"),
    [
        (lambda step: 0.5, {}, "it was not clearly better than chance"),
        (lambda step: (0.6, 0.7), {}, "age and sex alone did better"),
        (
            lambda step: 0.85 if step.model.model == "old" else 0.7,
            {"comparators": {"old": SCORE}},
            "the existing model “old” did better",
        ),
    ],
)
def test_a_model_is_advised_against_with_the_reason(auroc, settings, reason):
    (answer,) = first(study_with(auroc, **settings))
    assert answer.headline.startswith("Do not use the model from a") and reason in answer.headline


def test_a_model_that_does_worse_than_treating_all_is_not_praised():
    def also(step, body):
        for each in body.get("evaluations", ()):
            # Nearly everyone is left untreated, and their risk is over twice the threshold.
            counts = {"threshold": 0.01, "events_above": 25, "non_events_above": 105}
            each["performance"]["calibration"]["at_thresholds"] = [counts]

    (answer,) = first(study_with(also=also, thresholds=[0.01], recalibration=False))
    assert answer.headline.startswith("Do not treat by the model from a")
    assert "it was worse than treating all at b, c, d and e" in answer.points["For decisions"]


def test_a_model_whose_risks_are_all_far_too_low_is_said_to_do_harm():
    def also(step, body):
        for each in body.get("evaluations", ()) if step.site == "c" else ():
            for row in each["performance"]["calibration"]["risk_table"]:
                low = {
                    name: row[name] / 100
                    for name in ("lower", "upper", "mean_risk")
                    if row[name] < 1
                }
                row |= {name: float(f"{value:.2g}") for name, value in low.items()}

    text = first(study_with(also=also))[0].points["For decisions"]
    assert "at 3 of 4 sites" in text and "it was worse than treating all at c." in text


def test_a_model_with_no_predictors_is_called_so():
    def also(step, body):
        if step.kind == "develop" and step.model.feature_set == "all":
            body["model"]["coefficients"] = {}

    (answer,) = first(study_with(also=also))
    assert answer.headline == "No model can be recommended."
    assert "has no predictors" in answer.points["Why"]


def test_a_baseline_of_sex_alone_is_called_so():
    def also(step, body):
        if step.kind == "develop" and step.model.feature_set == "age_sex":
            del body["model"]["coefficients"][1002]

    assert "better than sex alone" in first(study_with(also=also))[0].points["Against others"]


def test_sites_that_gave_nothing_are_named_and_support_no_claim():
    results = study_with(also=lambda step, _: Code.CDM_INVALID if step.site > "b" else None)
    (answer,) = first(results)
    assert "Validate it at each new site first" in answer.headline
    assert "0.80 at 1 other site (95% CI 0.78 to 0.82)" in answer.points["At a new site"]
    assert doubts(results, results.view()) == [
        "No result from c, d and e. The site's database failed its checks."
    ]


def test_a_study_of_designs_leads_with_them():
    def also(step, body):
        if step.kind == "develop" and step.model.design == "none":
            set_auroc(body, {"x": 0.9, "y": 0.91, "z": 0.92}[step.problem.outcome])

    designs = {"repeats": 1, "designs": ["none", "cv3", "validation_test"]}
    sites, outcomes = dict(list(ONE_DEVELOPS.items())[:2]), dict.fromkeys("xyz", COHORT)
    lead, _ = first(study_with(also=also, sites=sites, outcomes=outcomes, compare_designs=designs))
    assert lead.headline.startswith("Going without validation flattered the model.")
    assert lead.headline.endswith("none clearly stood apart.")
    assert "+0.110 (95% CI +0.085 to +0.135)" in lead.points["No validation"]


@pytest.mark.parametrize(
    ("gains", "headline"),
    [
        ([0.02, 0.03, 0.02, 0.03], "Models travelled better with the union superset than"),
        ([0.1, -0.02, 0.02, 0], "No superset was shown to travel better"),
    ],
)
def test_a_study_of_supersets_leads_with_them(gains, headline):
    def auroc(step):
        return 0.7 + [0, *gains][FIVE.index(step.site)] * (step.model.feature_set == "union")

    lead, _ = first(study_with(auroc, feature_sets=["local", "union"]))
    assert lead.headline.startswith(headline) and "+0.025 (" in lead.points["Union superset"]


def score_over_time(last=0.8, drifts=None):
    def also(step, body):
        for late in (each for each in body.get("evaluations", ()) if each["group"] == "late"):
            set_auroc({"evaluations": [late]}, last)
            calibration, drift = late["performance"]["calibration"], drifts or {}
            calibration["mean_risk"] = round(calibration["mean_risk"] / drift.get(step.site, 1), 4)

    periods = {"late": {"from": "2020-01-01"}, "early": {"to": "2019-12-31"}}
    settings = {"models": [], "comparators": {"old": SCORE}, "validation_targets": periods}
    return first(study_with(also=also, sites=dict.fromkeys(FIVE, VALIDATES), **settings))


@pytest.mark.parametrize(
    ("last", "trend", "expected"),
    [(0.7, "fell.", "0.70"), (0.79, "did not clearly change.", "0.80")],
)
def test_a_score_over_time_leads_with_its_change_and_quotes_the_last_period(last, trend, expected):
    lead, advice = score_over_time(last)
    assert lead.headline == f"Over time, the AUROC of the existing model “old” {trend}"
    assert advice.points["At a new site"].startswith(f"Expect an AUROC of about {expected}")
    assert advice.headline.startswith("In “late”: ") == (trend == "fell.")


def test_opposite_drifts_do_not_cancel():
    lead, advice = score_over_time(drifts={"b": 2, "d": 0.5})
    assert lead.headline.endswith("Its risks drifted.")
    assert "at 2 of 5 sites: it rose at b, and fell at d." in lead.points["Over time"]
    assert "off at 2 of 5 sites" in advice.points["Its risks"]


def test_the_network_is_set_against_the_best_average():
    def auroc(step):
        return 0.8 if step.model.feature_set == "parsimonious" else 0.7

    results = study_with(auroc, sites=FIVE[:3], leave_one_out="uniform", parsimonious=2)
    results.study = make_study(FIVE[:3], models=["lasso", FEDERATED], parsimonious=2)
    assert rivals_of(results, results.view(), "all").average.recipe == ("lasso", "parsimonious")


def test_only_a_model_with_a_file_shows_its_recalibration_lines():
    results = study_with(sites=FIVE[:3], leave_one_out="uniform")
    own, fileless = (
        recalibration(results, results.view(developed_at=origin)) for origin in ("a", OTHER_SITES)
    )
    assert own.header[1:3] == ["Intercept", "Slope"] and "Slope" not in fileless.header
    assert {len(row) for row in fileless.rows} == {len(fileless.header)}


def test_a_study_of_many_problems_opens_on_all_of_them():
    results = study_with(
        lambda step: 0.5 if step.problem.outcome == "y" else 0.8,
        outcomes=dict.fromkeys("xyz", COHORT),
    )
    (overview,) = first(results)
    assert overview.headline.startswith("For 2 of 3 problems")
    assert overview.points["Not clearly above chance"] == "“y”."


def test_a_gaps_interval_is_that_of_a_paired_t_test():
    values = [0.01, 0.04, -0.02, 0.03]
    assert Gap(values).limits == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize(("risk_above", "share"), [(0.1, 0.025), (0.2, 1)])
def test_a_model_at_the_edge_of_use_is_called_better_one_time_in_forty(risk_above, share):
    """With the risk of the treated at the threshold, the true net benefit is exactly zero."""
    rng, verdicts = np.random.default_rng(1), []
    chances = np.outer([0.3, 0.7], [1, 1]) * [[risk_above, 1 - risk_above], [0.02, 0.98]]
    for hits, alarms, misses, cleared in rng.multinomial(5000, chances.ravel(), 2000):
        events, others = hits + misses, alarms + cleared
        cell = SimpleNamespace(
            recalibrated=False,
            at_thresholds=np.array([[0.1, hits, alarms, events, others]]),
            observed_risk=expit(np.log(events / others)),
            observed_log_odds_se=(1 / events + 1 / others) ** 0.5,
        )
        verdicts.append(benefit(cell, 0.1))
    assert verdicts.count("better") / len(verdicts) == pytest.approx(share, abs=0.01)
