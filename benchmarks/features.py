"""Feature extraction against its floor: only fetching each entry's records from DuckDB.

Then the whole command on PostgreSQL against Parquet, if IPEV_TEST_POSTGRES has a superuser's URL.
That server must be on this machine and otherwise idle, since all of its CPU counts.

Run: python -m benchmarks.features [PEOPLE ...]
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import psutil
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.measuring import cpu_seconds, in_new_process
from ipev.simulation import simulate
from ipev_agent.cdm.connection import Cdm, open_cdm
from ipev_agent.cdm.entries import uploaded
from ipev_agent.cdm.features import extract_features, queries
from ipev_agent.cdm.source import CdmSource
from ipev_agent.rows.covariates import Covariates
from ipev_protocol.study.analyses import Shape
from ipev_protocol.study.features import NAMED_FEATURES, FeatureSettings
from tests.agent.cdm.postgres import postgres_cdm

SETTINGS = NAMED_FEATURES["heart_failure"]
REPEATS = 3
# For each table: records per person, the first concept id, and how many concepts there are.
TABLES = {
    "condition_occurrence": (150, 1_000_000, 12_000),
    "condition_era": (55, 1_000_000, 12_000),
    "drug_exposure": (85, 2_000_000, 15_000),
    "drug_era": (25, 3_000_000, 1_500),
    "procedure_occurrence": (85, 4_000_000, 10_000),
    "measurement": (75, 5_000_000, 2_000),
    "observation": (20, 6_000_000, 2_000),
}
INDEX_DATE = "DATE '2015-01-01' + CAST(hash(person_id) % 1500 AS INT)"


def make_cdm(folder: Path, people: int) -> None:
    """Claims-like records over three years, with skewed concepts that people repeat."""

    duckdb.sql("SET enable_progress_bar = false")

    def write(table: str, query: str) -> None:
        duckdb.sql(f"COPY ({query}) TO '{folder / table}.parquet'")

    write(
        "person",
        f"""SELECT person_id, index_date, 1930 + person_id % 60 AS year_of_birth,
        8507 + 25 * (person_id % 2) AS gender_concept_id, 0 AS ethnicity_concept_id
        FROM (SELECT range AS person_id, {INDEX_DATE} AS index_date FROM range({people}))""",
    )
    for table, (each, first, concepts) in TABLES.items():
        concept, start, end = queries.COLUMNS[table]
        extra = f", {start} + CAST(hash(n, 3) % 60 AS INT) AS {end}" if end else ""
        if table == "measurement":
            extra = ", (hash(n, 4) % 100) / 10 AS value_as_number, 2.0::DOUBLE AS range_low,"
            extra += " 8.0::DOUBLE AS range_high"
        draw = f"hash(person_id, hash(n, 1) % {each // 2}, {first}) % 1000000 / 1e6"
        write(
            table,
            f"""SELECT person_id,
                CAST({first} + floor({concepts} * pow({draw}, 5)) AS INT) AS {concept},
                {INDEX_DATE} + CAST(hash(n, 2) % 1100 AS INT) - 730 AS {start} {extra}
            FROM (SELECT range AS n, range // {each} AS person_id FROM range({people * each}))""",
        )
    write(
        "concept",
        """SELECT first + range AS concept_id, 'Concept ' || range AS concept_name, domain_id,
            'SNOMED' AS vocabulary_id, 'Ingredient' AS concept_class_id, 'S' AS standard_concept,
            range::TEXT AS concept_code, NULL::TEXT AS invalid_reason
        FROM range(12000),
            (VALUES (1000000, 'Condition'), (3000000, 'Drug')) v(first, domain_id)""",
    )
    write(
        "concept_ancestor",
        """SELECT DISTINCT first + range // step AS ancestor_concept_id,
            first + range AS descendant_concept_id, 1 AS min_levels_of_separation
        FROM range(12000), (VALUES (1000000), (3000000)) v(first),
            (VALUES (1), (3), (9), (27), (81), (243)) s(step)
        UNION ALL SELECT 441840, 1000000 + range, 3 FROM range(12000)
        UNION ALL SELECT scored, 1000000 + range, 1 FROM range(12000),
            (VALUES (316139, 1), (201820, 2), (316866, 3), (443392, 4)) v(scored, remainder)
            WHERE range % 50 = remainder""",
    )
    write("concept_relationship", "SELECT 1 concept_id_1, 1 concept_id_2, 'Is a' relationship_id")


def fetch_floor(cdm: Cdm, entries: pa.Table, settings: FeatureSettings) -> int:
    """One query for each table: row, concept and days before index, in the widest window."""
    fetched = 0
    with uploaded(cdm, entries):
        for table, (concept, start, end) in queries.COLUMNS.items():
            analyses = [analysis for analysis in settings.selected() if analysis.table == table]
            if not analyses:
                continue
            columns = [f"r.{concept}", *(queries.day_of(date) for date in (start, end) if date)]
            if any(analysis.shape is Shape.RANGE_GROUP for analysis in analyses):
                columns += ["r.value_as_number", "r.range_low", "r.range_high"]
            widest = queries.in_widest_window(analyses, settings)
            source = queries.records(table, settings.end_days, widest)
            for batch in cdm.batches(f"SELECT e.row_id, {', '.join(columns)} {source}"):
                fetched += batch.num_rows
    return fetched


