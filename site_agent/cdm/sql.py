"""The one adapter to duckcdm, a port of OHDSI's Circe and SqlRender."""

from functools import lru_cache

from duckcdm import sqlrender


@lru_cache(maxsize=512)
def translate(statement: str, dialect: str) -> tuple[str, ...]:
    """One OHDSI SQL statement, as the statements that do the same on an engine."""
    return tuple(split(sqlrender.translate(f"{statement}\n;", dialect)))


def split(sql: str) -> list[str]:
    return [statement.strip() for statement in sqlrender.split_sql(sql) if statement.strip()]
