import logging
import signal
import traceback
from datetime import date

import pytest

from ipev_agent.cdm.connection import open_cdm, remove_leftovers
from ipev_agent.cdm.engines import interruptions
from ipev_agent.cdm.source import CdmSource
from ipev_agent.cdm.sql import translate
from ipev_protocol.document import digest_of
from ipev_protocol.errors import Code, PassingTrouble, StepError, Trouble
from tests.agent.cdm.builders import atlas, cohort_rows, day
from tests.agent.cdm.postgres import kill_a_run, own_cluster, postgres_cdm

EVERYONE = atlas({"ObservationPeriod": {}})
SLEEP = "SELECT pg_sleep(100) FROM #people"
ROWS = [(1, day(0), day(100)), (2, day(0), day(100))]


@pytest.fixture
def database(postgres_admin_url, tiny_folder, tmp_path):
    with postgres_cdm(postgres_admin_url, tiny_folder, tmp_path) as made:
        yield made


@pytest.fixture
def scratch_url(database):
    database.as_admin(f"CREATE SCHEMA scratch AUTHORIZATION {database.name}")
    return f"{database.url}&scratch_schema=scratch"


def in_scratch(database):
    query = "SELECT relname FROM pg_class WHERE relnamespace = 'scratch'::regnamespace"
    return {name for (name,) in database.as_admin(query)}


def fingerprint_of(database):
    with open_cdm(database.source) as cdm:
        cohort_rows(cdm, EVERYONE)
        return cdm.fingerprint()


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


@pytest.mark.slow
@pytest.mark.parametrize("is_this_machine", [True, False])
def test_what_a_run_left_when_killed_in_a_query_is_dropped(
    database, scratch_url, is_this_machine, monkeypatch, tmp_path
):
    source = CdmSource(location=scratch_url)
    with open_cdm(source) as alive:
        alive.execute("SELECT person_id INTO #people FROM @cdm.person")
        live = in_scratch(database)
        kill_a_run(scratch_url, SLEEP, database.await_sleeper)
        assert len(in_scratch(database) - live) == 2
        if not is_this_machine:
            monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
            (people,) = (name for name in in_scratch(database) - live if name.endswith("people"))
            with database.locking(f"scratch.{people}"):  # Granted once its query has ended.
                pass
        assert remove_leftovers(source) == []
        assert in_scratch(database) == live
    database.as_admin("DROP TABLE cdm.person")  # No view stands in a refresh's way.


@pytest.mark.slow
def test_ctrl_c_in_a_query_passes_and_leaves_nothing(database, scratch_url):
    errors = kill_a_run(scratch_url, SLEEP, database.await_sleeper, signal.SIGINT)
    assert errors.endswith("KeyboardInterrupt\n") and in_scratch(database) == set()


def test_only_ipevs_leftovers_are_dropped_and_those_that_stay_are_named(database, scratch_url):
    stuck = "ipev_20200101_0123456789ab_entries"
    with database.locking("cdm.death") as other:
        alive = f"ipev_{other.info.backend_pid}_cdm_person"
        database.as_admin(
            f"""SET ROLE {database.name}; SET search_path = scratch;
            CREATE TABLE ipev_2001_results (); CREATE VIEW {alive} AS SELECT 1;
            CREATE TABLE ipev_0_entries (); CREATE VIEW ipev_0_cdm_person AS SELECT 1;
            CREATE TABLE {stuck} (); CREATE VIEW theirs AS SELECT 1 FROM {stuck};
            RESET ROLE; DROP TABLE cdm.person"""
        )
        assert remove_leftovers(CdmSource(location=scratch_url)) == [f"scratch.{stuck}"]
    assert in_scratch(database) == {"ipev_2001_results", alive, stuck, "theirs"}


@pytest.mark.parametrize(
    "use",
    [
        lambda cdm: cdm.columns("death"),
        lambda cdm: cdm.fetch("SELECT person_id FROM @cdm.person"),
        lambda cdm: cdm.execute("SELECT person_id INTO #people FROM @cdm.person"),
        lambda cdm: cdm.fingerprint(),
    ],
)
def test_a_lock_is_waited_for_aloud_and_up_to_a_limit(database, monkeypatch, caplog, use):
    monkeypatch.setattr(interruptions, "LOCK_SECONDS", 0.01)
    caplog.set_level(logging.INFO)
    with open_cdm(database.source) as cdm:
        cdm.columns("person")
        with database.locking("cdm.person, cdm.death") as refresh:
            with pytest.raises(PassingTrouble, match="locked") as raised:
                use(cdm)
            assert raised.value.trouble == Trouble.CDM_BUSY
            assert caplog.text.count("is locked. Waiting") == 1
            logger = logging.getLogger(interruptions.__name__)
            monkeypatch.setattr(logger, "filters", [lambda _: refresh.commit()])
            use(cdm)
    assert caplog.text.count("for their fingerprint") <= 1


