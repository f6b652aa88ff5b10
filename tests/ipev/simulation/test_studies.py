"""The packaged studies, run on their simulated sites, resemble the papers' tables."""

import re
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import ipev
from ipev.formats.cohort_file import read_definition
from ipev.formats.study_file import read_study
from ipev.simulation.vocabulary import load_vocabulary
from ipev.studies import study_folder, study_names
from ipev_agent.cdm.cohorts import build_cohort
from ipev_agent.cdm.features import extract_features, has_concepts
from ipev_agent.cdm.population import entered_by_index
from tests.ipev.simulation.extracted import connect, samples, within_chance

FEMALE = 8532


def falls_at_every_step(counts):
    return all(after < before for before, after in pairwise(counts))


def features(network, site, study, sample):
    with connect(network, site) as cdm:
        return extract_features(cdm, sample.entries, study.features)


@pytest.mark.parametrize(
    ("site", "incidence", "age", "sd", "female"),
    [
        ("commercial", 0.016, 53, 8, 0.46),
        ("medicaid", 0.041, 50, 12, 0.64),
        ("medicare", 0.074, 73, 6, 0.48),
        ("all-ages", 0.047, 63, 13, 0.48),
        ("ehr", 0.023, 58, 12, 0.49),
    ],
)
def test_heart_failure_sites_are_the_papers(simulated, site, incidence, age, sd, female):
    network = simulated("hf-t2dm")
    target, by_outcome = samples(network, site, read_study(network.study))
    sample = by_outcome["heart-failure"]
    ages = sample.entries["age"].to_numpy()

    assert falls_at_every_step(target.attrition)
    assert falls_at_every_step(
        sample.remaining[step] for step in ("washout", "prior_outcome", "time_at_risk")
    )
    assert len(ages) == pytest.approx(network.people[site], rel=0.03)
    assert (ages.mean(), ages.std()) == pytest.approx((age, sd), abs=0.5)
    assert within_chance(sample.entries["gender_concept_id"].to_numpy() == FEMALE, female)
    assert within_chance(sample.outcome, incidence)


@pytest.mark.parametrize("name", study_names())
def test_the_vocabulary_has_every_concept_that_a_cohort_names(name):
    texts = [path.read_text("utf-8") for path in study_folder(name).glob("cohorts/*.json")]
    named = {int(id_) for id_ in re.findall(r'"CONCEPT_ID": (\d+)', "".join(texts))}
    assert named and named <= load_vocabulary().position.keys()


def test_outcomes_follow_the_true_risk(simulated):
    network = simulated("hf-t2dm")
    sample = samples(network, "ehr", read_study(network.study))[1]["heart-failure"]
    fifths = np.array_split(np.argsort(sample.true_risk), 5)
    assert all(within_chance(sample.outcome[r], sample.true_risk[r].mean()) for r in fifths)
    fit = LogisticRegression(C=1e6).fit(logit(sample.true_risk)[:, None], sample.outcome)
    assert fit.coef_.item() == pytest.approx(1, abs=0.15)


def test_every_analysis_of_the_heart_failure_study_fires(simulated):
    network = simulated("hf-t2dm")
    study = read_study(network.study)
    sample = samples(network, "all-ages", study)[1]["heart-failure"]
    found = features(network, "all-ages", study, sample)
    assert set(found.ids % 1000) == {analysis.id for analysis in study.features.selected()}
    assert 170 < found.values.nnz / len(sample.outcome) < 230
    # Groups that nobody is recorded with: heart disease, and the ATC class of diuretics.
    assert {321588210, 21601461410} <= set(found.ids)


@pytest.mark.slow
def test_the_lasso_lies_between_age_and_sex_and_the_truth(simulated):
    network = simulated("hf-t2dm", 150_000)
    study = read_study(network.study)
    sample = samples(network, "all-ages", study)[1]["heart-failure"]
    found = features(network, "all-ages", study, sample)
    values = found.values.multiply(1 / found.values.max(axis=0).toarray().clip(min=1)).tocsr()
    age_sex = values[:, np.isin(found.ids % 1000, (1, 2))]
    train, test = np.array_split(np.arange(len(sample.outcome)), 2)

    def auroc(model, columns):
        model.fit(columns[train], sample.outcome[train])
        return roc_auc_score(sample.outcome[test], model.predict_proba(columns[test])[:, 1])

    full = auroc(ipev.LassoCV(cv=3), values)
    assert auroc(LogisticRegression(C=1e6), age_sex) + 0.05 < full
    assert full < roc_auc_score(sample.outcome[test], sample.true_risk[test]) + 0.005


