"""PostgreSQL, for a role with only SELECT and either TEMP or a scratch schema."""

import io
import logging
import re
from collections.abc import Generator
from contextlib import ExitStack, suppress
from datetime import date
from typing import Any

import psycopg
import pyarrow as pa
from pyarrow import csv

from ipev_agent.cdm.engines import BATCH_ROWS, KEEPALIVE_SECONDS, Engine, Table, interruptions
from ipev_agent.cdm.engines.postgresql_marks import row_marks, write_counts
from ipev_agent.cdm.engines.postgresql_scratch import ScratchSchema
from ipev_agent.cdm.float_ids import finite, refuse_rounded_ids
from ipev_agent.cdm.names import choose_schema, quoted
from ipev_agent.cdm.source import PASSWORD_VARIABLE, CdmSource
from ipev_agent.cdm.tables import TABLES, VOCABULARY_TABLES, Kind
from ipev_protocol.errors import Code, PassingTrouble, StepError

log = logging.getLogger(__name__)

_ARROW_TYPES = {
    "bool": pa.bool_(),
    **dict.fromkeys(("int2", "int4", "int8"), pa.int64()),
    **dict.fromkeys(("float4", "float8", "numeric"), pa.float64()),
    **dict.fromkeys(("date", "timestamp"), pa.date32()),
}
_FLOAT_BITS = {"real": 32, "double precision": 64}
_SETTINGS = {
    # Ruling out nested loops inflates a plan's cost, which would set off needless compiling.
    "jit": "off",
    "DateStyle": "ISO, YMD",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    # Or the session of a machine that lost its power would keep its scratch tables for hours.
    "tcp_keepalives_idle": str(KEEPALIVE_SECONDS),
}
# Errors of these classes are about names, rights and resources, and quote no row.
_SAFE_CLASSES = ("08", "0A", "25", "3F", "42", "53", "54", "55", "57")
# A missing privilege, a read-only server, an absent schema.
_NO_RIGHT = ("42501", "25006", "3F000")
# A lock that was waited for, a deadlock, and a replica that must apply a change.
_BUSY = ("55P03", "40P01", "40001")
# A query may sort or hash in several places at once, and each may take `work_mem`.
_SORTS_AT_ONCE = 16

_CATALOGUE = """
    SELECT n.nspname, c.relname, c.oid FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE lower(c.relname) = ANY(%s) AND c.relkind IN ('r', 'v', 'm', 'p', 'f')
      AND c.relpersistence <> 't'
    ORDER BY c.relname COLLATE "C"
"""


