"""The dialect and the error conditions that Spark and Databricks have in common."""

import re

from ipev_agent.cdm.engines.warehouse import Failure, Warehouse

_CONDITION = re.compile(r"\[([A-Z][A-Z_]+)(\.[A-Z_.]+)?\]")
_FAILURES = {
    **dict.fromkeys(
        ("TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND", "PATH_NOT_FOUND"), Failure.NO_TABLE
    ),
    **dict.fromkeys(
        ("CATALOG_NOT_FOUND", "NO_SUCH_CATALOG_EXCEPTION", "REQUIRES_SINGLE_PART_NAMESPACE"),
        Failure.NO_TABLE,
    ),
    "UNRESOLVED_COLUMN": Failure.NO_COLUMN,
    "INSUFFICIENT_PERMISSIONS": Failure.DENIED,
    "UNABLE_TO_ACQUIRE_MEMORY": Failure.NO_MEMORY,
    "INVALID_HANDLE": Failure.LOST,
}
# File systems, catalogues and Java itself raise errors that have no condition.
_DENIED = re.compile(
    r"PERMISSION_DENIED|AccessControlException|AccessDeniedException|Permission denied"
    r"|Mkdirs failed|Unable to create directory"
)


class SparkSql(Warehouse):
    dialect = "spark"
    quotes = "`", "`"
    text_type = "STRING"
    number_type = "DOUBLE"
    date_of_digits = "TO_DATE({}, 'yyyyMMdd')"

    def tables_in(self, schema: str) -> list[str]:
        pieces = self.fetch(f"SHOW TABLES IN {self.quoted(*schema.split('.'))}")
        tables = [table for piece in pieces for table in piece.to_pylist()]
        return [table["tableName"] for table in tables if not table["isTemporary"]]

    def diagnose(self, error: Exception) -> tuple[Failure, str]:
        text = str(error)
        condition = _CONDITION.search(text)
        code = condition[0].strip("[]") if condition else type(error).__name__
        if condition and condition[1] in _FAILURES:
            return _FAILURES[condition[1]], code
        if "OutOfMemoryError" in text:
            return Failure.NO_MEMORY, code
        return (Failure.DENIED if _DENIED.search(text) else Failure.OTHER), code

    def message_of(self, error: Exception) -> str:
        """Without the plan that Spark adds. A failed task's refusal is deep in its causes."""
        lines = str(error).strip().splitlines() or [""]
        return next(filter(_DENIED.search, lines), lines[0]).partition(" SQLSTATE")[0]
