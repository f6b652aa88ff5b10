"""Where a site's CDM is, and how much of the machine may be used to read it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import unquote

from pydantic import ConfigDict, Field, SecretStr, StringConstraints, model_validator

from ipev_protocol.document import Document
from ipev_protocol.errors import Code, IpevError, StepError

PASSWORD_VARIABLE = "IPEV_CDM_PASSWORD"

_URL = re.compile(r"(?:jdbc:)?([a-z][a-z0-9]+)(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)
# People paste passwords with `@`, `/` and `?` unescaped, so these are looser than a URL parser.
_QUERY = re.compile(r"\?(?=\w[\w.-]*=)")
_CREDENTIALS = re.compile(r"([^:/]*):(.*)@(.*)", re.DOTALL)
_HOST_AND_BAD_PORT = re.compile(r"[^\[@/:]*:(?!\d+([/,]|$))")
_SECRET = re.compile(r"(password|pwd|token|private_?key)\s*$|secret|account\.key", re.IGNORECASE)
_PASSWORD_SETTING = re.compile(r"(password|passwd|\bpass|pwd)\s*=", re.IGNORECASE)
_URL_SETTINGS = {
    "cdm_schema": "cdm_schema",
    "schema": "cdm_schema",
    "vocabulary": "vocabulary",
    "vocabulary_schema": "vocabulary",
    "scratch_schema": "scratch_schema",
    "password": "password",
    "password_file": "password_file",
    "threads": "threads",
    "memory": "memory",
}

# The length is apart, since a counted Unicode class is slow to compile, at every start.
Schema = Annotated[str, StringConstraints(max_length=200, pattern=r"^\w[\w.$-]*$")]
Memory = Annotated[str, StringConstraints(pattern=r"^(?i)\d+(\.\d+)? ?[MGT](i?B)?$")]


class CdmSource(Document):
    model_config = ConfigDict(hide_input_in_errors=True)

    location: str = Field(min_length=1)
    """A folder, a zip, a DuckDB file or a database URL. It never holds a password."""
    vocabulary: str | None = None
    """Another folder, zip or DuckDB file, or another schema."""
    cdm_schema: Schema | None = None
    scratch_schema: Schema | None = None
    password_file: Path | None = None
    threads: int | None = Field(default=None, ge=1, le=1024)
    memory: Memory | None = None
    scratch_folder: Path | None = None
    password: SecretStr | None = Field(default=None, exclude=True, repr=False)
    """Taken out of a typed URL. It serves this process and is never stored."""

    @model_validator(mode="before")
    @classmethod
    def _take_settings_from_url(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(values.get("location"), str | Path):
            return values
        location = str(values["location"])
        if url := _URL.fullmatch(location.strip()):
            given = {key: value for key, value in values.items() if value is not None}
            settings = _split_url(url[1].lower(), url[2])
            return settings | given | {"location": settings["location"]}
        if _may_hold_password(location):
            raise IpevError(
                "The CDM looks like a connection string. "
                "Give a URL instead, such as postgresql://user@host:5432/database."
            )
        return values | {"location": location}

    @model_validator(mode="after")
    def _has_room_to_work(self) -> Self:
        if self.memory_bytes is not None and self.memory_bytes < 50_000_000:
            raise IpevError("The CDM's memory limit is too low for any query. Give at least 50MB.")
        return self

    @model_validator(mode="after")
    def _vocabulary_is_no_server(self) -> Self:
        if self.vocabulary and ("://" in self.vocabulary or _may_hold_password(self.vocabulary)):
            raise IpevError(
                "The vocabulary cannot be a URL. Name a schema of the CDM's own database, or for "
                "files a folder, zip or DuckDB file."
            )
        return self

    @property
    def scheme(self) -> str | None:
        """The kind of database server, or None for files on this machine."""
        url = _URL.fullmatch(self.location)
        return url[1] if url else None

    @property
    def memory_bytes(self) -> int | None:
        if self.memory is None:
            return None
        number, unit, suffix = re.split(r" ?([MGT])", self.memory.upper())
        return int(float(number) * (1024 if suffix == "IB" else 1000) ** ("MGT".index(unit) + 2))

    @property
    def vocabulary_path(self) -> Path | None:
        """The vocabulary's own place, unless it is a schema beside the CDM's."""
        if self.scheme or not self.vocabulary:
            return None
        path = Path(self.vocabulary).expanduser()
        return path if path.exists() or not self.vocabulary.isidentifier() else None

    def absolute(self) -> Self:
        """The same source, fit to be stored and then read from another working folder."""
        paths = {"password_file": self.password_file, "scratch_folder": self.scratch_folder}
        update: dict[str, Any] = {k: v.expanduser().absolute() for k, v in paths.items() if v}
        if not self.scheme:
            update["location"] = str(Path(self.location).expanduser().absolute())
        if self.vocabulary_path:
            update["vocabulary"] = str(self.vocabulary_path.absolute())
        return self.model_copy(update=update)

    def read_password(self) -> str | None:
        if self.password is not None:
            return self.password.get_secret_value()
        if self.password_file is None:
            return os.environ.get(PASSWORD_VARIABLE)
        try:
            return self.password_file.expanduser().read_text(encoding="utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError):
            raise StepError(
                Code.CDM_UNREACHABLE,
                f"The password file {self.password_file} cannot be read. "
                "Check that it exists, is UTF-8 text, and that this user may read it.",
            ) from None


def _split_url(scheme: str, rest: str) -> dict[str, str]:
    """Our own settings and the password, apart from the URL that the driver gets."""
    settings = {}
    address, *query = _QUERY.split(rest, maxsplit=1)
    # Spark Connect and JDBC put parameters after semicolons.
    for key in re.findall(r";\s*([\w. -]+)=", rest):
        _refuse_secret(key)
    if credentials := _CREDENTIALS.fullmatch(address):
        settings["password"] = unquote(credentials[2])
        address = f"{credentials[1]}@{credentials[3]}"
    elif _HOST_AND_BAD_PORT.match(address):
        raise _misshapen_url()
    for_driver = []
    for parameter in filter(None, "".join(query).split("&")):
        key, equals, value = parameter.partition("=")
        if not equals:  # It may be the rest of a password that holds `&`.
            raise _misshapen_url()
        if setting := _URL_SETTINGS.get(key.lower()):
            settings[setting] = unquote(value)
        else:
            _refuse_secret(key)
            for_driver.append(parameter)
    kept = "?" + "&".join(for_driver) if for_driver else ""
    if _PASSWORD_SETTING.search(address + kept):
        raise _misshapen_url()
    return settings | {"location": f"{scheme}://{address}{kept}"}


def _may_hold_password(path: str) -> bool:
    return bool(_PASSWORD_SETTING.search(path) or re.search(":.+@", path))


def _misshapen_url() -> IpevError:
    return IpevError(
        "The CDM's URL should look like postgresql://user@host:5432/database?name=value. "
        f"Give the password in {PASSWORD_VARIABLE}."
    )


def _refuse_secret(key: str) -> None:
    if _SECRET.search(key):
        raise IpevError(
            f"The CDM's URL would store the secret {key}. Take it out of the URL, and give it in "
            f"{PASSWORD_VARIABLE} or the driver's own settings."
        )
