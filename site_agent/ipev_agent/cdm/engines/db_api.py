"""Warehouses that are reached through a DB-API driver."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from ipev_agent.cdm.engines.address import Address
from ipev_agent.cdm.engines.warehouse import Warehouse
from ipev_agent.cdm.source import CdmSource


class DbApi(Warehouse):
    values_at_once: int
    """How many values `load` may bind in one call."""

    def __init__(self, connection: Any, source: CdmSource, address: Address) -> None:
        super().__init__(source, address)
        self.connection = connection

    @contextmanager
    def cursor_after(self, statement: str, *values: Any, **options: Any) -> Iterator[Any]:
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(statement, *values, **options)
            yield cursor

    def execute(self, statement: str, *values: Any) -> None:
        with self.cursor_after(statement, *values):
            pass

    def load(self, table: str, rows: pa.Table) -> None:
        statement = f"INSERT INTO {table} VALUES ({', '.join('?' * rows.num_columns)})"
        with closing(self.connection.cursor()) as cursor:
            for chunk in self.chunks(rows):
                cursor.executemany(statement, chunk)

    def chunks(self, rows: pa.Table) -> Iterator[list[tuple[Any, ...]]]:
        for batch in rows.to_batches(self.values_at_once // rows.num_columns):
            if batch.num_rows:
                yield list(zip(*(column.to_pylist() for column in batch.columns), strict=True))
