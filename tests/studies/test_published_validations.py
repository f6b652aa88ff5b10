"""RCRI's and COVER's validation studies, imported with no edit and run on generated CDMs."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ipev
from ipev.formats.specification import import_study
from tests.ipev.formats.test_published_models import folder_of, plain_risks, read
from tests.studies.published_cdm import definitions_in, write_cover, write_rcri

pytestmark = pytest.mark.slow

STUDIES = {
    "rcri": SimpleNamespace(
        package="RCRIvalidation", write=write_rcri, models=3, periods=31, score="original_rcri"
    ),
    "cover": SimpleNamespace(
        package="PandemicPrediction", write=write_cover, models=6, periods=14, score="sato"
    ),
}


@pytest.fixture(scope="module", params=STUDIES)
def study(request, reference, tmp_path_factory):
    name, about = request.param, STUDIES[request.param]
    folder = tmp_path_factory.mktemp(name)
    path = reference / "specifications" / about.package / "inst/study_execution_jsons"
    specification = read(path / "validation.json")
    sites = {site: folder / f"cdm-{name}-{site}" for site in ("north", "south")}
    truth = {site: about.write(specification, sites[site], seed) for seed, site in enumerate(sites)}
    import_study(path / "validation.json", name, folder / "study")
    return SimpleNamespace(
        **vars(about), folder=folder, specification=specification, sites=sites, truth=truth
    )


@pytest.fixture(scope="module")
def metrics(study):
    found = ipev.run(study.folder / "study/study.yaml", study.sites, study.folder / "out").metrics
    return found[~found["recalibrated"]].set_index(["model", "validated_at", "group"]).sort_index()


@pytest.fixture(scope="module")
def expected(study, reference):
    """The outcomes and risks behind each row of the metrics, from the generator's truth."""
    cells = {}
    for (name, outcome), periods in validations_in(study.specification).items():
        for site, truth in study.truth.items():
            risk = plain_risks(folder_of(reference, name), truth.covariates)
            day = truth.outcome_days[outcome]
            model = name.lower().replace("_", "-")
            for group, (start, end) in {"target": ("1900-01-01", "2100-01-01"), **periods}.items():
                days_left = (np.datetime64(end) - truth.index).astype(int)
                rows = (truth.index >= np.datetime64(start)) & (days_left > 0) & ~(day < 0)
                cells[model, site, group] = (day <= np.minimum(30, days_left))[rows], risk[rows]
    return cells


def validations_in(specification):
    """The periods of each model and its outcome."""
    found = {}
    for module in specification["moduleSpecifications"]:
        for design in module["settings"].get("validationList", []):
            dates = design["restrictPlpDataSettings"]
            start, end = (pd.Timestamp(dates[it]) for it in ("studyStartDate", "studyEndDate"))
            for model in design["plpModelList"]:
                key = Path(model["modelFolder"]).name, design["outcomeId"]
                period = {f"{start:%Y-%m}-to-{end:%Y-%m}": (start.date(), end.date())}
                found.setdefault(key, {}).update(period)
    return found


def band(count):
    """These studies have periods, so their bands above 20 are 20 wide."""
    assert count > 10
    return 15 if count <= 20 else (count - 1) // 20 * 20 + 10


def auroc(outcome, risk):
    """With at most four different risks, it is that of the banded table."""
    if len(set(risk)) > 4:
        return roc_auc_score(outcome, risk)
    table = pd.DataFrame({"outcome": outcome, "risk": risk}).value_counts().reset_index()
    return roc_auc_score(table["outcome"], table["risk"], sample_weight=table["count"].map(band))


def test_the_whole_target_and_every_period_have_metrics(study, metrics, expected):
    assert len(expected) == study.models * len(study.sites) * (1 + study.periods)
    assert metrics["status"].to_dict() == dict.fromkeys(expected, "ok")
    assert metrics[["auroc", "auprc", "brier", "calibration_slope"]].notna().all(axis=None)


def test_counts_are_the_bands_of_the_true_ones(metrics, expected):
    found = {row.Index: (row.patients, row.events) for row in metrics.itertuples()}
    assert found == {cell: (band(len(y)), band(y.sum())) for cell, (y, _) in expected.items()}


def test_each_auroc_is_that_of_the_true_outcomes_and_risks(metrics, expected):
    true = {cell: auroc(*rows) for cell, rows in expected.items()}
    assert metrics["auroc"].to_dict() == pytest.approx(true, abs=0.000051)


@pytest.mark.usefixtures("metrics")
def test_the_figure_over_time_is_written(study):
    written = (study.folder / "out/figures").glob("over-time.*")
    assert {it.suffix for it in written if it.stat().st_size} == {".svg", ".png", ".pdf"}


def test_a_published_score_predicts_straight_from_its_folder(study, reference, tmp_path):
    folder, truth = folder_of(reference, study.score), study.truth["north"]
    design = study.specification["moduleSpecifications"][-1]["settings"]["validationList"][0]
    target = tmp_path / "target.json"
    target.write_text(json.dumps(definitions_in(study.specification)[design["targetId"]]))

    found = ipev.load_model(folder).predict(study.sites["north"], target).sort_values("subject_id")

    np.testing.assert_array_equal(found["subject_id"], truth.person)
    np.testing.assert_array_equal(pd.to_datetime(found["cohort_start_date"]), truth.index)
    np.testing.assert_allclose(found["risk"], plain_risks(folder, truth.covariates), rtol=1e-9)