def check(folder: Path, covariates: Covariates) -> None:
    """Count two analyses again, each with one plain query."""
    duckdb.sql("SET enable_progress_bar = false")
    joins = {
        102: """FROM '{0}/condition_occurrence.parquet' JOIN '{0}/person.parquet' USING (person_id),
            LATERAL (SELECT condition_concept_id AS concept)
            WHERE condition_start_date BETWEEN index_date - 365 AND index_date - 1""",
        412: """FROM '{0}/drug_era.parquet' JOIN '{0}/person.parquet' USING (person_id)
            JOIN '{0}/concept_ancestor.parquet' ON descendant_concept_id = drug_concept_id,
            LATERAL (SELECT ancestor_concept_id AS concept)
            WHERE drug_era_start_date < index_date AND drug_era_end_date >= index_date - 30""",
    }
    counts = np.bincount(covariates.values.indices)
    for analysis, join in joins.items():
        query = f"SELECT concept, COUNT(DISTINCT person_id) {join.format(folder)} GROUP BY 1"
        own = covariates.ids % 1000 == analysis
        found = dict(zip(covariates.concepts[own].tolist(), counts[own].tolist(), strict=True))
        assert found == dict(duckdb.sql(query).fetchall()), f"analysis {analysis} differs"


def measure(folder: Path) -> str:
    people = duckdb.sql(
        f"""SELECT person_id AS subject_id, index_date AS cohort_start_date
        FROM '{folder}/person.parquet'"""
    ).to_arrow_table()
    floors, extractions = [], []
    with open_cdm(CdmSource(location=str(folder), threads=1)) as cdm:
        extract_features(cdm, people.slice(0, 10), SETTINGS)  # Opens the files, loads the kernels.
        for _ in range(REPEATS):
            covariates = None
            started = time.process_time()
            fetched = fetch_floor(cdm, people, SETTINGS)
            floors.append(time.process_time() - started)
            covariates = extract_features(cdm, people, SETTINGS)
            extractions.append(time.process_time() - started - floors[-1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    check(folder, covariates)
    values = covariates.values
    size = values.data.nbytes + values.indices.nbytes + values.indptr.nbytes
    return (
        f"{people.num_rows:,} people, {fetched:,} records fetched, {values.nnz:,} values out: "
        f"{min(extractions):.2f} CPU s against a floor of {min(floors):.2f}, "
        f"ratio {min(extractions) / min(floors):.2f} (target 2); peak memory {peak / 1e9:.2f} GB, "
        f"{peak / size:.1f} times the matrix (target 3 at a million people)"
    )


def server_seconds(server: psutil.Process) -> float:
    time.sleep(0.5)  # A session's time passes to the server's first process once it has ended.
    return server.cpu_times().children_user + server.cpu_times().children_system


def find_server(url: str) -> psutil.Process | None:
    with psycopg.connect(url) as connection:
        pid = connection.info.backend_pid
        session = psutil.Process(pid) if psutil.pid_exists(pid) else None
        return session.parent() if session and session.name().startswith("postgres") else None


def compare_engines(url: str | None, options: argparse.Namespace, folder: Path) -> str:
    """`ipev cdm features` on a simulated study's largest site, for a role that only reads."""
    if not (url and (server := find_server(url))):
        return "PostgreSQL is left out: IPEV_TEST_POSTGRES names no server on this machine."
    network = simulate(options.study, folder, options.study_people, seed=options.seed)
    site = network.sites[max(network.people, key=network.people.__getitem__)]
    target = folder / yaml.safe_load(network.study.read_bytes())["target"]

    def seconds(*arguments: object) -> np.ndarray:
        before = np.array([cpu_seconds(), server_seconds(server)])
        command = [sys.executable, "-m", "ipev", "cdm", *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return np.array([cpu_seconds(), server_seconds(server)]) - before

    seconds("cohort", site, target, "--out", rows := folder / "rows.parquet")
    asked = "--cohort", rows, "--settings", options.settings, "--out"
    files = folder / "of-parquet.parquet", folder / "of-postgresql.parquet"
    with postgres_cdm(url, site, folder) as database:
        database.as_admin("VACUUM")  # Or the first query would pay for marking the new rows.
        runs = [
            (
                seconds("features", site, *asked, files[0])[0],
                seconds("features", database.url, *asked, files[1]),
            )
            for _ in range(REPEATS)
        ]
    matrix, other = map(pq.read_table, files)
    assert matrix.num_rows and matrix.equals(other), "the engines give different matrices"
    parquet, (client, remote) = min(own for own, _ in runs), min((it for _, it in runs), key=sum)
    return (
        f"{pq.read_metadata(rows).num_rows:,} entries, {matrix.num_rows:,} values out: "
        f"{client:.1f} + {remote:.1f} CPU s for PostgreSQL's client and server against "
        f"{parquet:.1f} for Parquet, ratio {(client + remote) / parquet:.2f} (target 2.5)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int, nargs="*", default=[100_000])
    parser.add_argument("--study", default="hf-t2dm", help="the one to simulate for PostgreSQL")
    parser.add_argument("--study-people", type=int, default=130_000, help="at all its sites")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--settings", default="heart_failure", choices=NAMED_FEATURES)
    options = parser.parse_args()
    for people in options.people:
        with TemporaryDirectory() as folder:
            in_new_process(make_cdm, Path(folder), people)
            print(in_new_process(measure, Path(folder)))
    with TemporaryDirectory() as folder:
        print(compare_engines(os.environ.get("IPEV_TEST_POSTGRES"), options, Path(folder)))


if __name__ == "__main__":
    main()
