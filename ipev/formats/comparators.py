"""Reads an existing model, with its own feature windows, for a study to validate."""

import re
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, ValidationError

from ipev.formats.coefficient_table import Coefficients, Term, coefficients_of, read_terms
from ipev.formats.feature_settings import read_features
from ipev.formats.model_file import read_model_file
from ipev.formats.paths import path_in
from ipev.formats.plp_model import read_plp_model
from ipev_protocol.document import Document, Name, first_problem
from ipev_protocol.errors import IpevError
from ipev_protocol.releases.values import plain_text
from ipev_protocol.study.analyses import ANALYSES, Analysis, Shape, Window, analysis_of
from ipev_protocol.study.definition import Comparator
from ipev_protocol.study.features import AGE_SEX, FeatureSettings
from ipev_protocol.study.models import LinearModel, Recalibration

# Before version 3.2.0, FeatureExtraction gave this short-term analysis the long-term window.
_ONCE_LONG = ANALYSES[712]
_DAYS_IN_NAME = re.compile(r"(?:during day (-?\d{1,5})|any time prior) through (-?\d{1,5})", re.I)
_WINDOW_KEYS = {
    "long_term_start_days",
    "medium_term_start_days",
    "short_term_start_days",
    "end_days",
}

Days = tuple[int | None, int]


class _Spec(Document):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    file: str | None = None
    where: dict[str, str] = Field(default_factory=dict)
    intercept: str | None = None
    coefficients: dict[str, str] | None = None
    features: Any = None
    outcome: str | None = None
    developed_at: Name | None = None


def read_comparator(
    spec: Any, folder: Path, outcomes: list[str], study_features: FeatureSettings
) -> Comparator:
    """`spec` is a path, or a mapping as docs/existing-models.md describes."""
    if not isinstance(spec, str | dict):
        raise IpevError("give the path of a saved model, or an intercept and coefficients")
    try:
        parsed = _Spec.model_validate(spec if isinstance(spec, dict) else {"file": spec})
    except ValidationError as error:
        keys = ", ".join(_Spec.model_fields)
        raise IpevError(f"{first_problem(error)}. A comparator takes {keys}") from None
    outcome = parsed.outcome or (outcomes[0] if len(outcomes) == 1 else None)
    if outcome is None or outcome not in outcomes:
        raise IpevError(f"outcome: say what the model predicts, one of {', '.join(outcomes)}")

    model, features, origin = _read(parsed, folder, study_features)
    if model.intercept is None:
        raise IpevError("the model has no intercept. Add a row (Intercept), or give `intercept`")
    try:
        features = _checked(features, model)
        if _gives_the_same(study_features, features, model):
            features = study_features  # One extraction then serves both.
        linear = LinearModel(
            features=features,
            intercept=model.intercept,
            coefficients=dict(sorted(model.values.items())),
        )
    except ValidationError as error:
        raise IpevError(f"{first_problem(error)}. Check the model's numbers") from None
    names = {covariate: plain_text(name) for covariate, name in sorted(model.names.items())}
    if "developed_at" in parsed.model_fields_set:
        origin = parsed.developed_at
    return Comparator(outcome=outcome, developed_at=origin, model=linear, covariate_names=names)


def is_released_model(path: Path) -> bool:
    """Any JSON file, except one in a folder that PatientLevelPrediction saved."""
    in_plp_folder = (path.parent / "modelDesign.json").exists()
    return path.suffix.lower() == ".json" and not path.is_dir() and not in_plp_folder


def _read(
    spec: _Spec, folder: Path, study_features: FeatureSettings
) -> tuple[Coefficients, FeatureSettings, str | None]:
    """The model, its features and, if its file says so, the site that developed it."""
    if (spec.file is None) == (spec.coefficients is None):
        raise IpevError("give either `file`, or `intercept` and `coefficients`")
    path = path_in(folder, spec.file) if spec.file is not None else None
    if path and (path.is_dir() or path.suffix.lower() == ".json"):
        if spec.where or spec.intercept or spec.features:
            raise IpevError(
                f"{path.name} is a whole model. Leave out `where`, `intercept` and `features`"
            )
        if is_released_model(path):
            return _read_released(path)
        return *read_plp_model(path if path.is_dir() else path.parent), None

    terms = read_terms(path, spec.where) if path else []
    for covariate, value in (spec.coefficients or {}).items():
        terms.append(Term(f"coefficients.{covariate}", covariate, value))
    if spec.intercept is not None:
        terms.append(Term("intercept", "(Intercept)", spec.intercept))
    model = coefficients_of(terms)
    if spec.features == "study" or (spec.features is None and path is None):
        features = _with_windows_of(study_features, model)
    elif spec.features is None:
        features = _from_names(model)
    else:
        features = read_features(spec.features, folder)
    is_settled = _ONCE_LONG in _stated_days(model) or _ONCE_LONG.name in features.start_days
    if _ONCE_LONG in _analyses(model) and not is_settled:
        raise IpevError(
            "features: analysis 712 covered the long-term window before FeatureExtraction 3.2.0, "
            "and the short-term one since. Say which this model used, as in "
            f"start_days: {{{_ONCE_LONG.name}: -365}}, or keep its covariate_name column"
        )
    return model, features, None


