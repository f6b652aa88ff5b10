"""Folds a list of designs into the fewest settings of one study."""

from collections.abc import Callable, Hashable, Iterable
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from ipev.formats.names import LONGEST, common_words, new_name
from ipev.formats.plp_model import read_plp_model
from ipev.formats.specification.designs import Design, Target, Translation
from ipev.formats.specification.limits import require_room
from ipev.formats.specification.twins import with_samples_last, with_twins_merged
from ipev_protocol.study.cohorts import Cohort, Subset
from ipev_protocol.study.definition import Preprocessing
from ipev_protocol.study.features import FeatureSettings
from ipev_protocol.study.learners import LEARNERS, Learner
from ipev_protocol.study.population import PopulationSettings
from ipev_protocol.study.problems import Problem

T = TypeVar("T", bound=Hashable)
Settings = dict[str, Any]

# Stated even at their defaults, so that a study file's own defaults never replace OHDSI's rules.
_ALWAYS_STATED = {"risk_window", "require_time_at_risk", "min_days_at_risk", "keep_all_outcomes"}
_RESERVED = ("target", "all", "local", "union", "intersect", "parsimonious", "imported")


def compose(translation: Translation, name: str) -> Settings:
    """A study file's settings, with documents where it will have paths and mappings."""
    shared, cohorts = translation.shared, translation.cohorts
    designs, sample = _without_shared_sample(translation.designs)
    designs, periods = _without_shared_periods(designs, translation)
    designs = with_samples_last(with_twins_merged(designs, translation), translation)
    require_room("problems", len({(it.entries, it.outcome, it.population) for it in designs}))
    restrictions = {each.restriction for each in designs}
    target_ids = {each.target for each in designs}
    common = common_words(cohorts.labels)

    def label(number: int) -> str:
        return new_name(cohorts.label(number), common=common)

    def target_label(target: Target) -> str:
        dates = _dates(target[1]) * (len(restrictions) > 1)
        is_alone = len(target_ids) == 1 and dates
        sampled = " sample" * bool(target[1].sample)
        room = LONGEST - len(dates + sampled) - 1
        return f"{'' if is_alone else label(target[0])[:room]} {dates}{sampled}"

    targets = _named((each.entries for each in designs), target_label)
    outcomes = _named((each.outcome for each in designs), label)
    windows = _named((each.population for each in designs), _window_label)
    asked = {
        each: Problem(targets[each.entries], outcomes[each.outcome], windows[each.population])
        for each in designs
    }
    study: Settings = {"name": name}
    study |= {key: shared[key] for key in ("title", "seed") if key in shared}
    named = {it: translation.target(key) for key, it in targets.items()}
    study |= {"targets": named} if len(named) > 1 else {"target": next(iter(named.values()))}
    study["outcomes"] = {it: cohorts.cohort(number) for number, it in outcomes.items()}
    study |= {"sample": sample} if sample else {}
    study |= _populations(windows)
    study |= _combinations(set(asked.values()), [targets, outcomes, windows])
    study |= {"validation_targets": periods} if periods else {}
    study |= _models(asked, translation)
    return study | _comparators(asked, translation)


def _named(values: Iterable[T], label: Callable[[T], str]) -> dict[T, str]:
    names: dict[T, str] = {}
    for value in dict.fromkeys(values):
        names[value] = new_name(label(value), [*_RESERVED, *names.values()])
    return names


def _without_shared_sample(designs: list[Design]) -> tuple[list[Design], int | None]:
    if len(samples := {each.restriction.sample for each in designs}) > 1:
        return designs, None
    return [each.restricted(sample=None) for each in designs], samples.pop()


def _without_shared_periods(
    designs: list[Design], translation: Translation
) -> tuple[list[Design], dict[str, Cohort]]:
    """Where every saved model is validated in the same periods, they are validation targets."""
    dates = dict.fromkeys(each.restriction.study_dates for each in designs)
    undated = list(dict.fromkeys(each.restricted(study_dates=(None, None)) for each in designs))
    is_full = len(set(designs)) == len(undated) * len(dates)
    is_plain = all(isinstance(it.model, Path) and not it.restriction.sample for it in designs)
    if not (is_full and is_plain and len(dates) > 1):
        return designs, {}
    require_room("periods", sum(map(any, dates)))
    if (None, None) not in dates:
        translation.note(
            f"The {len(dates)} periods are validation targets. Results are also given for the "
            "whole target, which the specification does not ask for."
        )
    periods = _named((Subset(study_dates=each) for each in dates if any(each)), _dates)
    return undated, {name: period for period, name in periods.items()}


def _dates(restriction: Subset) -> str:
    start, stop = (f"{day:%Y-%m}" if day else "" for day in restriction.study_dates)
    return f"{start} to {stop}" if stop else f"from {start}" if start else ""


def _window_label(population: PopulationSettings) -> str:
    first, last = population.risk_window
    if population.end_anchor == "cohort_end":
        return "on treatment" if last == 0 else f"cohort end {last}d"
    years = round(last / 365)
    length = f"{years}y" if years and 0 <= last - 365 * years <= years / 4 else f"{last}d"
    return length if first <= 1 else f"{first}d to {length}"


