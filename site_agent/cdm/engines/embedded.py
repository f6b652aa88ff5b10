"""DuckDB inside this process, over CSV or Parquet files or a DuckDB file."""

import re
import shutil
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
from filelock import FileLock

from protocol.errors import Code, StepError
from site_agent.cdm.engines import BATCH_ROWS, Engine, Table
from site_agent.cdm.files.places import open_place
from site_agent.cdm.files.values import load_table
from site_agent.cdm.source import CdmSource
from site_agent.cdm.tables import TABLES, VOCABULARY_TABLES

_PREFIX, _LOCK = "ipev-cdm-", "in-use"


class Embedded(Engine):
    dialect = "duckdb"
    remote = False
    driver_error = duckdb.Error

    def __init__(self, database: duckdb.DuckDBPyConnection, source: CdmSource, work: Path) -> None:
        self.database = database
        location = Path(source.location).expanduser()
        self.clinical = open_place(database, location, source.cdm_schema, "person", work)
        self.vocabulary = self.clinical
        if source.vocabulary:
            path = source.vocabulary_path
            schema = None if path else source.vocabulary
            self.vocabulary = open_place(database, path or location, schema, "concept", work)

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
        place = self.vocabulary if table in VOCABULARY_TABLES else self.clinical
        shards = place.shards(table)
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


@contextmanager
def connect(source: CdmSource) -> Iterator[Engine]:
    with ExitStack() as stack:
        work = Path(stack.enter_context(_private_folder(source.scratch_folder)))
        stack.enter_context(FileLock(work / _LOCK))
        _remove_abandoned(work.parent)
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
        yield Embedded(database, source, work)


def _remove_abandoned(parent: Path) -> None:
    """A process that was killed leaves its folder, with patient rows, and lets go of its lock."""
    for lock in parent.glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError):  # It is in use, or another user's.
            # A new lock file may be just about to be locked.
            if time.time() - lock.stat().st_mtime > 60 and not lock.parent.is_symlink():
                with FileLock(lock, timeout=0):
                    pass
                shutil.rmtree(lock.parent)


def _private_folder(parent: Path | None) -> TemporaryDirectory[str]:
    try:
        if parent:
            parent = parent.expanduser()
            parent.mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(prefix=_PREFIX, dir=parent)
    except OSError as error:
        raise StepError(
            Code.CDM_UNREACHABLE,
            f"No scratch files can be written in {parent or 'the temporary folder'}: "
            f"{error.strerror}. Name another place with --scratch-folder.",
        ) from None
