"""One file of a table, as something that DuckDB can select from."""

import csv
import glob
import gzip
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self, TextIO

import duckdb

from ipev_agent.cdm.names import literal, quoted
from ipev_agent.cdm.tables import TABLES, VOCABULARY_TABLES
from ipev_protocol.errors import Code, StepError

MAX_LINES_ABOVE_HEADER = 20
MAX_LINE_BYTES = 2_000_000


@dataclass(frozen=True)
class Shard:
    label: str
    file: str
    """In SQL: the file's name, or the name of a table in a DuckDB file."""
    reader: str
    """SQL that reads files like this one, with `{}` in place of their names."""
    columns: tuple[tuple[str, str, str], ...]
    """Each column's name as a CDM spells it, its name in the relation, and its type there."""

    @classmethod
    def described(
        cls, database: duckdb.DuckDBPyConnection, label: str, file: str, reader: str = "{}"
    ) -> Self:
        found = database.execute(f"DESCRIBE SELECT * FROM {reader.format(file)}").fetchall()
        columns = tuple((_tidy(name), quoted(name), kind) for name, kind, *_ in found)
        return cls(label, file, reader, columns)

    @property
    def relation(self) -> str:
        return self.reader.format(self.file)

    def position(self, row: int) -> str:
        return f"row {row}"

    def checked(self, database: duckdb.DuckDBPyConnection, table: str) -> Self:
        """The shard, fit to be read to its end. Otherwise, say where it is broken."""
        try:
            self._scan(database, table)
        except duckdb.Error:
            raise self._broken(table, "it is damaged or cut short. Export it again.") from None
        return self

    def _scan(self, database: duckdb.DuckDBPyConnection, table: str) -> None:
        read = [f"max({stored})" for name, stored, _ in self.columns if name in TABLES[table]]
        database.execute(f"SELECT {', '.join(read)} FROM {self.relation}").fetchall()

    def _broken(self, table: str, problem: str) -> StepError:
        return invalid(f"Table {table}, in {self.label}: {problem}")


@dataclass(frozen=True)
class TextShard(Shard):
    path: Path
    header_line: int
    separator: str
    quote: str

    def position(self, row: int) -> str:
        """Blank lines and quoted line breaks make a row's number differ from its line's."""
        csv.field_size_limit(MAX_LINE_BYTES)
        with _open(self.path) as file:
            reader = csv.reader(
                islice(file, self.header_line, None),
                delimiter=self.separator,
                quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            )
            rows = (fields for fields in reader if len(fields) > 1)
            next(islice(rows, row - 1, None), None)
            return f"line {self.header_line + reader.line_num}"

    def checked(self, database: duckdb.DuckDBPyConnection, table: str) -> Self:
        try:
            self._scan(database, table)
        except duckdb.Error as error:
            # DuckDB's message quotes the line, so only its number and the kind of fault are taken.
            fault = re.search(r"CSV Error on Line: (\d+)\nOriginal Line: (.*)", str(error))
            if not fault:
                problem = "it is damaged, or mixes kinds of line ending. Export it again."
                raise self._broken(table, problem) from None
            if fault[2].strip():
                raise self._bad_line(
                    table, int(fault[1]), "Invalid unicode" in str(error)
                ) from None
            return self._without_lines_of_spaces(database, table)
        return self

    def _without_lines_of_spaces(self, database: duckdb.DuckDBPyConnection, table: str) -> Self:
        """DuckDB can only skip every bad line, so make sure that there is no other."""
        skipping = replace(self, reader=f"{self.reader[:-1]}, store_rejects = true)")
        Shard.checked(skipping, database, table)
        others = database.execute(
            r"SELECT line, error_type FROM reject_errors WHERE regexp_matches(csv_line, '\S') "
            "ORDER BY scan_id DESC, line LIMIT 1"
        ).fetchall()
        for line, kind in others:
            database.execute("DELETE FROM reject_errors")
            raise self._bad_line(table, line, kind.startswith("INVALID"))
        return skipping

    def _bad_line(self, table: str, line: int, is_encoding: bool) -> StepError:
        if is_encoding:
            return self._broken(table, f"line {line} is not UTF-8 text. Save the file as UTF-8.")
        return self._broken(
            table,
            f"line {line} does not have the header's {len(self.columns)} fields, or has an "
            "unclosed quote. Mend or remove that line.",
        )


def merged(shards: list[Shard]) -> list[Shard]:
    """One shard for all of the same layout: a union of thousands of queries is slow to plan."""
    alike: dict[object, list[Shard]] = {}
    for shard in shards:
        alike.setdefault((shard.reader, shard.columns), []).append(shard)
    return [replace(like[0], file=", ".join(s.file for s in like)) for like in alike.values()]


def invalid(message: str) -> StepError:
    return StepError(Code.CDM_INVALID, message)


def parquet_shard(database: duckdb.DuckDBPyConnection, table: str, path: Path, label: str) -> Shard:
    reader = "read_parquet([{}], hive_partitioning = false)"
    try:
        return Shard.described(database, label, _exact(path), reader)
    except duckdb.Error:
        raise invalid(
            f"Table {table}: {label} is not a whole, readable Parquet file. Export it again."
        ) from None


def csv_shard(
    database: duckdb.DuckDBPyConnection, table: str, path: Path, label: str
) -> Shard | None:
    """None for a file with nothing in it, which is how Spark writes an empty shard."""
    try:
        with _open(path) as file:
            lines = [file.readline(MAX_LINE_BYTES) for _ in range(MAX_LINES_ABOVE_HEADER + 1)]
    except (OSError, EOFError, zlib.error):
        raise invalid(
            f"Table {table}: {label} cannot be read. Check its permissions, and that it is whole."
        ) from None
    if not "".join(lines).strip():
        return None
    header = next(_headers(table, lines), None)
    if header is None:
        raise invalid(
            f"Table {table}: {label} has no header line with columns such as "
            f"{', '.join(islice(TABLES[table], 2))}. Save it as UTF-8 with a header, separated by "
            "commas, semicolons, tabs or bars."
        )
    line, separator, names = header
    # Athena writes tabs and never quotes, so a quote in a concept's name is part of the name.
    is_athena = separator == "\t" and table in VOCABULARY_TABLES and '"' not in lines[line - 1]
    quote = "" if is_athena else '"'
    # Nothing is left to DuckDB's guessing, which may skip lines that do not fit its guess.
    fields = ", ".join(f"c{number} := 'VARCHAR'" for number in range(len(names)))
    reader = (
        f"read_csv([{{}}], auto_detect = false, header = true, skip = {line - 1}, "
        f"delim = '{separator}', quote = '{quote}', escape = '{quote}', "
        f"columns = struct_pack({fields}), "
        f"compression = '{'gzip' if _is_gzip(path) else 'none'}', hive_partitioning = false, "
        f"max_line_size = {MAX_LINE_BYTES})"
    )
    columns = tuple((name, f"c{number}", "VARCHAR") for number, name in enumerate(names))
    return TextShard(label, _exact(path), reader, columns, path, line, separator, quote)


def _headers(table: str, lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Lines that name the table's columns: the line's number, its separator and the names."""
    for number, line in enumerate(lines, start=1):
        for separator in ",\t;|":
            names = [
                _tidy(name) for name in next(csv.reader([line[:50_000]], delimiter=separator), [])
            ]
            if len(names) > 1 and TABLES[table].keys() & set(names):
                yield number, separator, names


def _tidy(name: str) -> str:
    return name.strip().strip('"').lower().replace(" ", "_")


def _exact(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path) -> TextIO:
    opener: Any = gzip.open if _is_gzip(path) else open
    return opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="")
