"""Thresholds, fairness, follow-up and sample size in a real run, against the true rows."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.metrics import confusion_matrix, roc_auc_score

import ipev
from tests.agent.evaluation.cohorts import lives
from tests.agent.tiny_cdm import INDEX, OUTCOME, TARGET, write_tables
from tests.protocol.builders import write_study

STUDY = """name: trial
target: target.json
outcomes: {event: event.json}
features: {analyses: [DemographicsAge, DemographicsGender]}
models: [naive_bayes]
comparators:
  score: {features: study, intercept: -5.5, coefficients: {1002: 0.06}}
  points: {features: study, coefficients: {8507001: 1}, risks: {0: 0.1, 1: 0.2}}
thresholds: [10%, 20%, 90%]
fairness: [sex, age]
"""
LEAVING = {"a": 0.3, "b": 0.0, "gone": 1 - 1e-5}


def people_at(site, size=30_000):
    """Women have the score's risks, and men more."""
    people = lives(size, len(site) + ord(site[0]), outcomes=0.15, leaving=LEAVING[site])
    is_male = np.arange(size) % 2 == 0
    people.outcome[is_male] = people.outcome[is_male] // 1.5 + 1
    return people, (55 + 12 * people.frailty).clip(18, 95).astype(int), is_male


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, sites = tmp_path_factory.mktemp("use"), {}
    for site in LEAVING:
        people, age, is_male = people_at(site)
        person, last = np.arange(len(age)), np.minimum(people.left - 1, people.death)
        records = [(person, TARGET, 0), (person, OUTCOME, people.outcome)]
        observed, died = (np.full(len(age), INDEX - 500), INDEX + last), people.death == last
        sex, deaths = np.where(is_male, 8507, 8532), (person[died], people.death[died])
        sites[site] = write_tables(
            folder / site, person, age, sex, observed, records, deaths if site != "b" else None
        )
    results = ipev.run(write_study(folder, STUDY), sites, folder / "out")
    return results, (folder / "out" / "report.html").read_text(encoding="utf-8"), folder


def truth_at(site):
    """What would be seen if nobody left."""
    people, age, is_male = people_at(site)
    has = (people.outcome <= 365) & (people.outcome <= people.death)
    return pd.DataFrame({"has": has, "risk": expit(-5.5 + 0.06 * age), "male": is_male})


@pytest.mark.parametrize("threshold", [0.1, 0.2])
def test_a_threshold_does_what_it_would_if_nobody_left(run, threshold):
    truth = truth_at("a")
    table = confusion_matrix(truth.has, truth.risk >= threshold, normalize="all")
    (cleared, alarms), (misses, hits) = table
    odds = threshold / (1 - threshold)
    expected = {
        "treated": hits + alarms,
        "sensitivity": hits / (hits + misses),
        "specificity": cleared / (cleared + alarms),
        "ppv": hits / (hits + alarms),
        "npv": cleared / (cleared + misses),
        "net_benefit": hits - alarms * odds,
        "treat_all": hits + misses - (cleared + alarms) * odds,
    }
    place = "model == 'score' and validated_at == 'a' and group == 'target'"
    found = run[0].thresholds.query(place).set_index("threshold")
    assert found.loc[threshold, list(expected)].to_dict() == approx(expected, abs=0.011)
    assert found.loc[0.9, "status"] == "too_few_patients"


def test_a_threshold_that_a_score_cannot_straddle_says_so(run):
    own = run[0].thresholds.query("model == 'points' and validated_at == 'a' and group == 'target'")
    assert own["status"].tolist() == ["all_or_none", "ok", "all_or_none"]


