"""What Spark and the warehouses share: finding tables, naming scratch tables, and errors.

SqlRender sees only placeholders, such as `ipev_cdm_person`, and the true names go in afterwards.
It would otherwise rewrite a schema named `text`, or put BigQuery's names in lower case.
"""

import logging
import re
from abc import abstractmethod
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from datetime import date
from enum import Enum, auto
from itertools import count
from typing import Any, TypeAlias

import pyarrow as pa

from ipev_agent.cdm import sql
from ipev_agent.cdm.engines import BATCH_ROWS, Engine, Table
from ipev_agent.cdm.engines.address import Address
from ipev_agent.cdm.engines.interruptions import busy
from ipev_agent.cdm.engines.runs import Run, RunNotes
from ipev_agent.cdm.float_ids import finite, refuse_rounded_ids
from ipev_agent.cdm.source import CdmSource
from ipev_agent.cdm.tables import TABLES, VOCABULARY_TABLES, Kind
from ipev_protocol.errors import Code, PassingTrouble, StepError

Rows: TypeAlias = pa.Table | pa.RecordBatch

_CREATED = re.compile(r"\b(?:CREATE\s+TABLE|INTO)\s+ipev_scratch_(\w+)", re.IGNORECASE)
_DROPPED = re.compile(r"\bDROP\s+TABLE\s+(?:IF\s+EXISTS\s+)?ipev_scratch_(\w+)", re.IGNORECASE)
_CLAUSES = "WHERE|JOIN|INNER|LEFT|RIGHT|FULL|CROSS|ON|GROUP|ORDER|UNION|LIMIT"
_PLACEHOLDER = re.compile(
    rf"\bipev_scratch_(\w+)|\bipev_cdm_(\w+)(?=(\s+(?!(?:{_CLAUSES})\b)\w)?)", re.IGNORECASE
)


class Failure(Enum):
    LOST = auto()
    BUSY = auto()
    DENIED = auto()
    NO_TABLE = auto()
    NO_COLUMN = auto()
    NO_MEMORY = auto()
    OVER_LIMIT = auto()
    OTHER = auto()