@pytest.mark.parametrize("stored_type", ["date", "timestamp", "timestamptz", "text"])
def test_infinite_dates_are_the_first_and_the_last_day(database, stored_type):
    start, end = "observation_period_start_date", "observation_period_end_date"
    database.as_admin(
        f"""ALTER TABLE cdm.observation_period
            ALTER {start} TYPE {stored_type}, ALTER {end} TYPE {stored_type};
        UPDATE cdm.observation_period SET {end} = 'infinity' WHERE person_id = 1;
        UPDATE cdm.observation_period SET {start} = '-infinity' WHERE person_id = 2;
        INSERT INTO cdm.observation_period (person_id, {end}) VALUES (3, '12000-01-01')"""
    )
    with open_cdm(database.source) as cdm:
        assert cohort_rows(cdm, EVERYONE) == [(1, day(0), date.max), (2, date.min, day(100))]
        odd = cdm.fetch(f"SELECT {start}, {end} FROM @cdm.observation_period WHERE person_id = 3")
        assert list(odd.to_pylist()[0].values()) == [None, date.max]
        assert cdm.fingerprint()


@pytest.mark.parametrize("stored_type", ["NUMERIC", "DOUBLE PRECISION", "TEXT"])
def test_a_measured_value_of_nan_is_missing_and_above_no_limit(database, stored_type):
    database.as_admin(
        f"""DROP TABLE IF EXISTS cdm.measurement;
        CREATE TABLE cdm.measurement (person_id INT, value_as_number {stored_type});
        GRANT SELECT ON cdm.measurement TO PUBLIC;
        INSERT INTO cdm.measurement VALUES (1, 'NaN'), (2, '7.5')"""
    )
    with open_cdm(database.source) as cdm:
        above = cdm.fetch("SELECT person_id FROM @cdm.measurement WHERE value_as_number > 5")
    assert above["person_id"].to_pylist() == [2]


def test_the_fingerprint_changes_with_a_refresh(database):
    first = fingerprint_of(database)
    database.as_admin("VACUUM ANALYZE cdm.person")
    database.as_admin("VACUUM FULL FREEZE cdm.person")
    database.as_admin("SELECT pg_stat_reset()")
    assert fingerprint_of(database) == first
    with open_cdm(database.source) as cdm:
        seen = {cdm.fingerprint()}
        for change in (
            "UPDATE cdm.person SET year_of_birth = 1980 + person_id",
            "UPDATE cdm.person SET person_id = 3 - person_id",
        ):
            database.as_admin(change)
            seen.add(cdm.fingerprint())
    database.as_admin("TRUNCATE cdm.person")
    assert len({*seen, first, fingerprint_of(database)}) == 4


def test_a_fingerprint_made_from_counts_of_writes_stays_valid(database):
    """As the releases before 0.3 made it."""
    counts = database.as_admin(
        """SELECT relid, n_tup_ins, n_tup_upd, n_tup_del FROM pg_stat_user_tables
        WHERE schemaname IN ('cdm', 'vocab')"""
    )
    periods = {"periods": 2, "last_day": day(100)}
    stored = digest_of(sorted([*map(str, counts), str(periods), "v5.0 01-JAN-20"]))
    with open_cdm(database.source) as cdm:
        assert cdm.has_fingerprint(stored) and cdm.has_fingerprint(cdm.fingerprint())
        database.as_admin("UPDATE cdm.person SET year_of_birth = 1981")
        assert not cdm.has_fingerprint(stored)


@pytest.mark.slow
def test_a_crash_is_no_refresh(tiny_folder, tmp_path):
    with (
        own_cluster() as (admin_url, crash),
        postgres_cdm(admin_url, tiny_folder, tmp_path) as made,
    ):
        tables = "SELECT relid::regclass::text FROM pg_stat_user_tables"
        made.as_admin(";".join(f"ALTER TABLE {t} SET LOGGED" for (t,) in made.as_admin(tables)))
        first = fingerprint_of(made)
        crash()
        assert made.as_admin("SELECT MAX(n_tup_ins) FROM pg_stat_user_tables") == [(0,)]
        assert fingerprint_of(made) == first
        made.as_admin("UPDATE cdm.person SET year_of_birth = 1981")
        crash()
        assert fingerprint_of(made) != first


@pytest.mark.parametrize("wait", [0, 0.05])
def test_a_query_that_fails_after_some_rows_is_no_short_result(database, wait):
    """The failure arrives with the last rows, or while the client waits."""
    query = f"""SELECT 1 / (5000 - n) AS share, pg_sleep(CASE n WHEN 4999 THEN {wait} ELSE 0 END)
        FROM generate_series(1, 6000) n"""
    with open_cdm(database.source) as cdm:
        with pytest.raises(StepError, match="22012"):
            cdm.fetch(query)
        assert cohort_rows(cdm, EVERYONE) == ROWS


def test_a_fixed_date_is_worked_out_once_and_not_for_each_row(database):
    query = "SELECT 1 FROM cdm.death WHERE death_date > DATEFROMPARTS(2020, 2, 29)"
    (translated,) = translate(query, "postgresql")
    assert "death_date > '2020-02-29'::date" in str(database.as_admin(f"EXPLAIN {translated}"))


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
