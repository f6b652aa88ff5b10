"""The options for reaching a CDM, shared by every command that reads one."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ipev_protocol.errors import IpevError

if TYPE_CHECKING:
    from ipev_agent.cdm.source import CdmSource

CDM_HELP = "A folder or zip of CSV or Parquet files, a DuckDB file, or a database URL."

CdmArgument = Annotated[str, typer.Argument(metavar="CDM", help=CDM_HELP, show_default=False)]
Connection = dict[str, Any]

_OPTIONS: dict[str, tuple[Any, str]] = {
    "vocabulary": (str, "The vocabulary's folder, zip, DuckDB file or schema, if it is elsewhere."),
    "cdm_schema": (str, "The schema that holds the table person."),
    "scratch_schema": (str, "A schema for scratch tables, if temporary tables are not allowed."),
    "password_file": (Path, "A file with the database password. Or set IPEV_CDM_PASSWORD."),
    "threads": (int, "The most threads to use."),
    "memory": (str, "The most memory for queries, such as 8GB."),
    "scratch_folder": (Path, "A folder for temporary files, which hold patient rows."),
}
_REMEDIES = {
    "location": "Give a folder, a zip, a DuckDB file or a database URL.",
    "threads": "Give a whole number from 1 to 1024.",
    "memory": "Give a size such as 500MB or 8GB.",
}


def connection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put the options in place of a command's parameter `connection`, which gets those given."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        command(**arguments, connection={k: v for k, v in given.items() if v is not None})

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "connection"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=text, rich_help_panel="CDM")],
        )
        for name, (kind, text) in _OPTIONS.items()
    ]
    with_options.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in own + added}
    return with_options


def cdm_source(location: str, connection: Connection) -> "CdmSource":
    """With absolute paths, so that it can be stored."""
    from pydantic import ValidationError

    from ipev_agent.cdm.source import CdmSource

    try:
        return CdmSource(location=location, **connection).absolute()
    except ValidationError as error:
        setting = str(error.errors()[0]["loc"][0])
        remedy = _REMEDIES.get(setting, "Use only letters, digits and _ . $ - in a schema's name.")
        raise IpevError(f"The CDM's {setting.replace('_', ' ')} is not valid. {remedy}") from None
