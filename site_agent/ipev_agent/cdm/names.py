"""Names and strings in standard SQL, and the schema that a site means."""

from pathlib import Path

from ipev_protocol.errors import Code, StepError


def quoted(*names: str) -> str:
    """A qualified name, as standard SQL quotes it."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str | Path) -> str:
    """A string in standard SQL. A warehouse may read a backslash in it as an escape."""
    return "'" + str(text).replace("'", "''") + "'"


def choose_schema(wanted: str | None, marker: str, holders: list[str], default: str) -> str:
    """Of the schemas that hold the table `marker`, the one that the site means."""
    name = wanted or default
    matches = [schema for schema in holders if schema.lower() == name.lower()]
    if name in holders:
        return name
    if matches or (not wanted and len(holders) == 1):
        return (matches or holders)[0]
    option = "--cdm-schema" if marker == "person" else "--vocabulary"
    remedy = (
        f"These schemas have one: {', '.join(sorted(holders))}. Name one with {option}."
        if holders
        else "No schema has one: check that this is the right database."
    )
    raise StepError(Code.CDM_INVALID, f"The schema {name} has no table {marker}. {remedy}")
