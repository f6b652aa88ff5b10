import traceback

import pytest

from ipev_agent.cdm.connection import open_cdm
from ipev_agent.cdm.source import CdmSource
from ipev_protocol.errors import Code, StepError
from tests.agent.cdm.builders import atlas, cohort_rows, day
from tests.agent.cdm.postgres import postgres_cdm

EVERYONE = atlas({"ObservationPeriod": {}})
ROWS = [(1, day(0), day(100)), (2, day(0), day(100))]


@pytest.fixture
def database(postgres_admin_url, tiny_folder, tmp_path):
    with postgres_cdm(postgres_admin_url, tiny_folder, tmp_path) as made:
        yield made


def rows_from(source):
    with open_cdm(source) as cdm:
        return cohort_rows(cdm, EVERYONE)


def test_passwords(database, monkeypatch):
    source = database.source.model_copy(update={"password_file": None})
    monkeypatch.setenv("IPEV_CDM_PASSWORD", database.password)
    assert rows_from(source) == ROWS
    wrong = "not-" + "this-one"
    monkeypatch.setenv("IPEV_CDM_PASSWORD", wrong)
    with pytest.raises(StepError, match="password authentication failed") as failure:
        rows_from(source)
    assert failure.value.code == Code.CDM_UNREACHABLE
    assert wrong not in "".join(traceback.format_exception(failure.value))
    assert rows_from(database.source) == ROWS


def test_schemas_are_found_or_listed(database):
    assert rows_from(database.source.model_copy(update={"cdm_schema": None})) == ROWS
    with pytest.raises(StepError, match=r"omop has no table person\. These schemas have one: cdm"):
        rows_from(CdmSource(location=database.url, cdm_schema="omop"))


def test_an_unreadable_table_is_never_taken_for_an_empty_one(database):
    database.as_admin(f"REVOKE SELECT ON cdm.death FROM {database.name}; DROP TABLE cdm.specimen")
    with open_cdm(database.source) as cdm:
        assert cohort_rows(cdm, atlas({"Specimen": {}})) == []
        assert cdm.columns("death") == set()
        assert "SELECT on the table" in cdm.problem("death")
        with pytest.raises(StepError, match="may not read"):
            cohort_rows(cdm, atlas({"Death": {}}))


def test_upper_case_names_and_loose_types(database):
    database.as_admin(
        """ALTER TABLE cdm.observation_period
            ALTER observation_period_start_date TYPE timestamp
                USING observation_period_start_date + time '14:30',
            ALTER observation_period_end_date TYPE int USING 20200410,
            ALTER person_id TYPE numeric;
        ALTER TABLE cdm.observation_period RENAME person_id TO "PERSON_ID";
        ALTER TABLE cdm.observation_period RENAME TO "OBSERVATION_PERIOD" """
    )
    assert rows_from(database.source) == ROWS


def test_a_scratch_schema_serves_a_role_without_temp_and_is_left_clean(database):
    database.as_admin(
        f"""REVOKE TEMP ON DATABASE {database.name} FROM {database.name};
        CREATE SCHEMA "Scratch" AUTHORIZATION {database.name};
        SET ROLE {database.name}; CREATE TABLE "Scratch".keep (n int)"""
    )
    with pytest.raises(StepError, match=r"TEMP on the database.*--scratch-schema"):
        rows_from(database.source)

    def left():
        query = """SELECT relname FROM pg_class WHERE relnamespace = '"Scratch"'::regnamespace"""
        return {name for (name,) in database.as_admin(query)} - {"keep"}

    source = CdmSource(location=database.url, scratch_schema="Scratch")
    with pytest.raises(StepError, match="query failed"), open_cdm(source) as cdm:
        cdm.execute("SELECT person_id INTO #codesets FROM @cdm.person")
        assert rows_from(source) == ROWS
        assert cdm.fetch("SELECT * FROM #codesets").num_rows == 2
        cdm.execute("SELECT 1 / 0 AS n INTO #broken FROM @cdm.person")
    assert left() == set()

    with pytest.raises(StepError, match="was lost") as failure, open_cdm(source) as cdm:
        cdm.execute("SELECT person_id INTO #people FROM @cdm.person")
        own = cdm.engine.connection.info.backend_pid
        database.as_admin(f"SELECT pg_terminate_backend({own}, 5000)")
        cdm.fetch("SELECT * FROM #people")
    assert failure.value.code == Code.CDM_UNREACHABLE
    assert left()
    assert rows_from(source) == ROWS
    assert left() == set()
    database.as_admin('SELECT * FROM "Scratch".keep')


def test_the_fingerprint_changes_with_a_refresh(database):
    def fingerprint():
        with open_cdm(database.source) as cdm:
            cohort_rows(cdm, EVERYONE)
            return cdm.fingerprint()

    first = fingerprint()
    database.as_admin("VACUUM ANALYZE cdm.person")
    assert fingerprint() == first
    database.as_admin("UPDATE cdm.person SET year_of_birth = 1981")
    assert fingerprint() != first


def test_limits_reach_the_server(database):
    with open_cdm(CdmSource(location=database.url + "&threads=2&memory=1GiB")) as cdm:
        names = ("max_parallel_workers_per_gather", "work_mem")
        query = ", ".join(f"current_setting('{name}') AS {name}" for name in names)
        assert list(cdm.fetch(f"SELECT {query}").to_pylist()[0].values()) == ["1", "64MB"]


def test_nested_loops_are_kept_only_over_an_index(database):
    database.as_admin(
        "INSERT INTO cdm.death (person_id) SELECT generate_series(1, 20000); ANALYZE cdm.death"
    )

    def allows_loops(condition):
        with open_cdm(database.source) as cdm:
            cdm.fetch(f"SELECT d.death_date FROM @cdm.person p JOIN @cdm.death d ON {condition}")
            return cdm.engine.connection.execute("SHOW enable_nestloop").fetchall() == [("on",)]

    assert not allows_loops("d.person_id < p.person_id")
    database.as_admin("CREATE INDEX ON cdm.death (person_id)")
    assert allows_loops("d.person_id = p.person_id")