@pytest.mark.parametrize("recalibrated", ["false", "true"])
def test_a_cells_formula_and_its_file_give_the_cells_numbers(run, page, recalibrated):
    """For men, whose line is far from that of all the site's people."""
    folder, (people, age, is_male), has = run[2], people_at("b"), truth_at("b").has.to_numpy()
    studied = is_male & (has | (people.death >= 365))  # At b, those who die seem to leave.
    address = (folder / "out" / "report.html").as_uri()
    page.goto(
        f"{address}?group=sex-male&recalibrated={recalibrated}&cell=score.imported.imported.b"
    )
    dialog = page.locator("dialog")
    dialog.get_by_text("Formula").click()
    text = dialog.inner_text().replace("−", "-")
    terms = re.search(r"(\S+) \(intercept\)\s+(\S+) × Age in years", text).groups()
    log_odds = float(terms[0]) + float(terms[1]) * age[studied]
    if recalibrated == "true":
        intercept, slope = map(float, re.search(r"x = (\S+) (\S+) × ln", text).groups())
        log_odds = intercept + slope * log_odds
    shown = float(re.search(r"Mean predicted risk\s+([\d.]+)%", text)[1]) / 100
    weights = np.where(has[studied], 1, float(re.search(r"for drop-out\s+([\d.]+)", text)[1]))
    assert np.average(expit(log_odds), weights=weights) == approx(shown, abs=0.001)
    auroc = roc_auc_score(has[studied], log_odds)
    assert auroc == approx(float(re.search(r"AUROC\s+([\d.]+)", text)[1]), abs=0.001)

    with page.expect_download() as download:
        dialog.get_by_text("Download this").click()
    download.value.save_as(file := folder / download.value.suggested_filename)
    risks = ipev.load_model(file).predict(folder / "b", folder / "target.json")["risk"]
    assert risks[studied].to_numpy() == approx(expit(log_odds))


def test_groups_are_compared_with_each_other(run):
    men, women = (rows for _, rows in truth_at("a").groupby("male", sort=False))
    pairs = run[0].fairness.query("model == 'score' and validated_at == 'a'")
    assert pairs["attribute"].value_counts().to_dict() == {"age": 3, "sex": 1}
    (row,) = pairs.query("first == 'sex-female' and second == 'sex-male'").itertuples()
    ratio, other = (each.has.mean() / each.risk.mean() for each in (women, men))
    assert row.observed_expected_ratio_lower < ratio / other < row.observed_expected_ratio_upper < 1
    area, other = (roc_auc_score(each.has, each.risk) for each in (women, men))
    assert row.auroc_difference_lower < area - other < row.auroc_difference_upper
    assert "age-under-45 against age-45-to-64" in run[1]


def test_observed_over_expected_is_pooled_on_the_log_scale(run):
    cells = run[0].metrics.query("model == 'score' and group == 'target' and not recalibrated")
    pooled = run[0].pooled.query("model == 'score' and group == 'target'").set_index("metric")
    mean = np.exp(np.log(cells["observed_expected"]).mean())
    assert pooled.loc["observed_expected", ["sites", "pooled"]].tolist() == [2, approx(mean, 0.02)]


def test_follow_up_is_shown_and_a_site_that_loses_everyone_gives_no_number(run):
    results, report, _ = run
    people = people_at("a")[0]
    end = results.follow_up.query("site == 'a' and day == 365").iloc[0]
    assert end["left"] == approx(np.sum(people.left <= np.minimum(people.death, 365)), abs=10)
    assert end["died"] == approx(np.sum(people.death < np.minimum(people.left, 366)), abs=10)
    risks = results.risks.set_index("site")
    assert risks["status"].to_dict() == {"a": "ok", "b": "ok", "gone": "too_few_followed"}
    assert risks["records_deaths"].tolist() == [True, False, True]
    assert set(results.metrics.query("validated_at == 'gone'")["status"]) == {"too_few_followed"}
    assert "At gone, too few people are followed to the end" in report
    assert "No deaths are recorded at b, so those who die count as leaving" in report
    assert "At b, no deaths were recorded" in report


def test_naive_bayes_gets_the_corrected_prior(run):
    own = run[0].metrics.query("internal and model == 'naive_bayes' and developed_at == 'a'")
    (risk,) = own.query("group == 'target' and rows == 'train'")["mean_risk"]
    assert risk == approx(truth_at("a").has.mean(), rel=0.04)


def test_sites_are_told_whether_they_had_enough_events(run):
    sizes = run[0].sample_size.query("developed_at == 'a' and feature_set == 'age_sex'")
    assert sizes[["site", "purpose"]].to_numpy().tolist() == [
        ["a", "develop"],
        ["a", "validate"],
        ["b", "validate"],
    ]
    develop = sizes.iloc[0]
    assert develop["parameters"] == 2
    assert develop["events"] == approx(
        0.75 * run[0].attrition.query("site == 'a'")["events"].iloc[-1], abs=1
    )
    assert develop["enough"]
