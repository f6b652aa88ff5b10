"""Whole studies on data that we did not write."""

import duckdb
import numpy as np
import pytest
from typer.testing import CliRunner

import ipev
from ipev.cli.agent import app
from ipev.formats.cohort_set import CohortSet
from ipev.formats.r_json import read_json
from ipev.formats.specification import import_study
from ipev.formats.study_file import read_study
from ipev_agent.cdm.cohorts import build_cohort
from ipev_agent.cdm.connection import open_cdm
from ipev_agent.cdm.entries import target_entries
from ipev_agent.cdm.population import study_population
from ipev_agent.cdm.source import CdmSource
from ipev_agent.steward import actions
from ipev_agent.store.site import open_site
from ipev_protocol.study.designs import NAMED_DESIGNS
from tests.agent.cdm.postgres import postgres_cdm
from tests.agent.conftest import CarriedSite, invitation

SITES = ["site-0", "site-1", "site-2"]


def split_gibleed(reference, folder, save=lambda rows, stem: rows.write_parquet(f"{stem}.parquet")):
    """Three sites, by the remainder of the person's id."""
    for number, site in enumerate(SITES):
        (folder / site).mkdir(parents=True)
        for file in (reference / "cdm" / "gibleed").glob("*.parquet"):
            rows = duckdb.read_parquet(str(file))
            own = rows.filter(f"person_id % 3 = {number}") if "person_id" in rows.columns else rows
            save(own, folder / site / file.stem)
    return {site: folder / site for site in SITES}


@pytest.fixture(scope="module")
def studies(reference):
    return reference.parent / "studies" / "gibleed"


@pytest.fixture(scope="module")
def sites(reference, tmp_path_factory):
    return split_gibleed(reference, tmp_path_factory.mktemp("gibleed"))


def raw(metrics, **where):
    chosen = metrics[~metrics["recalibrated"]]
    for column, value in where.items():
        chosen = chosen[chosen[column] == value]
    return chosen


def test_populations_equal_those_of_ohdsis_sql(studies, sites):
    study, counts = read_study(studies / "study.yaml"), []
    for folder in sites.values():
        with open_cdm(CdmSource(location=str(folder))) as cdm:
            entries = target_entries(cdm, build_cohort(cdm, study.target).rows)
            outcomes = build_cohort(cdm, study.outcomes["gi-bleed"]).rows
        population = study_population(entries, outcomes, study.population)
        counts.append((len(population.rows), population.outcome.sum()))
    assert counts == [(847, 161), (843, 148), (888, 170)]


def test_the_study_gives_two_full_matrices(studies, sites, tmp_path):
    metrics = ipev.run(studies / "study.yaml", sites, tmp_path).metrics
    for feature_set in ("all", "age_sex"):
        cells = raw(metrics, feature_set=feature_set)
        assert cells.pivot(index="developed_at", columns="validated_at", values="auroc").shape == (
            3,
            3,
        )
        assert set(cells["status"]) == {"ok"}
        assert (
            cells["rows"] == np.where(cells.developed_at == cells.validated_at, "test", "all")
        ).all()
    external = raw(metrics, feature_set="all", rows="all")
    # scikit-learn's lay between 0.58 and 0.66 over four other splits. One standard error is 0.023.
    assert external["auroc"].between(0.557, 0.683).all()
    assert set(zip(external.validated_at, external.patients, external.events, strict=True)) == {
        ("site-0", 845, 165),
        ("site-1", 845, 145),
        ("site-2", 885, 165),
    }


def test_the_held_releases_fit_on_one_screen(studies, sites, tmp_path):
    source = CdmSource(location=str(sites["site-0"]), threads=1)
    actions.join(tmp_path, invitation(), source, policy={"hold_releases": True}, offline=True)
    with open_site(tmp_path) as site:
        carried, draft = CarriedSite(site, tmp_path, cdm=None), read_study(studies / "study.yaml")
        parts = ("target", "outcomes", "population", "features", "design", "seed")
        carried.approved(**{part: getattr(draft, part) for part in parts})
        carried.run()
    lines = (
        CliRunner(env={"IPEV_AGENT_FOLDER": str(tmp_path)})
        .invoke(app, ["review"])
        .output.splitlines()
    )
    assert len(lines) <= 24 and max(map(len, lines)) <= 100
    assert sum(line.startswith("  847 people, 161 with the outcome") for line in lines) == 3