class PostgreSql(Engine):
    dialect = "postgresql"
    # Its grouping spills to disk, and costs more than sending every record.
    groups_records = False
    driver_errors = (psycopg.Error,)

    def __init__(self, connection: psycopg.Connection, source: CdmSource) -> None:
        self.connection, self.source = connection, source
        self.scratch_schema = schema = source.scratch_schema
        self.scratch = ScratchSchema(connection, schema) if schema else None
        self.prefix = "ipev_"
        self._marks: dict[tuple[str, ...], list[str]] = {}
        self._has_begun_reading = False

    def prepare(self) -> None:
        settings = _SETTINGS | {"lock_timeout": f"{interruptions.LOCK_SECONDS}s"}
        if self.source.threads:
            settings["max_parallel_workers_per_gather"] = str(self.source.threads - 1)
        if self.source.memory_bytes:
            share = self.source.memory_bytes // 1024 // _SORTS_AT_ONCE
            settings["work_mem"] = f"{min(max(share, 64), 2**21 - 1)}kB"
        for setting in settings.items():
            self.connection.execute("SELECT set_config(%s, %s, false)", setting)
        # So that a killed run's query ends too. Not before version 14, nor on Windows.
        with suppress(psycopg.errors.UndefinedObject, psycopg.errors.InvalidParameterValue):
            self.connection.execute("SET client_connection_check_interval = '1s'")

    def remove_leftovers(self) -> list[str]:
        return self.scratch.remove_leftovers() if self.scratch else []

    def begin(self, stack: ExitStack) -> None:
        self.tables = self._read_catalogue(self.source)
        if self.scratch:
            self.prefix = self.scratch.claim_prefix(stack)

    def run(self, statement: str) -> None:
        made = re.search(r"\bCREATE (?:TEMP )?TABLE (\S+)\s+AS\b", statement)
        if made:
            self._choose_joins(statement)
        self.connection.execute(statement.encode())
        if made and self.scratch_schema:  # SqlRender adds this only for temporary tables.
            self.connection.execute(f"ANALYZE {made[1]}".encode())

    def batches(self, query: str) -> Generator[pa.RecordBatch, None, None]:
        shape = self.connection.execute(f"SELECT * FROM ({query}\n) q LIMIT 0".encode())
        schema = pa.schema(
            (column.name, self._arrow_type(column.type_code)) for column in shape.description or ()
        )
        yield pa.RecordBatch.from_pylist([], schema)
        self._choose_joins(query)
        # Unlike a cursor, COPY may use a parallel plan, and Arrow parses it with no Python objects.
        command = f"COPY ({_with_days_as_numbers(query, schema)}) TO STDOUT CSV"
        with self.connection.cursor().copy(command.encode()) as copy:
            has_more = True
            while has_more:
                text, has_more = _next_rows(copy)
                if text:
                    yield from _parse(text, schema).combine_chunks().to_batches()

    def insert(self, name: str, rows: pa.Table) -> None:
        with self.connection.cursor().copy(f"COPY {name} FROM STDIN CSV".encode()) as copy:
            for batch in rows.to_batches(BATCH_ROWS):
                text = io.BytesIO()
                csv.write_csv(batch, text, csv.WriteOptions(include_header=False))
                copy.write(text.getvalue())
        self.run(f"ANALYZE {name}")

    def find(self, table: str) -> Table | None:
        if table not in self.tables:
            return None
        name, oid = self.tables[table]
        stored = self.connection.execute(
            "SELECT attname, atttypid::regtype::text FROM pg_attribute "
            "WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped",
            [oid],
        )
        read = [(c.lower(), quoted(c), kind) for c, kind in stored if c.lower() in TABLES[table]]
        columns = {c: _value_of(value, kind, TABLES[table][c]) for c, value, kind in read}
        selection = ", ".join(f"{value} AS {column}" for column, value in columns.items())
        try:
            self.run(f"SELECT {selection} FROM {name} LIMIT 0")
        except psycopg.errors.InsufficientPrivilege:
            raise StepError(
                Code.CDM_INVALID,
                f"The role {self.connection.info.user} may not read {name}. Ask the database's "
                "owner to grant USAGE on the schema and SELECT on the table.",
            ) from None
        refuse_rounded_ids(
            table,
            [(c, value, _FLOAT_BITS[kind]) for c, value, kind in read if kind in _FLOAT_BITS],
            lambda values: self._only_row(f"SELECT {values} FROM {name}"),
        )
        view = f"{quoted(self.scratch_schema or 'pg_temp')}.{self.prefix}cdm_{table}"
        try:
            self.run(f"CREATE VIEW {view} AS SELECT {selection} FROM {name}")
        except psycopg.Error as error:
            if error.sqlstate not in _NO_RIGHT:
                raise
            # No study can run without scratch tables, but the check can still look at this one.
            view = f"(SELECT {selection} FROM {name}) AS {table}"
        return Table(view, frozenset(columns))

    def explain(self, error: Exception) -> StepError | PassingTrouble:
        assert isinstance(error, psycopg.Error)
        state, reason = error.sqlstate or "", error.diag.message_primary
        if not state or state.startswith(("08", "57P")):
            return StepError(
                Code.CDM_UNREACHABLE,
                "The connection to PostgreSQL was lost. Check the server, and retry.",
            )
        if state in _BUSY:
            return interruptions.busy("PostgreSQL")
        if state in _NO_RIGHT:
            return StepError(
                Code.CDM_INVALID,
                f"PostgreSQL refused: {reason}. The role needs SELECT on the CDM, and either TEMP "
                "on the database or CREATE on a schema named with --scratch-schema.",
            )
        if state == "42703":
            return StepError(Code.CDM_INVALID, f"In the CDM, {reason}. Add this standard column.")
        if not state.startswith(_SAFE_CLASSES):
            reason = f"{type(error).__name__}; the server's log has the details"
        return StepError(Code.QUERY_FAILED, f"A query failed on PostgreSQL ({state}): {reason}.")

    def scratch_name(self, name: str) -> str:
        place = f"{quoted(self.scratch_schema)}." if self.scratch_schema else "#"
        return f"{place}{self.prefix}{name}"

    def change_marks(self) -> list[str]:
        return write_counts(self.connection, self.tables)

    def lasting_marks(self) -> list[str]:
        # A crash ends the connection, so within one the counts tell when to read the rows again.
        counts = tuple(self.change_marks())
        if counts not in self._marks:
            if not self._has_begun_reading:  # A wait for a lock comes back here every few seconds.
                log.info("Reading the CDM's tables once, for their fingerprint.")
                self._has_begun_reading = True
            self._marks = {counts: row_marks(self.connection, self.tables)}
        return self._marks[counts]

    def remove_scratch(self) -> None:
        if self.scratch:
            self.scratch.remove_own()

    def _only_row(self, query: str) -> tuple[Any, ...]:
        return self.connection.execute(query.encode()).fetchall()[0]

    def _choose_joins(self, statement: str) -> None:
        """Allow nested loops only if each of them looks up an index.

        After a few date windows the planner expects one row where there are thousands, and then
        runs a whole subquery again for each. That turns a tenth of a second into minutes.
        """
        self.connection.execute("SET enable_nestloop = on")
        ((plans,),) = self.connection.execute(f"EXPLAIN (FORMAT JSON) {statement}".encode())
        if _rescans(plans[0]["Plan"]):
            self.connection.execute("SET enable_nestloop = off")

    def _arrow_type(self, oid: int) -> pa.DataType:
        known = self.connection.adapters.types.get(oid)
        return _ARROW_TYPES.get(known.name if known else "", pa.string())

    def _read_catalogue(self, source: CdmSource) -> dict[str, tuple[str, int]]:
        # The catalogue, unlike information_schema, tells a missing table from a missing right.
        found = self.connection.execute(_CATALOGUE, [list(TABLES)]).fetchall()
        (current,) = self.connection.execute("SELECT current_schema()").fetchall()[0]

        def holders(table: str) -> list[str]:
            return sorted({schema for schema, name, _ in found if name.lower() == table})

        clinical = choose_schema(
            source.cdm_schema, "person", holders("person"), current or "public"
        )
        vocabulary = clinical
        if source.vocabulary:
            vocabulary = choose_schema(source.vocabulary, "concept", holders("concept"), clinical)
        return {
            name.lower(): (quoted(schema, name), oid)
            for schema, name, oid in found
            if schema == (vocabulary if name.lower() in VOCABULARY_TABLES else clinical)
        }


