"""DuckDB inside this process, over CSV or Parquet files or a DuckDB file."""

import re
import time
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path

import duckdb
import pyarrow as pa

from ipev_agent.cdm.engines import BATCH_ROWS, Engine, Table, interruptions
from ipev_agent.cdm.engines.private_folder import private_folder
from ipev_agent.cdm.files.containers import Folder, open_container
from ipev_agent.cdm.files.values import load_table
from ipev_agent.cdm.files.vocabulary_cache import vocabulary_shards
from ipev_agent.cdm.source import CdmSource
from ipev_agent.cdm.tables import TABLES, VOCABULARY_TABLES
from ipev_protocol.errors import Code, PassingTrouble, StepError


class Embedded(Engine):
    dialect = "duckdb"
    remote = groups_records = False
    driver_errors = (duckdb.Error,)

    def __init__(self, database: duckdb.DuckDBPyConnection, source: CdmSource, work: Path) -> None:
        self.database = database
        location = Path(source.location).expanduser()
        self.clinical = open_container(database, location, source.cdm_schema, "person", work)
        self.vocabulary = self.clinical
        if source.vocabulary:
            path = source.vocabulary_path
            schema = None if path else source.vocabulary
            self.vocabulary = open_container(database, path or location, schema, "concept", work)

    def run(self, statement: str) -> None:
        if not statement.startswith("ANALYZE"):  # DuckDB keeps statistics as it writes.
            self.database.execute(statement)

    def batches(self, query: str) -> Generator[pa.RecordBatch, None, None]:
        reader = self.database.sql(query).to_arrow_reader(BATCH_ROWS)
        yield pa.RecordBatch.from_pylist([], reader.schema)
        try:
            with reader:
                yield from reader
        except (OSError, pa.ArrowException) as error:
            # Arrow passes on an error from the middle of a result as text alone.
            raise self.explain(error) from None

    def insert(self, name: str, rows: pa.Table) -> None:
        self.database.from_arrow(rows).insert_into(name)

    def find(self, table: str) -> Table | None:
        container = self.vocabulary if table in VOCABULARY_TABLES else self.clinical
        if table in VOCABULARY_TABLES and isinstance(container, Folder):
            shards = vocabulary_shards(container, table)
        else:
            shards = container.shards(table)
        if not shards:
            return None
        return Table(f"cdm_{table}", load_table(self.database, table, shards, f"cdm_{table}"))

    def explain(self, error: Exception) -> StepError:
        reason = str(error).splitlines()[0]
        if reason.startswith("Out of Memory"):
            return StepError(
                Code.OUT_OF_MEMORY,
                "DuckDB ran out of memory or scratch space. Raise --memory, lower --threads, or "
                "name a larger disk with --scratch-folder.",
            )
        if column := re.search(r'^Binder.*(?:column named|Referenced column) "(\w+)"', reason):
            holders = [table for table, columns in TABLES.items() if column[1].lower() in columns]
            return StepError(
                Code.CDM_INVALID,
                f"The CDM lacks the column {column[1].lower()}, which belongs in "
                f"{', '.join(holders) or 'none of its tables'}. Add it to the CDM.",
            )
        # Only these kinds are sure to quote no value from a row.
        if not reason.startswith(("Binder", "Catalog", "Parser", "IO Error")):
            reason = f"{type(error).__name__}. Check that the CDM's files are whole"
        return StepError(Code.QUERY_FAILED, f"A query failed on DuckDB: {reason}.")

    def change_marks(self) -> list[str]:
        return self.clinical.change_marks() + self.vocabulary.change_marks()


def connect(source: CdmSource, stack: ExitStack) -> Engine:
    work = stack.enter_context(private_folder(source.scratch_folder))
    settings: dict[str, str | bool | int | float | list[str]] = {
        "temp_directory": str(work / "spill"),
        "autoinstall_known_extensions": False,
    }
    if source.threads:
        settings["threads"] = source.threads
    if source.memory_bytes:
        settings["memory_limit"] = f"{source.memory_bytes}B"
    database = stack.enter_context(duckdb.connect(config=settings))
    # The day of a timestamp with a zone must not depend on the machine that reads it.
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    wait = interruptions.LockWait()
    while True:
        try:
            return Embedded(database, source, work)
        except PassingTrouble as trouble:
            wait.go_on_or_raise(trouble)
            time.sleep(interruptions.LOCK_SECONDS)  # Unlike a server, DuckDB does not wait.
