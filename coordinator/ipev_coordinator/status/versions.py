"""What a version of a study says, and what it changed."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from pydantic import BaseModel

from ipev_protocol.atlas import CohortDefinition
from ipev_protocol.document import digest_of
from ipev_protocol.study.cohorts import Subset
from ipev_protocol.study.definition import RosterEntry, Study
from ipev_protocol.study.population import OHDSI_FOLLOW_UP, PopulationSettings
from ipev_protocol.trust.signing import fingerprint

_MOST_LISTED = 100
_NO_SETTINGS = ("format", "name", "lead", "version")


class Line(NamedTuple):
    """`setting` is a path of the study file's keys, such as `population.risk_window`."""

    setting: str
    text: str


class Change(NamedTuple):
    was: list[str]
    now: list[str]


def lines_of(study: Study) -> list[Line]:
    """Every setting that is in force, those at their default included."""
    unused = (*_NO_SETTINGS, *["population"] * bool(study.risk_windows))
    lines: list[Line] = []
    for key, value in study:
        if key == "models":
            lines += _lines(key, tuple(each.name for each in value))
            lines += _lines(key, {each.name: each.grid for each in value})
        elif key not in unused:
            lines += _lines(key, value)
    return lines


def _lines(setting: str, value: object) -> Iterator[Line]:
    """What is not spelled out has a digest, so that no change can hide."""
    if isinstance(value, CohortDefinition | Subset):
        words = [*value.describe(), f"Definition {digest_of(value)[:12]}"]
        yield from (Line(setting, text) for text in words)
    elif isinstance(value, RosterEntry):
        roles = " and ".join(value.roles) or "describe only"
        yield Line(setting, f"{roles}; fingerprint {fingerprint(value.key or '')}")
    elif isinstance(value, PopulationSettings) and value.correct_drop_out:
        yield from _lines(setting, {key: it for key, it in value if key not in OHDSI_FOLLOW_UP})
    elif isinstance(value, dict | tuple) and _is_long_and_plain(value):
        yield Line(setting, f"{len(value):,} values (list {digest_of(value)[:12]})")
    elif isinstance(value, BaseModel | dict):
        for key, each in dict(value).items():
            yield from _lines(f"{setting}.{key}", each)
    elif isinstance(value, tuple) and any(isinstance(each, BaseModel) for each in value):
        for place, each in enumerate(value, start=1):
            yield from _lines(f"{setting}.{place}", each)
    elif isinstance(value, tuple) and value:
        yield Line(setting, ", ".join(map(_plain, value)))
    elif value not in (None, "", ()):
        yield Line(setting, _plain(value))


def _is_long_and_plain(entries: dict | tuple) -> bool:
    values = entries.values() if isinstance(entries, dict) else entries
    return len(entries) > _MOST_LISTED and not any(isinstance(it, BaseModel) for it in values)


def _plain(value: object) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def changes(earlier: Study, later: Study) -> dict[str, Change]:
    """By setting. An entry that has only moved counts too, since the order of cohorts matters."""
    was, now = lines_of(earlier), lines_of(later)
    found: dict[str, Change] = {}
    for tag, *ends in SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
        for side, lines in enumerate((was[ends[0] : ends[1]], now[ends[2] : ends[3]])):
            for setting, text in () if tag == "equal" else lines:
                found.setdefault(setting, Change([], []))[side].append(text)
    return found


def last_versions(versions: Sequence[Study]) -> dict[str, Study]:
    """For each site that has left the study, the last version that it was in."""
    last = {site: study for study in versions for site in study.sites}
    return {site: study for site, study in last.items() if study is not versions[-1]}