def connect(source: CdmSource, stack: ExitStack) -> Engine:
    password = source.read_password()
    try:
        settings = {"connect_timeout": 20, "application_name": "ipev"}
        settings["keepalives_idle"] = KEEPALIVE_SECONDS
        settings |= psycopg.conninfo.conninfo_to_dict(source.location)
        connection = psycopg.connect(
            psycopg.conninfo.make_conninfo(**settings),  # type: ignore[arg-type]
            password=password,
            client_encoding="utf8",
            autocommit=True,
            prepare_threshold=None,
        )
    except psycopg.Error as error:
        reason = str(error).strip().splitlines()[0]
        raise StepError(
            Code.CDM_UNREACHABLE,
            f"PostgreSQL cannot be reached: {reason}. Check the URL, and give the password in "
            f"{PASSWORD_VARIABLE} or with --password-file.",
        ) from None
    return PostgreSql(stack.enter_context(connection), source)


def _rescans(plan: dict[str, Any]) -> bool:
    children = plan.get("Plans", [])
    inner = [child for child in children if child["Parent Relationship"] == "Inner"]
    if plan["Node Type"] == "Nested Loop" and not _is_lookup(inner[0]):
        return True
    return any(map(_rescans, children))


def _is_lookup(plan: dict[str, Any]) -> bool:
    if plan["Node Type"] in ("Memoize", "Append"):
        return all(map(_is_lookup, plan.get("Plans", [])))
    return "Index Cond" in plan or "Recheck Cond" in plan


