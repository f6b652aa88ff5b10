"""Rows from Java Circe, for published definitions and for probes of single options."""

import re

import duckdb
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from ipev.formats.cohort_file import read_definition
from ipev_agent.cdm import sql
from ipev_agent.cdm.cohorts import COHORT_SCHEMA, build_cohort
from ipev_agent.cdm.connection import open_cdm
from ipev_agent.cdm.source import CdmSource
from ipev_agent.cdm.tables import VOCABULARY_TABLES
from ipev_protocol.atlas import CohortDefinition
from tests.agent.cdm.builders import rows_of
from tests.agent.cdm.postgres import postgres_cdm

SAMPLE = [
    "hf_target",
    "hf_outcome",
    "porpoise_target_cohort",
    "porpoise_outcome_cohort",
    "pl_36",
    "pl_876",
    "pl_921",
    "probe_censor_window",
    "probe_custom_era_override",
    "probe_text_contains",
]


@pytest.fixture(scope="module", params=["duckdb", "postgresql"])
def wide(request, reference, tmp_path_factory):
    if request.param == "duckdb":
        with open_cdm(CdmSource(location=str(reference / "cdm/wide"), threads=1)) as cdm:
            yield cdm
        return
    admin_url = request.getfixturevalue("postgres_admin_url")
    with (
        postgres_cdm(admin_url, reference / "cdm/wide", tmp_path_factory.mktemp("pw")) as database,
        open_cdm(database.source) as cdm,
    ):
        yield cdm


def definition_named(reference, name):
    return read_definition(reference / f"cohorts/definitions/{name}.json.gz")


def every_name(reference):
    paths = (reference / "cohorts/definitions").iterdir()
    names = sorted(path.name.removesuffix(".json.gz") for path in paths)
    assert len(names) > 100
    return names


def assert_equals_circe(cdm, reference, name):
    expected = pq.read_table(
        reference / "cohorts/expected.parquet", filters=pc.field("name") == name
    )
    cohort = build_cohort(cdm, definition_named(reference, name))
    assert cohort.rows.schema == COHORT_SCHEMA
    rows = expected.select(COHORT_SCHEMA.names).to_pylist()
    assert rows_of(cohort) == sorted(tuple(row.values()) for row in rows), name
    assert cohort.attrition[-1] >= len(set(expected["subject_id"].to_pylist())), name


@pytest.mark.parametrize("name", SAMPLE)
def test_cohort_equals_circe(wide, reference, name):
    assert_equals_circe(wide, reference, name)


def test_an_untidy_csv_export_gives_the_same_cohorts(reference, tmp_path):
    for path in (reference / "cdm/wide").iterdir():
        names = ", ".join(f'"{name}" AS "{name.upper()}"' for name in pq.read_schema(path).names)
        target, layout = f"{path.stem.upper()}.csv.gz", "DELIMITER ';', DATEFORMAT '%Y-%m-%d 14:30'"
        if path.stem in VOCABULARY_TABLES:
            target, layout = f"{path.stem.upper()}.csv", "DELIMITER '\t', DATEFORMAT '%Y%m%d'"
        with duckdb.connect() as database:
            database.execute(
                f"COPY (SELECT {names} FROM '{path}') TO '{tmp_path / target}' ({layout})"
            )
    with open_cdm(CdmSource(location=tmp_path, threads=1)) as cdm:
        for name in ("hf_target", "porpoise_target_cohort", "probe_high_ratio"):
            assert_equals_circe(cdm, reference, name)


@pytest.mark.slow
def test_every_cohort_equals_circe(wide, reference):
    for name in every_name(reference):
        assert_equals_circe(wide, reference, name)


@pytest.mark.slow
def test_every_definition_survives_a_dump_and_knows_its_tables(reference):
    for name in every_name(reference):
        definition = definition_named(reference, name)
        dumped = definition.model_dump_json()
        assert CohortDefinition.model_validate_json(dumped).model_dump_json() == dumped
        assert definition.describe()[0].startswith("Entry: ")
        steps = sql.cohort_sql(definition.logic()).steps
        in_sql = set(re.findall(r"@cdm\.(\w+)", steps.lower()))
        assert definition.tables() - VOCABULARY_TABLES == in_sql, name