def _read_released(path: Path) -> tuple[Coefficients, FeatureSettings, str]:
    file = read_model_file(path)
    if not isinstance(file.model, LinearModel):
        raise IpevError(f"{path.name} is not a linear model, and only those can be comparators")
    line = file.recalibration or Recalibration(intercept=0, slope=1)
    values = {covariate: line.slope * value for covariate, value in file.model.coefficients.items()}
    intercept = line.intercept + line.slope * file.model.intercept
    model = Coefficients(intercept, values, file.covariate_names)
    return model, file.model.features, file.developed_at


def _analysis(covariate: int) -> Analysis:
    analysis = analysis_of(covariate)
    if analysis is None:
        raise IpevError(
            f"{covariate} is not the id of a supported covariate. An id is a concept followed by "
            "a three-digit analysis, such as 201826210; custom covariates cannot be imported"
        )
    return analysis


def _analyses(model: Coefficients) -> list[Analysis]:
    return list(dict.fromkeys(map(_analysis, model.values)))


def _stated_days(model: Coefficients) -> dict[Analysis, Days]:
    """The windows that FeatureExtraction wrote into the covariates' names."""
    stated: dict[Analysis, Days] = {}
    for covariate, name in model.names.items():
        if found := _DAYS_IN_NAME.search(name):
            days = (int(found[1]) if found[1] else None, int(found[2]))
            if stated.setdefault(_analysis(covariate), days) != days:
                raise IpevError(
                    f"the names of analysis {covariate % 1000} state two different windows. "
                    "Correct them, since one analysis has one window"
                )
    return stated


def _with_windows_of(features: FeatureSettings, model: Coefficients) -> FeatureSettings:
    """Only the windows: a study's concept filters would silently blank the model's covariates."""
    names = tuple(analysis.name for analysis in _analyses(model)) or AGE_SEX.analyses
    moved = {name: day for name, day in features.start_days.items() if name in names}
    windows = features.model_dump(include=_WINDOW_KEYS)
    return FeatureSettings(analyses=names, start_days=moved, **windows)


def _from_names(model: Coefficients) -> FeatureSettings:
    stated = _stated_days(model)
    for analysis in _analyses(model):
        if analysis.window and not (
            stated if analysis.shape is Shape.SCORE else analysis in stated
        ):
            raise IpevError(
                f"features: the table does not say which days analysis {analysis.id} covers. Give "
                "the settings that the model was developed with, or `features: study`"
            )
    features = _with_windows_of(AGE_SEX, model)
    if not stated:
        return features
    features = features.model_copy(update={"end_days": min(last for _, last in stated.values())})
    moved = {
        analysis.name: first
        for analysis, (first, _) in stated.items()
        if analysis.window is not Window.ANY_TIME and first != features.window(analysis)[0]
    }
    return FeatureSettings.model_validate(features.model_dump() | {"start_days": moved})


def _checked(features: FeatureSettings, model: Coefficients) -> FeatureSettings:
    """Settings that define every covariate, on the days that the model's own names state."""
    for covariate in model.values:
        if not features.defines(covariate):
            raise IpevError(
                f"features: these settings do not define the model's covariate {covariate}. "
                f"Check the id, and that {_analysis(covariate).name} is among the analyses"
            )
    stated = _stated_days(model)
    if _ONCE_LONG in stated and stated[_ONCE_LONG][0] != features.window(_ONCE_LONG)[0]:
        moved = {_ONCE_LONG.name: stated[_ONCE_LONG][0]} | features.start_days
        features = FeatureSettings.model_validate(features.model_dump() | {"start_days": moved})
    for analysis, days in stated.items():
        if features.window(analysis) != days:
            raise IpevError(
                f"features: the model's names put analysis {analysis.id} at {_days(days)}, but "
                f"these settings at {_days(features.window(analysis))}. Correct the settings or, "
                "for a table, leave `features` out to follow the names"
            )
    return features


def _days(days: Days) -> str:
    return f"any time to day {days[1]}" if days[0] is None else f"days {days[0]} to {days[1]}"


def _gives_the_same(study: FeatureSettings, own: FeatureSettings, model: Coefficients) -> bool:
    unfiltered = not any(
        settings.included_concepts or settings.excluded_concepts or settings.included_covariates
        for settings in (study, own)
    )
    return unfiltered and all(
        analysis.name in study.analyses
        and (analysis.window is None or study.window(analysis) == own.window(analysis))
        for analysis in _analyses(model)
    )