def _value_of(column: str, stored_type: str, kind: Kind) -> str:
    value = _as_kind(column, stored_type, kind)
    if kind != "date":
        return value
    # Infinite dates cannot be subtracted, and no other engine has them. These are the functions
    # behind MIN and MAX: LEAST would fill in nulls, and CASE would cast the column three times.
    return f"date_smaller(date_larger({value}, DATE '{date.min}'), DATE '{date.max}')"


def _as_kind(column: str, stored_type: str, kind: Kind) -> str:
    """Cast only where needed, since a cast hides a column's indexes and statistics."""
    is_text = stored_type in ("text", "character varying", "character")
    if kind == "flag":
        return f"NULLIF(TRIM(CAST({column} AS TEXT)), '')"
    if kind == "text":
        return column if is_text else f"CAST({column} AS TEXT)"
    if stored_type in {"integer": ("smallint", "integer", "bigint"), "date": ("date",)}.get(
        kind, ()
    ):
        return column
    wanted = {"integer": "BIGINT", "date": "DATE", "number": "DOUBLE PRECISION"}[kind]
    if is_text or (kind == "date" and not stored_type.startswith("timestamp")):
        column = f"NULLIF(CAST({column} AS TEXT), '')"
    elif kind == "integer" and stored_type in (*_FLOAT_BITS, "numeric"):
        column = finite(column)
    value = f"CAST({column} AS {wanted})"
    # NaN would count as greater than every number.
    return f"NULLIF({value}, 'NaN')" if kind == "number" else value


def _with_days_as_numbers(query: str, schema: pa.Schema) -> str:
    """Arrow cannot parse the days before the year 1 or after 9999, which arithmetic can give."""
    names = [f"c{number}" for number in range(len(schema))]
    values = (
        f"CAST({name} AS DATE) - DATE '1970-01-01'" if kind == pa.date32() else name
        for name, kind in zip(names, schema.types, strict=True)
    )
    return f"SELECT {', '.join(values)} FROM ({query}\n) q ({', '.join(names)})"


def _next_rows(copy: psycopg.Copy) -> tuple[bytearray, bool]:
    """Up to a batch of rows, and whether more may follow.

    The server sends each row as a message. The driver's `read` costs three times as much as taking
    one that has arrived from libpq, so it is called only to wait, which Ctrl-C can then end.
    """
    libpq, text = copy.connection.pgconn, bytearray()
    take_arrived = libpq.get_copy_data
    for _ in range(BATCH_ROWS):
        size, row = take_arrived(1)
        if size > 0:
            text += row
        elif size < 0:
            _raise_if_failed(libpq)
            return text, False
        elif awaited := copy.read():
            text += awaited
        else:
            return text, False
    return text, True


def _raise_if_failed(libpq: psycopg.pq.abc.PGconn) -> None:
    """Only the result that follows a copy's rows tells whether they are all."""
    for result in list(iter(libpq.get_result, None)):
        if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)


def _parse(text: bytearray, schema: pa.Schema) -> pa.Table:
    sent = pa.schema(f.with_type(pa.int32()) if f.type == pa.date32() else f for f in schema)
    return csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(column_names=schema.names, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=sent,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    ).cast(schema)
