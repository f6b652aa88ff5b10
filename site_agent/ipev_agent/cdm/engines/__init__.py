"""All that differs between database engines.

Each has a module whose `connect(source, stack)` gives an Engine, and puts its closing on the stack.
"""

import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module

import pyarrow as pa

from ipev_agent.cdm.engines.interruptions import signals_pass
from ipev_agent.cdm.source import CdmSource
from ipev_protocol.errors import Code, PassingTrouble, StepError

log = logging.getLogger(__name__)

BATCH_ROWS = 1_000_000
# Firewalls forget a connection that is silent for some minutes, as it is in a long query.
KEEPALIVE_SECONDS = 60

# URL scheme: the module here. Its name's first word is the extra that installs its driver.
SERVERS = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "spark": "spark",
    "sc": "spark_connect",
    "sqlserver": "sqlserver",
    "mssql": "sqlserver",
    "redshift": "redshift",
    "snowflake": "snowflake",
    "bigquery": "bigquery",
    "databricks": "databricks",
}


@dataclass(frozen=True)
class Table:
    name: str
    """What to write after FROM, in OHDSI SQL."""
    columns: frozenset[str]


class Engine(ABC):
    """An open connection. It gets SQL in its own dialect, one statement at a time."""

    dialect: str
    """SqlRender's name for the engine."""
    remote: bool = True
    groups_records: bool = True
    """Whether to merge an entry's repeated records in the query, so that less travels."""
    driver_errors: tuple[type[Exception], ...]

    @abstractmethod
    def run(self, statement: str) -> None: ...

    @abstractmethod
    def batches(self, query: str) -> Generator[pa.RecordBatch, None, None]:
        """At least one batch, so that an empty result has columns too."""

    @abstractmethod
    def insert(self, name: str, rows: pa.Table) -> None:
        """Fill an empty scratch table, whose name is given in the engine's dialect."""

    @abstractmethod
    def find(self, table: str) -> Table | None:
        """A CDM table with lower-case columns and true dates, or None if it is absent."""

    @abstractmethod
    def explain(self, error: Exception) -> StepError | PassingTrouble:
        """A driver's error, in words that hold no password and no value from a row."""

    def prepare(self) -> None:  # noqa: B027
        """Set up the session."""

    def remove_leftovers(self) -> list[str]:
        """Drop what ended runs left in the scratch schema, and name what could not be dropped."""
        return []

    def begin(self, stack: ExitStack) -> None:  # noqa: B027
        """Find the CDM's tables, and hold names for scratch tables until the stack closes."""

    def remove_scratch(self) -> None:  # noqa: B027
        """Drop the scratch tables that would outlast the connection."""

    def scratch_name(self, name: str) -> str:
        """What `#name` stands for, in OHDSI SQL. No other connection may get the same table."""
        return f"#ipev_{name}"

    def change_marks(self) -> list[str]:
        """Whatever the engine knows, without a scan, that changes when the CDM's tables do."""
        return []

    def lasting_marks(self) -> list[str]:
        """In place of the change marks, where those can also change while no row does."""
        return self.change_marks()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            with signals_pass():
                yield
        except self.driver_errors as error:
            # Not chained: the driver's own text may quote a patient's row.
            raise self.explain(error) from None


@contextmanager
def connect(source: CdmSource) -> Iterator[Engine]:
    with session(source) as engine, ExitStack() as stack:
        with engine.explaining():
            if left := engine.remove_leftovers():
                log.warning(
                    "An earlier run left %s, which may hold patient rows and cannot be dropped. "
                    "Ask the database's owner to drop them.",
                    ", ".join(left),
                )
            engine.begin(stack)
        try:
            yield engine
        finally:
            with suppress(*engine.driver_errors), signals_pass():
                engine.remove_scratch()


@contextmanager
def session(source: CdmSource) -> Iterator[Engine]:
    """Signed in, whether or not the CDM's tables are there."""
    name = SERVERS.get(source.scheme) if source.scheme else "embedded"
    if name is None:
        raise StepError(
            Code.CDM_UNREACHABLE,
            f"There is no engine for {source.scheme}:// URLs. Give the path of a folder, zip or "
            f"DuckDB file, or a URL of one of these kinds: {', '.join(SERVERS)}.",
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # Drivers warn of versions as they load.
            module = import_module(f"{__name__}.{name}")
    except ImportError as error:
        extra = name.partition("_")[0]
        raise StepError(
            Code.CDM_UNREACHABLE,
            f"The driver {error.name or name} is not installed. Run: pip install 'ipev[{extra}]'",
        ) from None
    with signals_pass(), ExitStack() as stack:
        engine: Engine = module.connect(source, stack)
        with engine.explaining():
            engine.prepare()
        yield engine