def _populations(windows: dict[PopulationSettings, str]) -> Settings:
    default = dict(PopulationSettings())
    every = [dict(each) for each in windows]
    common = {key: it for key, it in every[0].items() if all(each[key] == it for each in every)}
    if len(every) > 1:
        common.pop("risk_window", None)
    own = [{key: value for key, value in each.items() if key not in common} for each in every]
    shown = {key: it for key, it in common.items() if key in _ALWAYS_STATED or it != default[key]}
    several = {
        name: each if len(each) > 1 else each["risk_window"]
        for name, each in zip(windows.values(), own, strict=True)
        if len(every) > 1
    }
    return {"population": shown} | ({"risk_windows": several} if several else {})


def _combinations(problems: set[Problem], axes: list[dict[Any, str]]) -> Settings:
    """Whichever is shorter: the problems to keep, or those to leave out."""
    targets, outcomes, windows = (list(each.values()) for each in axes)
    patterns: dict[str, list[Settings]] = {"only": [], "leave_out": []}
    for target, window in product(targets, windows):
        place = {"target": target} if len(targets) > 1 else {}
        place |= {"risk_window": window} if len(windows) > 1 else {}
        kept = [each for each in outcomes if Problem(target, each, window) in problems]
        dropped = [each for each in outcomes if each not in kept]
        for key, names in (("only", kept), ("leave_out", dropped)):
            if names:
                patterns[key].append(place | ({"outcome": names} if names != outcomes else {}))
    key = min(patterns, key=lambda each: len(str(patterns[each])))
    return {key: patterns[key]} if patterns["leave_out"] else {}


def _models(asked: dict[Design, Problem], translation: Translation) -> Settings:
    recipes = {(problem, it.model) for it, problem in asked.items() if isinstance(it.model, tuple)}
    if not recipes:
        is_plain = translation.shared.get("recalibration") is False
        return {"models": []} | ({"recalibration": False} if is_plain else {})
    features = _named((it.model[1] for it in asked if isinstance(it.model, tuple)), _features_label)
    learners = translation.learners.values()
    if more := len(set(asked.values())) * len(features) * len(learners) - len(recipes):
        translation.note(
            f"Every problem gets every learner on every set of features: {more:,} more models at "
            "each site than the specification asks for."
        )
    translation.note("Each site also fits an age-sex baseline, and validates the others' models.")
    named = {name: settings for settings, name in features.items()}
    first = next(iter(features))
    study: Settings = {"compare_features": named} if len(named) > 1 else {"features": first}
    study["models"] = list(map(_learner, learners))
    if (preprocessing := Preprocessing(**translation.shared["preprocessing"])) != Preprocessing():
        study["preprocessing"] = preprocessing
    return study | {"design": translation.shared["design"]}


def _learner(learner: Learner) -> str | Settings:
    settings = LEARNERS[learner.name].settings
    grid = {key: values for key, values in learner.grid.items() if values != settings[key].default}
    return {learner.name: grid} if grid else learner.name


def _features_label(features: FeatureSettings) -> str:
    tables = {each.table.split("_")[0]: None for each, _ in features.windows() if each.window}
    kinds = [f"{kind}s" for kind in tables] + ["cohorts"] * bool(features.cohorts)
    return "broad" if len(kinds) > 3 else " ".join(kinds) or "demographics"


def _comparators(asked: dict[Design, Problem], translation: Translation) -> Settings:
    used: dict[tuple[Path, str], list[Problem]] = {}
    for design, problem in asked.items():
        if isinstance(design.model, Path):
            used.setdefault((design.model, problem.outcome), []).append(problem)
    folders = {folder: _read_saved(folder, translation) for folder in {it: None for it, _ in used}}

    def label(key: tuple[Path, str]) -> str:
        folder, outcome = key
        own = (part for part in folder.parts[::-1] if part not in ("model", "plpResult"))
        return next(own) + f" {outcome}" * (sum(it == folder for it, _ in used) > 1)

    comparators, more = {}, 0
    for (folder, outcome), name in _named(used, label).items():
        spec: Settings = {"file": folder, "outcome": outcome}
        fitting = {each for each in asked.values() if each.outcome == outcome}
        for axis in ("target", "risk_window"):
            names = list(dict.fromkeys(getattr(each, axis) for each in used[folder, outcome]))
            if (within := {it for it in fitting if getattr(it, axis) in names}) != fitting:
                spec[axis], fitting = names, within
        more += len(fitting) - len(used[folder, outcome])
        comparators[name] = spec | ({"cohorts": folders[folder]} if folders[folder] else {})
    if more:
        translation.note(f"Saved models are validated on {more:,} more problems than asked for.")
    return {"comparators": comparators} if comparators else {}


def _read_saved(folder: Path, translation: Translation) -> dict[int, Cohort]:
    """Returns the cohorts that its covariates come from."""
    found: dict[int, Cohort] = {}
    read_plp_model(folder, lambda it: found.setdefault(it, translation.cohorts.cohort(it)))
    return found