@pytest.mark.parametrize(
    ("site", "incidence", "subgroups"),
    [
        ("us-west", 0.146, (0.177, 0.173, 0.180)),
        ("uk", 0.442, (0.107, 0.072, 0.009)),
        pytest.param("us-east", 0.220, (0.265, 0.083, 0.075), marks=pytest.mark.slow),
        pytest.param("korea", 0.158, (0.206, 0.016, 0.004), marks=pytest.mark.slow),
        pytest.param("finland", 0.218, (0.236, 0.058, 0.032), marks=pytest.mark.slow),
    ],
)
def test_opioid_sites_are_the_papers(simulated, site, incidence, subgroups):
    network = simulated("prolonged-opioid-use")
    study = read_study(network.study)
    target, by_outcome = samples(network, site, study)
    sample = by_outcome["prolonged-opioid-use"]
    assert falls_at_every_step(target.attrition)
    assert within_chance(sample.outcome, incidence)
    with connect(network, site) as cdm:
        for definition, share in zip(study.subgroups.values(), subgroups, strict=True):
            members = entered_by_index(sample.entries, build_cohort(cdm, definition).rows)
            assert within_chance(members, share)
        wider = build_cohort(cdm, study.validation_targets["no-post-index-criteria"]).rows
    assert set(target.rows["subject_id"].to_pylist()) < set(wider["subject_id"].to_pylist())


def test_the_late_site_is_on_the_roster_but_contributes_nothing(simulated):
    network = simulated("prolonged-opioid-use")
    study = read_study(network.study)
    assert set(study.sites) == set(network.sites)
    assert set(study.sites) - set(study.contributors) == set(network.late) == {"us-east"}


def test_the_full_depression_study_has_840_models_and_the_cut_the_same_settings():
    folder = study_folder("depression")
    full, cut = read_study(folder / "full.yaml"), read_study(folder / "study.yaml")
    developers = sum("develop" in site.roles for site in full.sites.values())
    assert len(full.outcomes) * len(full.splits) * developers == 840
    differing = {key for key, value in full if getattr(cut, key) != value}
    assert differing == {"name", "outcomes", "compare_designs"}
    assert len(cut.compare_designs.designs) == 8


def test_noise_outcomes_have_one_risk_for_everyone(simulated):
    network = simulated("depression", 8000)
    cohorts = network.study.parent / "cohorts"
    noise = {
        name: read_definition(cohorts / f"{name}.json") for name in ("noise-common", "noise-rare")
    }
    by_outcome = samples(network, "commercial", read_study(network.study), noise)[1]
    for sample, share in zip(by_outcome.values(), (0.04, 0.004), strict=True):
        assert len(set(sample.true_risk)) == 1
        assert sample.outcome.any() and within_chance(sample.outcome, share)


@pytest.mark.slow
def test_the_depression_site_has_the_papers_conditions_and_outcomes(simulated):
    network = simulated("depression", 150_000)
    study = read_study(network.study.with_name("full.yaml"))
    target, by_outcome = samples(network, "commercial", study)
    events = [174, 184, 297, 380, 491, 509, 985, 1494, 1661, 2577, 2628, 2722, 3046, 3120, 4170]
    events += [6117, 10_221, 10_672, 14_875, 19_754, 20_806]
    assert falls_at_every_step(target.attrition)
    for (name, sample), count in zip(by_outcome.items(), events, strict=True):
        assert within_chance(sample.outcome, count / 500_000), name
    assert falls_at_every_step(by_outcome["insomnia"].remaining.values())

    with connect(network, "commercial") as cdm:
        has = has_concepts(cdm, by_outcome["seizure"].entries, study.table1, -365, 0)
    assert [100 * carriers.mean() for carriers in has.values()] == pytest.approx(
        [21.1, 60.1, 41.3, 15.9, 0.0, 10.5, 8.9, 24.7, 9.2, 23.3], abs=1.5
    )