@pytest.mark.slow
def test_the_metrics_do_not_depend_on_the_run_or_the_engine(
    reference, studies, sites, postgres_admin_url, tmp_path
):
    def metrics_csv(name, cdms):
        ipev.run(studies / "study.yaml", cdms, tmp_path / name)
        return (tmp_path / name / "metrics.csv").read_bytes()

    as_csv = split_gibleed(
        reference, tmp_path / "csv", lambda rows, stem: rows.write_csv(f"{stem}.csv")
    )
    expected = metrics_csv("parquet", sites)
    with postgres_cdm(postgres_admin_url, sites["site-1"], tmp_path) as database:
        assert (
            metrics_csv("mixed", sites | {"site-0": as_csv["site-0"], "site-1": database.url})
            == expected
        )


@pytest.mark.slow
def test_the_cross_site_study_gives_15_models_at_each_site(studies, sites, tmp_path):
    metrics = ipev.run(studies / "cross-site.yaml", sites, tmp_path).metrics
    models = metrics[metrics["feature_set"] != "age_sex"]
    assert models.groupby(["developed_at", "model", "feature_set"]).ngroups == 45
    assert set(models["group"]) == {"target", "peptic-ulcer"}
    external = raw(models[models.developed_at != models.validated_at], group="target")
    assert set(raw(external, feature_set="union")["rows"]) == {"test"}
    assert set(raw(external, feature_set="local")["rows"]) == {"test", "all"}
    union = raw(external, feature_set="union")
    withheld = union[union["auroc"].isna()]
    assert set(withheld["status"]) == {"few_risks"} and withheld["covariates"].max() <= 8
    assert len(withheld) < len(union) / 4
    assert metrics["recalibrated"].any()


@pytest.mark.slow
def test_the_design_study_gives_all_eight_designs(studies, sites, tmp_path):
    metrics = raw(ipev.run(studies / "designs.yaml", sites, tmp_path).metrics, feature_set="all")
    assert metrics.groupby("design").size().to_dict() == dict.fromkeys(NAMED_DESIGNS, 18)
    internal = metrics[metrics.developed_at == metrics.validated_at]
    assert set(zip(internal.design, internal.rows, strict=True)) == {
        (name, "train" if name == "none" else "test" if "test" in name else "cv")
        for name in NAMED_DESIGNS
    }
    is_small = metrics["covariates"] <= 8
    assert set(metrics["status"][~is_small]) == {"ok"}
    assert set(metrics["status"][is_small]) == {"ok", "few_risks"}


def test_the_strategus_template_goes_from_its_specification_to_a_heatmap(
    reference, sites, tmp_path
):
    template = reference / "specifications/StrategusStudyRepoTemplate"
    found = CohortSet(read_json(template / "inst/analysisSpecifications.json"))
    with open_cdm(CdmSource(location=str(reference / "cdm/gibleed"))) as cdm:
        people = [set(build_cohort(cdm, found.cohort(n)).rows[0].to_pylist()) for n in (1, 2, 3)]
    assert list(map(len, people)) == [1800, 830, 479]

    import_study(template, "template", tmp_path / "study")
    results = ipev.run(tmp_path / "study/study.yaml", sites, tmp_path / "out")
    assert (tmp_path / "out/figures/heatmap.png").exists()
    assert results.matrix(feature_set="age_sex").notna().to_numpy().sum() == 9
    # Its LASSO models keep two or three flags, and a few people have each rare combination.
    assert set(raw(results.metrics, feature_set="all")["status"]) <= {"ok", "few_risks"}
    assert len(results.models) == 6
