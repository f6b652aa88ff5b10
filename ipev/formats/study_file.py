"""Turns a study file, and the files that it names, into one self-contained document."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipev.formats.cohort_file import read_definition
from ipev.formats.comparators import read_comparator
from ipev.formats.feature_settings import read_features
from ipev.formats.paths import path_in
from ipev_agent.yaml_file import Location, YamlFile, setting_name
from ipev_protocol.atlas import CohortDefinition
from ipev_protocol.errors import IpevError
from ipev_protocol.study.definition import StudyDraft

PARSIMONIOUS_VARIABLES = 10

_SECTIONS = ("population", "features", "preprocessing", "selection", "design", "compare_designs")
_NAMED_COHORTS = ("outcomes", "subgroups", "validation_targets")
# What `true` stands for. `false` always means the same as leaving the key out.
_SWITCHED_ON = {
    "parsimonious": PARSIMONIOUS_VARIABLES,
    "leave_one_out": "uniform",
    "compare_designs": {},
}


def read_study(path: Path) -> StudyDraft:
    file = YamlFile(path)
    study = _in_standard_spelling(file)

    def resolve(at: Location, reader: Callable[..., Any], value: Any, *more: Any) -> Any:
        try:
            return reader(value, path.parent, *more)
        except IpevError as error:
            raise file.error(at, str(error)) from None

    if "compare_designs" in study and study.keys() & {"design", "repeats"}:
        raise file.error(
            ["compare_designs"], "names its own designs and repeats. Remove design and repeats"
        )
    if "target" in study:
        study["target"] = resolve(["target"], _read_cohort, study["target"])
    for key in _NAMED_COHORTS:
        if isinstance(named := study.get(key), dict):
            study[key] = {name: resolve([key, name], _read_cohort, named[name]) for name in named}
    if isinstance(study.get("features"), str):
        study["features"] = resolve(["features"], read_features, study["features"])

    # Comparators refer to the outcomes and features, so the rest must be sound before them.
    if isinstance(specs := study.get("comparators"), dict) and specs:
        rest = file.validate(StudyDraft, study | {"comparators": {}, "models": ["lasso"]})
        context = (list(rest.outcomes), rest.features)
        study["comparators"] = {
            name: resolve(["comparators", name], read_comparator, spec, *context)
            for name, spec in specs.items()
        }
    draft = file.validate(StudyDraft, study)
    for analysis in draft.features.selected():
        first, last = draft.features.window(analysis)
        # FeatureExtraction lets a forgotten minus sign empty a window in silence.
        if first is not None and first > max(last, 0):
            raise file.error(
                ["features"],
                f"{analysis.name} would start on day {first}, after its last day ({last}). "
                f"Days before the index date are negative: write -{first}",
            )
    return draft


def _read_cohort(value: Any, folder: Path) -> CohortDefinition:
    if not isinstance(value, str):
        raise IpevError("give the path of an ATLAS cohort definition, such as cohorts/target.json")
    return read_definition(path_in(folder, value))


def _in_standard_spelling(file: YamlFile) -> dict[str, Any]:
    study = file.settings((), file.content)
    for key, switched_on in _SWITCHED_ON.items():
        if study.get(key) is True:
            study[key] = switched_on
        elif study.get(key) is False:
            del study[key]
    for key in _SECTIONS:
        if isinstance(study.get(key), dict):
            study[key] = file.settings([key], study[key])
    for key in ("models", "feature_sets", "contributors"):
        if key in study:
            study[key] = _as_list(study[key])
    if "feature_sets" in study:
        study["feature_sets"] = _keywords(study["feature_sets"])
    for section, key in (
        (study, "interval"),
        (study, "leave_one_out"),
        (study.get("selection"), "by"),
    ):
        if isinstance(section, dict) and key in section:
            (section[key],) = _keywords([section[key]])
    if isinstance(table1 := study.get("table1"), dict):
        study["table1"] = {name: _as_list(ids) for name, ids in table1.items()}
    if "sites" in study:
        study["sites"] = _roster(file, study["sites"])
    return study


def _roster(file: YamlFile, sites: Any) -> Any:
    if not isinstance(sites, dict):
        sites = {str(name): None for name in _as_list(sites)}
    roster = {}
    for name, site in sites.items():
        roster[name] = (
            file.settings(["sites", name], site) if isinstance(site, dict) else site or {}
        )
        if isinstance(site, dict) and "roles" in roster[name]:
            roster[name]["roles"] = _keywords(_as_list(roster[name]["roles"]))
    return roster


def _as_list(value: Any) -> list[Any]:
    """Accept `a, b` and `{a: x, b: y}` where a list is meant."""
    if isinstance(value, dict):
        return [{key: each} for key, each in value.items()]
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return value if isinstance(value, list) else [value]


def _keywords(values: list[Any]) -> list[Any]:
    return [setting_name(value) if isinstance(value, str) else value for value in values]
