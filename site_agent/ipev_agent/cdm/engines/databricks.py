"""Databricks SQL warehouses and clusters, through Databricks' own SQL connector."""

import json
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
from databricks import sql as connector
from urllib3.exceptions import HTTPError

from ipev_agent.cdm.engines import BATCH_ROWS, Engine
from ipev_agent.cdm.engines.address import read_address
from ipev_agent.cdm.engines.db_api import DbApi
from ipev_agent.cdm.engines.spark_sql import SparkSql
from ipev_agent.cdm.engines.warehouse import Failure, Rows, close_quietly
from ipev_agent.cdm.source import PASSWORD_VARIABLE, CdmSource

_EXAMPLE = "databricks://host/sql/1.0/warehouses/id?cdm_schema=main.cdm&scratch_schema=main.scratch"
_PARAMETERS = "catalog auth_type azure_client_id azure_tenant_id azure_workspace_resource_id"
_SECRETS = {"pat": "access_token", "azure-sp-m2m": "azure_client_secret"}
_IN_A_BROWSER = ("databricks-oauth", "azure-oauth")
_BOUND_BYTES = 900_000  # A statement takes 256 parameters, of a megabyte in all.
_TYPES = {pa.int64(): "BIGINT", pa.float64(): "DOUBLE", pa.date32(): "DATE", pa.string(): "STRING"}
_ARROW_TYPES = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), pa.int64()),
    **dict.fromkeys(("float", "decimal"), pa.float32()),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}
_NETWORK_ERRORS = (connector.OperationalError, connector.InterfaceError, HTTPError, OSError)


class Databricks(SparkSql, DbApi):
    product = "Databricks"
    driver_errors = (connector.Error, HTTPError, OSError)
    loggers = ("databricks.sql",)
    rights = "USE CATALOG, USE SCHEMA and SELECT on the CDM, and CREATE TABLE on the scratch schema"

    def fetch(self, query: str) -> Generator[Rows, None, None]:
        with self.cursor_after(query) as cursor:
            rows = cursor.fetchmany_arrow(BATCH_ROWS)
            if not rows.num_columns:  # An empty result from cloud storage may have no columns.
                described = cursor.description or ()
                types = ((c[0], _ARROW_TYPES.get(c[1], pa.string())) for c in described)
                rows = pa.schema(types).empty_table()
            yield rows
            while rows.num_rows:
                yield (rows := cursor.fetchmany_arrow(BATCH_ROWS))

    def load(self, table: str, rows: pa.Table) -> None:
        for statement, parameters in insertions(table, rows):
            self.execute(statement, parameters)

    def diagnose(self, error: Exception) -> tuple[Failure, str]:
        if isinstance(error, _NETWORK_ERRORS):
            return Failure.LOST, type(error).__name__
        return super().diagnose(error)


def insertions(table: str, rows: pa.Table) -> Iterator[tuple[str, dict[str, str]]]:
    """Each statement takes many rows as one parameter: `executemany` runs a query for each."""
    fields = ", ".join(f"c{n}: {_TYPES[kind]}" for n, kind in enumerate(rows.schema.types))
    statement = (
        f"INSERT INTO {table} SELECT INLINE(FROM_JSON(:rows, 'ARRAY<STRUCT<{fields}>>', "
        "MAP('mode', 'FAILFAST')))"
    )
    waiting: list[str] = []
    size = 0
    for batch in rows.rename_columns([f"c{n}" for n in range(rows.num_columns)]).to_batches(10_000):
        for row in batch.to_pylist():
            waiting.append(json.dumps(row, default=str, separators=(",", ":")))
            size += len(waiting[-1]) + 1
            if size > _BOUND_BYTES:
                yield statement, {"rows": f"[{','.join(waiting)}]"}
                waiting, size = [], 0
    if waiting:
        yield statement, {"rows": f"[{','.join(waiting)}]"}


def connect(source: CdmSource, stack: ExitStack) -> Engine:
    address = read_address(source, _EXAMPLE, _PARAMETERS)
    address.need(host=address.host, path=address.path)
    if address.port not in (None, 443):
        raise address.wrong("has a port other than 443")
    settings: dict[str, Any] = dict(address.parameters)
    # With no token, or a type that it does not know, the connector opens a browser and waits.
    sign_in = settings["auth_type"] = address.choice("auth_type", *_SECRETS, *_IN_A_BROWSER)
    if sign_in in _SECRETS:
        if not address.password:
            raise address.wrong(f"needs a token or secret in {PASSWORD_VARIABLE}")
        settings[_SECRETS[sign_in]] = address.password
    if sign_in == "pat":  # The name in Databricks' other tools. The connector has none for it.
        del settings["auth_type"]
    with address.connecting(Databricks.product):
        connection = connector.connect(
            server_hostname=address.host,
            http_path=address.path,
            user_agent_entry="ipev",
            enable_telemetry=False,  # It would send the text of errors.
            **settings,
        )
    stack.callback(close_quietly, connection)
    engine = Databricks(connection, source, address)
    # Without ANSI, a failed cast gives NULL. Clusters and warehouses name the setting differently.
    ansi = "spark.sql.ansi.enabled" if "/protocolv1/" in address.path else "ANSI_MODE"
    engine.session_settings = ("SET TIME ZONE 'UTC'", f"SET {ansi} = true")
    return engine
