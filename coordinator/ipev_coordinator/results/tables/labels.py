"""The words by which readers know models, rows and numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ipev_protocol.planning.model_key import ModelKey, Origin
from ipev_protocol.study import learners
from ipev_protocol.study.definition import AGE_SEX_SET, ALL_SITES, IMPORTED, OTHER_SITES, StudyDraft
from ipev_protocol.study.problems import Problem

LEARNERS = {name: method.label for name, method in learners.LEARNERS.items()}
FEATURE_SETS = {
    "all": "all features",
    "local": "local features",
    "union": "union superset",
    "intersect": "intersect superset",
    "parsimonious": "parsimonious",
    AGE_SEX_SET: "baseline",
    IMPORTED: "existing model",
}
ROWS = {
    "all": "whole population",
    "test": "held-out rows",
    "cv": "cross-validated",
    "train": "training rows (optimistic)",
}
ORIGINS = {
    OTHER_SITES: "Other sites' average",
    ALL_SITES: "All sites' average",
    IMPORTED: "Imported",
}
NETWORK_ORIGINS = {ALL_SITES: "All sites", OTHER_SITES: "Other sites"}


def problem_label(study: StudyDraft, problem: Problem) -> str:
    """Names the target and the risk window only where the study has several."""
    words = {"target": "target", "outcome": "outcome", "risk_window": "risk window"}
    named = (f"{words[axis]}: {getattr(problem, axis)}" for axis in study.naming(words))
    text = " · ".join(named)
    return text[0].upper() + text[1:]


def problem_title(study: StudyDraft, problem: Problem) -> str:
    return study.name_of(Problem.of(problem)).replace(".", ", ")


def feature_set_label(name: str) -> str:
    return FEATURE_SETS.get(name, f"features {name}")


def recipe_label(model: str, feature_set: str) -> str:
    if feature_set == AGE_SEX_SET:
        return "Baseline"  # It may lack age or sex: see `Network.baseline_label`.
    name = model if feature_set == IMPORTED else LEARNERS.get(model, model)
    return f"{name}, {feature_set_label(feature_set)}"


def origin_label(key: ModelKey) -> str:
    named = NETWORK_ORIGINS if key.origin is Origin.NETWORK else ORIGINS
    return named.get(key.developed_at, key.developed_at)


def model_label(key: ModelKey) -> str:
    if key.origin is Origin.IMPORTED:
        return key.model
    origin = origin_label(key)
    if key.origin is Origin.NETWORK:
        origin = "Network" + " less the testing site" * (key.developed_at == OTHER_SITES)
    return f"{origin} ({recipe_label(*key.recipe)})"


def model_in_words(key: ModelKey) -> str:
    """As a sentence names it."""
    recipe = recipe_label(*key.recipe)
    return {
        Origin.IMPORTED: f"the existing model “{key.model}”",
        Origin.NETWORK: f"the network's model ({recipe})",
        Origin.AVERAGE: f"the average of the sites' models ({recipe})",
        Origin.SITE: f"the model from {key.developed_at} ({recipe})",
    }[key.origin]


def design_label(name: str) -> str:
    if name.startswith("cv"):
        folds, _, test = name[2:].partition("_")
        return f"{folds}-fold CV" + (" + test set" if test else "")
    named = {"none": "No validation (optimistic)", "validation_test": "Validation + test set"}
    return named.get(name, "Not developed here")


def number(value: float, decimals: int = 3, signed: bool = False) -> str:
    if pd.isna(value):
        return "–"
    rounded = round(value, decimals) + 0.0
    return f"{rounded:{'+' if signed and rounded else ''},.{decimals}f}".replace("-", "−")


def p_value(p: float) -> str:
    return "–" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:#.2g}"


def as_released(value: float, decimals: int) -> int:
    """The decimals that it has. Errors and Brier scores are released to three figures."""
    return min(decimals, 3) if abs(value) >= 0.1 else decimals


def three_figures(value: float) -> str:
    """As sites release errors and Brier scores."""
    return "–" if pd.isna(value) else f"{value:#.3g}".replace("-", "−")


def interval(value: float, lower: float, upper: float, decimals: int = 3) -> str:
    if pd.isna(lower):
        return number(value, decimals)
    return f"{number(value, decimals)} ({number(lower, decimals)} to {number(upper, decimals)})"


def each_as_text(values: Any, as_text: Callable[[Any], str]) -> np.ndarray:
    """Released numbers are rounded, so a large array has few different ones to write."""
    different, places = np.unique(values, return_inverse=True)
    return np.array([*map(as_text, different.tolist())], object)[places].reshape(np.shape(values))


def percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{100 * share:#.3g}".rstrip(".") + "%"


def listed(words: list[str], most: int = 8) -> str:
    """Join words as a sentence would."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