class Warehouse(Engine):
    product: str
    rights: str
    """What the user must be granted, to end the sentence 'The user needs'."""
    where_to_look = "The server's query history has the details."
    quotes = '"', '"'
    text_type: str
    number_type: str
    date_of_digits: str
    """The date of some text, `{}`, that reads like 20201231."""
    default_schema: str | None = None
    has_temporary_tables = False
    session_settings: tuple[str, ...] = ()
    """Statements to run before any other."""
    loggers: tuple[str, ...] = ()
    """Where the driver logs errors in full, with the values that they may quote."""

    def __init__(self, source: CdmSource, address: Address) -> None:
        self.address = address
        self.clinical = source.cdm_schema or self.default_schema or ""
        self.vocabulary = source.vocabulary or self.clinical
        self.scratch_schema = source.scratch_schema
        self._notes = RunNotes()
        self._serial = count(1)
        self._stored_names: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._selections: dict[str, str] = {}
        self._scratch: dict[str, str] = {}
        for name in self.loggers:
            logging.getLogger(name).setLevel(logging.CRITICAL)

    @abstractmethod
    def execute(self, statement: str) -> None: ...

    @abstractmethod
    def fetch(self, query: str) -> Generator[Rows, None, None]:
        """The first piece may be empty, and has the types of the whole result."""

    @abstractmethod
    def load(self, table: str, rows: pa.Table) -> None:
        """The rows must travel as data: servers keep the text of queries in their history."""

    @abstractmethod
    def tables_in(self, schema: str) -> list[str]: ...

    @abstractmethod
    def columns_in(self, schema: str, table: str) -> list[str]:
        """From the catalogue, since `SELECT *` fails on a column that is protected or exotic."""

    @abstractmethod
    def diagnose(self, error: Exception) -> tuple[Failure, str]:
        """The kind of failure, and the engine's code for it, which quotes no value."""

    def message_of(self, error: Exception) -> str:
        return str(error)

    def quoted(self, *names: str) -> str:
        left, right = self.quotes
        return ".".join(left + name.replace(right, right * 2) + right for name in names)

    def qualified(self, schema: str, table: str) -> str:
        return self.quoted(*schema.split("."), table)

    def amended(self, statement: str) -> str:
        """Mend what SqlRender leaves wrong for this engine."""
        return statement

    def scratch_table(self, name: str) -> str:
        return self.qualified(self.scratch_schema, name) if self.scratch_schema else f"#{name}"

    def drop_table(self, table: str) -> None:
        self.execute(f"DROP TABLE IF EXISTS {table}")

    def locate(self, schema: str, stored_name: str) -> str | None:
        return self.qualified(schema, stored_name)

    def await_tables(self, names: list[str]) -> None:
        """For a server that cannot limit a statement's wait for locks: raise if one is locked."""

    def scratch_name(self, name: str) -> str:
        return f"ipev_scratch_{name}"

    def run(self, statement: str) -> None:
        if dropped := _DROPPED.search(statement):
            self._drop(dropped[1])
            return
        if created := _CREATED.search(statement):
            self._drop(created[1])
            # No name is used twice: Spark caches a table's files, and BigQuery limits its changes.
            unique = f"{self._run.name}_{next(self._serial)}_{created[1]}"
            self._scratch[created[1]] = self.scratch_table(unique)
        self.await_tables(self._tables_named_in(statement))
        self.execute(self._native(statement))

    def batches(self, query: str) -> Generator[pa.RecordBatch, None, None]:
        self.await_tables(self._tables_named_in(query))
        with closing(self.fetch(self._native(query))) as pieces:
            first = next(pieces)
            schema = pa.schema((field.name, _widened(field.type)) for field in first.schema)
            waiting, held = [_as_table(first, schema)], first.num_rows
            yield pa.RecordBatch.from_pylist([], schema)
            for piece in pieces:
                if held + piece.num_rows > BATCH_ROWS:
                    yield from pa.concat_tables(waiting).combine_chunks().to_batches()
                    waiting, held = [], 0
                waiting.append(_as_table(piece, schema))
                held += piece.num_rows
            yield from pa.concat_tables(waiting).combine_chunks().to_batches()

    def insert(self, name: str, rows: pa.Table) -> None:
        self.load(self._native(name), rows)

    def find(self, table: str) -> Table | None:
        schema = self.vocabulary if table in VOCABULARY_TABLES else self.clinical
        try:
            # Asked even if it is not listed, since catalogues hide what a user may not read.
            stored_name = self._stored_names.get(table, table)
            name = self.locate(schema, stored_name)
            if name is None:
                return None
            self.await_tables([name])
            listed = self.columns_in(schema, stored_name)
            read = [self.quoted(column) for column in listed if column.lower() in TABLES[table]]
            (probe,) = sql.translate("SELECT TOP 0 * FROM probed", self.dialect)
            probe = probe.replace("probed", name).replace("*", ", ".join(read) or "*", 1)
            stored, *_ = (rows.schema for rows in self.fetch(probe))
        except self.driver_errors as error:
            if self.diagnose(error)[0] is not Failure.NO_TABLE:
                raise
            if table not in self._stored_names:
                return None
            raise StepError(
                Code.CDM_INVALID,
                f"{self.product} lists the table {table}, but cannot read it: "
                f"{self.address.one_line(self.message_of(error))}. "
                "Restore the tables or files behind it.",
            ) from None
        fields = {f.name.lower(): f for f in stored if f.name.lower() in TABLES[table]}
        columns = {column: self._as_kind(f, TABLES[table][column]) for column, f in fields.items()}
        if not columns:
            raise StepError(
                Code.CDM_INVALID, f"The table {name} has no standard column. Rename its columns."
            )
        refuse_rounded_ids(
            table,
            [
                (column, self.quoted(field.name), field.type.bit_width)
                for column, field in fields.items()
                if pa.types.is_floating(field.type)
            ],
            lambda values: self._only_row(f"SELECT {values} FROM {name}"),
        )
        selection = ", ".join(f"{value} AS {column}" for column, value in columns.items())
        self._names[table], self._selections[table] = name, f"(SELECT {selection} FROM {name})"
        return Table(f"ipev_cdm_{table}", frozenset(columns))

    def explain(self, error: Exception) -> StepError | PassingTrouble:
        failure, code = self.diagnose(error)
        if failure is Failure.BUSY:
            return busy(self.product)
        # Shown only for failures about names and rights: any other may quote a row.
        reason = self.address.one_line(self.message_of(error))
        if failure is Failure.LOST:
            message = f"The connection to {self.product} was lost ({code}). Check it, and retry."
            return StepError(Code.CDM_UNREACHABLE, message)
        if failure is Failure.NO_MEMORY:
            message = f"{self.product} ran out of memory ({code}). Give it more, and retry."
            return StepError(Code.OUT_OF_MEMORY, message)
        if failure is Failure.OVER_LIMIT:
            message = f"{self.product} stopped a query at a limit ({code}). Raise it, and retry."
            return StepError(Code.QUERY_FAILED, message)
        if failure is Failure.OTHER:
            message = f"A query failed on {self.product} ({code}). {self.where_to_look}"
            return StepError(Code.QUERY_FAILED, message)
        remedy = {
            Failure.DENIED: f"The user needs {self.rights}.",
            Failure.NO_TABLE: "Check the URL, --cdm-schema, --vocabulary and --scratch-schema.",
            Failure.NO_COLUMN: "Add this standard column to the CDM.",
        }[failure]
        return StepError(Code.CDM_INVALID, f"{self.product} refused: {reason}. {remedy}")

    def prepare(self) -> None:
        for statement in self.session_settings:
            self.execute(statement)

    def remove_leftovers(self) -> list[str]:
        if not self.scratch_schema:
            return []
        remaining = []
        for name in self._left_in(self.scratch_schema):
            try:
                self.drop_table(self.qualified(self.scratch_schema, name))
            except self.driver_errors as error:
                if self.diagnose(error)[0] is Failure.LOST:
                    raise
                remaining.append(f"{self.scratch_schema}.{name}")
        return remaining

    def begin(self, stack: ExitStack) -> None:
        self._read_catalogue()
        if self.scratch_schema:
            self._run = stack.enter_context(self._notes.noting(self._today()))
        else:
            self._run = Run.new(date.today())

    def remove_scratch(self) -> None:
        for name in list(self._scratch):
            try:
                self._drop(name)
            except self.driver_errors as error:
                if self.diagnose(error)[0] is Failure.LOST:
                    break

    def first_column(self, query: str) -> list[Any]:
        return [value for rows in self.fetch(query) if len(rows) for value in rows[0].to_pylist()]

    def _only_row(self, query: str) -> list[Any]:
        return [each[0].as_py() for rows in self.fetch(query) if len(rows) for each in rows.columns]

    def _read_catalogue(self) -> None:
        if not self.clinical:
            raise self.address.wrong("names no cdm_schema, and --cdm-schema is not given")
        if not self.scratch_schema and not self.has_temporary_tables:
            raise self.address.wrong(f"names no scratch_schema, which {self.product} needs")
        for place in (self.vocabulary, self.clinical):
            if re.search(r"[`\\]", place):
                raise self.address.wrong(f"names {place}, with a backslash or a backtick in it")
        listed = {place: self.tables_in(place) for place in {self.clinical, self.vocabulary}}
        for table in TABLES:
            place = self.vocabulary if table in VOCABULARY_TABLES else self.clinical
            spellings = [name for name in listed[place] if name.lower() == table]
            if len(spellings) > 1:
                raise StepError(
                    Code.CDM_INVALID, f"{place} has both {' and '.join(spellings)}. Keep one."
                )
            if spellings:
                self._stored_names[table] = spellings[0]
        if not self._stored_names.keys() - VOCABULARY_TABLES:
            raise StepError(
                Code.CDM_INVALID,
                f"{self.product} shows no CDM table in {self.clinical}. Check that name. "
                f"The user needs {self.rights}.",
            )

    def _today(self) -> date:
        (query,) = sql.translate("SELECT CAST(GETDATE() AS DATE) AS today", self.dialect)
        return self.first_column(query)[0]

    def _left_in(self, schema: str) -> list[str]:
        runs = {name: run for name in self.tables_in(schema) if (run := Run.named_in(name))}
        ended = {run: self._notes.has_ended(run) for run in set(runs.values())}
        if elsewhere := [run for run in ended if ended[run] is None]:
            today = self._today()
            ended |= {run: run.is_old(today) for run in elsewhere}
        return sorted(name for name, run in runs.items() if ended[run])

    def _tables_named_in(self, statement: str) -> list[str]:
        named = {table for _, table, _ in _PLACEHOLDER.findall(statement) if table}
        return sorted(self._names[table] for table in named)

    def _drop(self, name: str) -> None:
        if name in self._scratch:
            self.drop_table(self._scratch[name])
            del self._scratch[name]

    def _native(self, statement: str) -> str:
        def true_name(match: re.Match[str]) -> str:
            scratch, table, has_alias = match.groups()
            if scratch:
                return self._scratch[scratch]
            return self._selections[table] + ("" if has_alias else f" {table}")

        return _PLACEHOLDER.sub(true_name, self.amended(statement))

    def _as_kind(self, stored: pa.Field, kind: Kind) -> str:
        """Cast only where needed, since a cast hides a column's partitions and statistics."""
        column = self.quoted(stored.name)
        is_text = pa.types.is_string(stored.type) or pa.types.is_large_string(stored.type)
        text = column if is_text else f"CAST({column} AS {self.text_type})"
        filled = f"NULLIF(LTRIM(RTRIM({text})), '')"
        if kind in ("text", "flag"):
            return text if kind == "text" else filled
        if kind == "date" and not pa.types.is_temporal(stored.type):
            return self.date_of_digits.format(f"SUBSTRING(REPLACE({filled}, '-', ''), 1, 8)")
        if pa.types.is_floating(stored.type):  # Most engines count NaN as the greatest number.
            column = finite(column)
        # Whole numbers in a column of measurements would be divided as integers on some engines.
        fits, wanted = {
            "integer": (pa.types.is_integer, "BIGINT"),
            "number": (pa.types.is_float64, self.number_type),
            "date": (pa.types.is_date, "DATE"),
        }[kind]
        return column if fits(stored.type) else f"CAST({filled if is_text else column} AS {wanted})"


def close_quietly(connection: Any) -> None:
    """Closing a lost connection fails too, and must not hide the error that was raised."""
    with suppress(Exception):
        connection.close()


def _widened(kind: pa.DataType) -> pa.DataType:
    """As a float, a whole decimal would lose the last digits of a 64-bit id."""
    whole = pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)
    return pa.int64() if whole else kind


def _as_table(rows: Rows, schema: pa.Schema) -> pa.Table:
    if not rows.num_rows:
        return schema.empty_table()
    columns = [column.cast(kind) for column, kind in zip(rows.columns, schema.types, strict=True)]
    return pa.Table.from_arrays(columns, schema=schema)
