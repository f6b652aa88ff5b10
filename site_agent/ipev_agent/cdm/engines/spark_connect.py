"""A Spark cluster, through Spark Connect. No Java is needed on this machine."""

import re
from collections.abc import Generator
from contextlib import ExitStack, closing

import grpc
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.errors.exceptions.connect import SparkConnectGrpcException
from pyspark.sql.connect.client import DefaultChannelBuilder
from pyspark.sql.connect.client.retries import DefaultPolicy
from pyspark.sql.connect.session import SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

from ipev_agent.cdm.engines import BATCH_ROWS, Engine
from ipev_agent.cdm.engines.address import read_address
from ipev_agent.cdm.engines.spark_session import SETTINGS, Spark, quieten
from ipev_agent.cdm.engines.warehouse import Failure, Rows
from ipev_agent.cdm.source import CdmSource

_EXAMPLE = "sc://host:15002?cdm_schema=cdm&scratch_schema=scratch"
_PARAMETERS = "folder use_ssl user_id x-* spark.*"
_RETRIES = 4  # For some seconds. By default, a wrong URL takes ten minutes to fail.
_GONE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.UNAUTHENTICATED)


class ClusterSpark(Spark):
    driver_errors = (PySparkException, grpc.RpcError)

    def execute(self, statement: str) -> None:
        self.session.sql(statement)

    def fetch(self, query: str) -> Generator[Rows, None, None]:
        rows, client = self.session.sql(query), self.session.client
        yield to_arrow_schema(rows.schema, timezone="UTC").empty_table()
        # The public `toArrow` holds the whole result, and `toLocalIterator` makes Python objects.
        with closing(client.to_table_as_iterator(rows._plan.to_proto(client), {})) as pieces:
            yield from (piece for piece in pieces if isinstance(piece, pa.Table))

    def load(self, table: str, rows: pa.Table) -> None:
        for start in range(0, rows.num_rows, BATCH_ROWS):
            self.session.createDataFrame(rows.slice(start, BATCH_ROWS)).write.insertInto(table)

    def drop_table(self, table: str) -> None:
        self.execute(f"DROP TABLE IF EXISTS {table} PURGE")  # Or Hadoop keeps it in its trash.

    def diagnose(self, error: Exception) -> tuple[Failure, str]:
        if isinstance(error, SparkConnectGrpcException) and error.getGrpcStatusCode() in _GONE:
            return Failure.LOST, error.getGrpcStatusCode().name
        return super().diagnose(error)


def connect(source: CdmSource, stack: ExitStack) -> Engine:
    address = read_address(source, _EXAMPLE, _PARAMETERS)
    address.need(host=address.host)
    if address.path or address.user:
        raise address.wrong("has a user or a path; give them as user_id and folder")
    host = f"[{address.host}]" if ":" in address.host else address.host
    channel = DefaultChannelBuilder(f"sc://{host}:{address.port or 15002}")
    channel.set("user_agent", "ipev")
    channel.set("use_ssl", str(address.switch("use_ssl")))
    for name, value in address.parameters.items():
        if name.startswith(("user_id", "x-")):
            channel.set(name, value)
    if address.password:
        channel.set("token", address.password)
    settings = {k: v for k, v in address.parameters.items() if k.startswith("spark.")} | SETTINGS
    quieten()
    session = SparkSession(channel)
    session.client.set_retry_policies([DefaultPolicy(max_retries=_RETRIES)])
    stack.callback(session.stop)
    stack.callback(session.client.set_retry_policies, [])
    with address.connecting(Spark.product):
        _configure(session, settings)
    return ClusterSpark(session, source, address, address.parameters.get("folder", ""))


def _configure(session: SparkSession, settings: dict[str, str]) -> None:
    try:
        for name, value in settings.items():
            session.conf.set(name, value)
    except SparkConnectGrpcException as error:
        # Its own first line is the name of a class of gRPC's.
        reason = re.search(r'details = "(.*)"', str(error))
        raise ConnectionError(reason[1] if reason else error) from None
