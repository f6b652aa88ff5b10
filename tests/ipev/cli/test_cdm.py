import json
from datetime import date

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from ipev.cli.cdm import app
from ipev_protocol.errors import IpevError
from tests.agent.cdm.builders import atlas, condition, day, period, person, write_cdm


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def site(tmp_path):
    adults = {"Type": "ALL", "DemographicCriteriaList": [{"Age": {"Op": "gte", "Value": 18}}]}
    rules = [{"name": "Adults [bold]", "expression": adults}]
    definition = atlas({"ConditionOccurrence": {}}, InclusionRules=rules)
    (tmp_path / "cohort.json").write_text(json.dumps(definition), encoding="utf-8")
    return write_cdm(
        tmp_path / "cdm",
        person=[person(1), person(2, born=2010)],
        observation_period=[period(1, 0, 100), period(2, 0, 100)],
        condition_occurrence=[condition(1, 7, 5), condition(2, 7, 6)],
        concept=[{"concept_id": 8507, "concept_name": "MALE"}],
    )


def test_a_cohort_and_then_its_features(site, tmp_path):
    rows, covariates = tmp_path / "out/rows.parquet", tmp_path / "out/covariates.parquet"
    result = run("cohort", site, tmp_path / "cohort.json", "--out", rows, "--threads", 1)
    assert "2  With an entry event\n          1  Adults [bold]\n" in result.stdout
    assert pq.read_table(rows).to_pylist() == [
        {"subject_id": 1, "cohort_start_date": date(2020, 1, 6), "cohort_end_date": day(100)}
    ]
    settings = tmp_path / "settings.json"
    settings.write_text('{"DemographicsGender": true}', encoding="utf-8")
    run("features", site, "--cohort", rows, "--settings", settings, "--out", covariates)
    assert pq.read_table(covariates)["covariate_id"].to_pylist() == [8507001]


def test_check_fails_only_on_a_blocking_problem(site, reference):
    assert run("check", reference / "cdm/gibleed").exit_code == 0
    (site / "observation_period.parquet").unlink()
    result = run("check", site)
    assert result.exit_code == 1
    assert "observation_period" in result.stdout


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("cdm/death.parquet", [], "read as a table of the CDM"),
        ("cohort.json", [], "written as Parquet"),
        ("rows.parquet", ["--memory", "lots"], "such as 500MB or 8GB"),
        ("rows.parquet", ["--cdm-schema", "a; b"], "schema's name"),
    ],
)
def test_bad_options_are_explained(site, tmp_path, out, options, message):
    with pytest.raises(IpevError, match=message):
        run("cohort", site, tmp_path / "cohort.json", "--out", tmp_path / out, *options)
