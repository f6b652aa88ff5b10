"""Spark on this machine. Its Java process lasts as long as the connection, and no longer."""

import logging
import re
import secrets
import shutil
import signal
import subprocess
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from ipev_agent.cdm.engines import BATCH_ROWS, Engine
from ipev_agent.cdm.engines.address import Address, read_address
from ipev_agent.cdm.engines.private_folder import private_folder
from ipev_agent.cdm.engines.spark_session import SETTINGS, Spark, quieten
from ipev_agent.cdm.engines.warehouse import Failure, Rows
from ipev_agent.cdm.source import CdmSource
from ipev_protocol.errors import Code, StepError

_EXAMPLE = "spark:///data/omop, or for a cluster like sc://host:15002?cdm_schema=cdm"
_DEFAULT_MEMORY = 4 * 2**30
_LEAST_MEMORY = 512 * 2**20
_CREATE = re.compile(r"\bCREATE TABLE (\w+)\s+AS\b(.*)", re.DOTALL)
_OWN_FILES = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}


class LocalSpark(Spark):
    """Scratch tables and results are Parquet files in a private folder, so no schema is needed."""

    driver_errors = (PySparkException, Py4JError, ConnectionError)
    loggers = ("py4j",)
    rights = "to read the CDM, and to write in the scratch folder"
    where_to_look = "To find a bad value or file, run ipev cdm check on the folder itself."
    has_temporary_tables = True

    def __init__(
        self, session: SparkSession, source: CdmSource, address: Address, folder: str, work: Path
    ) -> None:
        super().__init__(session, source, address, folder)
        self.scratch_schema = None
        self.work = work

    def execute(self, statement: str) -> None:
        if not (created := _CREATE.search(statement)):
            self.session.sql(statement)
            return
        rows, folder = self.session.sql(created[2]), self.work / created[1]
        if statement.endswith("WHERE 1 = 0"):  # How SqlRender makes an empty table.
            folder.mkdir()
        else:
            rows.write.parquet(_url(folder))
        self.session.read.schema(rows.schema).parquet(_url(folder)).createTempView(created[1])

    def fetch(self, query: str) -> Generator[Rows, None, None]:
        rows, folder = self.session.sql(query), self.work / secrets.token_hex(8)
        yield to_arrow_schema(rows.schema, timezone="UTC").empty_table()
        if query.endswith("LIMIT 0"):
            return
        try:
            # Collecting would hold the whole result, in Java's memory and then in ours.
            rows.toDF(*(f"c{n}" for n in range(len(rows.columns)))).write.parquet(_url(folder))
            for path in sorted(folder.glob("*.parquet")):
                with pq.ParquetFile(path) as file:
                    yield from file.iter_batches(BATCH_ROWS)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def load(self, table: str, rows: pa.Table) -> None:
        pq.write_table(rows, self.work / table / "rows.parquet", row_group_size=BATCH_ROWS)
        reader = self.session.read.schema(from_arrow_schema(rows.schema))
        reader.parquet(_url(self.work / table)).createOrReplaceTempView(table)

    def tables_in(self, schema: str) -> list[str]:
        if "/" in schema:
            return super().tables_in(schema)
        listed = self.session.sql(f"SHOW TABLES IN {self.quoted(*schema.split('.'))}").collect()
        return [table.tableName for table in listed if not table.isTemporary]

    def scratch_table(self, name: str) -> str:
        return name

    def drop_table(self, table: str) -> None:
        shutil.rmtree(self.work / table, ignore_errors=True)
        self.session.catalog.dropTempView(table)

    def diagnose(self, error: Exception) -> tuple[Failure, str]:
        if not isinstance(error, PySparkException | Py4JJavaError):
            return Failure.LOST, "its Java process has ended"
        return super().diagnose(error)


def connect(source: CdmSource, stack: ExitStack) -> Engine:
    address = read_address(source, _EXAMPLE, "folder spark.*")
    if address.host not in ("", "local") or address.port:
        raise address.wrong("names a host, but spark:// is a session on this machine")
    quieten()
    given = dict(address.parameters)
    folder = given.pop("folder", address.path)
    work = stack.enter_context(private_folder(source.scratch_folder))
    # A process has room for one context, so one that is running is shared.
    context = SparkContext._active_spark_context
    if context is None:
        context = stack.enter_context(_started(_configuration(source, work, given), address))
    elif not str(context.master).startswith("local"):
        raise address.wrong("asks for a local session, but this process is on a cluster")
    session = SparkSession(context).newSession()
    for name, value in (SETTINGS | _OWN_FILES).items():
        session.conf.set(name, value)
    return LocalSpark(session, source, address, folder, work)


def _configuration(source: CdmSource, work: Path, given: dict[str, str]) -> SparkConf:
    memory = max(source.memory_bytes or _DEFAULT_MEMORY, _LEAST_MEMORY)
    defaults = {"spark.app.name": "ipev", "spark.driver.memory": f"{memory // 2**20}m"}
    fixed = {
        "spark.master": f"local[{source.threads or '*'}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.local.dir": str(work / "spill"),
        "spark.sql.warehouse.dir": _url(work / "warehouse"),
    }
    return SparkConf(loadDefaults=False).setAll(list((defaults | given | fixed).items()))


@contextmanager
def _started(configuration: SparkConf, address: Address) -> Iterator[SparkContext]:
    """Java ends when its standard input closes, so it also ends if this process is killed."""
    try:
        # Its log quotes the values that a query failed on.
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        gateway = launch_gateway(configuration, quiet)
    except (PySparkException, OSError):
        raise StepError(
            Code.CDM_UNREACHABLE,
            "Spark did not start. It needs Java 17 or newer, on the PATH or in JAVA_HOME.",
        ) from None
    logging.getLogger().addFilter(_is_not_py4js)
    on_interrupt = signal.getsignal(signal.SIGINT)
    with ExitStack() as stack:
        stack.callback(_end, gateway)
        with address.connecting(Spark.product):
            context = SparkContext(conf=configuration, gateway=gateway)
        if on_interrupt and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)  # PySpark's handler would outlast Java.
        stack.callback(_stop, context)
        yield context


def _is_not_py4js(record: logging.LogRecord) -> bool:
    """When Java ends, Py4J logs a traceback through the root logger, and then raises it."""
    return Path(record.pathname).parent.name != "py4j"


def _stop(context: SparkContext) -> None:
    with suppress(*LocalSpark.driver_errors):
        SparkSession(context).stop()
    with suppress(*LocalSpark.driver_errors):
        context.stop()


def _end(gateway: Any) -> None:
    gateway.shutdown()
    # PySpark has no public way to let go of Java, which would keep its memory between studies.
    SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None
    if gateway.proc:
        try:
            gateway.proc.communicate(timeout=30)
        except subprocess.TimeoutExpired:
            gateway.proc.kill()
            gateway.proc.wait()


def _url(path: Path) -> str:
    """Without the scheme, Hadoop would look on its default file system."""
    return f"file:///{path.absolute().as_posix().lstrip('/')}"
