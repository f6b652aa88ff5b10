"""The parts of a warehouse's URL, and what to say when connecting with them fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from ipev_agent.cdm.source import PASSWORD_VARIABLE, CdmSource
from ipev_protocol.errors import Code, StepError

_LONGEST_REASON = 300
_PASSWORD_REMEDY = (
    f"Check the URL, and give any password or token in {PASSWORD_VARIABLE} or with --password-file."
)


@dataclass(frozen=True)
class Address:
    example: str
    user: str | None
    host: str
    port: int | None
    path: str
    """With no slash at its end."""
    parameters: dict[str, str]
    password: str | None = field(repr=False)

    def wrong(self, cause: str) -> StepError:
        return _wrong(cause, self.example)

    def need(self, **parts: object) -> None:
        if missing := [name for name, value in parts.items() if not value]:
            raise self.wrong(f"names no {' or '.join(missing)}")

    @property
    def database(self) -> str:
        if self.path.count("/") > 1:
            raise self.wrong("has more than a database in its path")
        return self.path.removeprefix("/")

    def switch(self, name: str) -> bool:
        value = self.parameters.get(name, "false").lower()
        if value not in ("true", "yes", "1", "false", "no", "0"):
            raise self.wrong(f"sets {name} to neither true nor false")
        return value in ("true", "yes", "1")

    def choice(self, name: str, default: str, *others: str) -> str:
        value = self.parameters.get(name, default).lower()
        if value not in (default, *others):
            raise self.wrong(f"sets {name} to none of {', '.join((default, *others))}")
        return value

    def one_line(self, message: object) -> str:
        """The start of a driver's message. Some drivers quote what they were given."""
        text = str(message).replace(self.password, "***") if self.password else str(message)
        return text.strip().partition("\n")[0][:_LONGEST_REASON].rstrip(". ;")

    @contextmanager
    def connecting(self, product: str, remedy: str = _PASSWORD_REMEDY) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Drivers pass on those of their network and sign-in libraries.
            raise StepError(
                Code.CDM_UNREACHABLE,
                f"{product} cannot be reached: {self.one_line(error) or type(error).__name__}. "
                + remedy,
            ) from None


def read_address(source: CdmSource, example: str, known: str) -> Address:
    """`known` lists the parameters. Drivers pass over a mistyped one, even if it is about TLS."""
    try:
        url = urlsplit(source.location, allow_fragments=False)
        port = url.port
    except ValueError:
        raise _wrong("has no valid host and port", example) from None
    if not re.fullmatch(r"[\w.:\\-]*", host := unquote(url.hostname or "")):
        raise _wrong("has no valid host", example)
    # Spark Connect's own spelling puts parameters after the path.
    path, *settings = url.path.split(";")
    parameters = {}
    for setting in filter(None, [*settings, *url.query.split("&")]):
        name, _, value = map(unquote, setting.partition("="))
        name = name if name.startswith("spark.") else name.lower()
        if not any(fnmatchcase(name, pattern) for pattern in known.split()):
            others = ", ".join(known.split())
            raise _wrong(f"has the unknown parameter {name}; this engine takes {others}", example)
        parameters[name] = value
    user = unquote(url.username) if url.username else None
    path = unquote(path).rstrip("/")
    return Address(example, user, host, port, path, parameters, source.read_password())


def _wrong(cause: str, example: str) -> StepError:
    return StepError(Code.CDM_UNREACHABLE, f"The CDM's URL {cause}. Write it like {example}")
