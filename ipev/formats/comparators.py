"""Reads an existing model, with its own feature windows, for a study to validate."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, ValidationError
from scipy.special import expit, logit

from ipev.formats import model_windows
from ipev.formats.coefficient_table import Coefficients, Term, coefficients_of, read_terms
from ipev.formats.cohort_set import cohorts_near
from ipev.formats.feature_settings import read_features
from ipev.formats.model_file import read_model_file
from ipev.formats.paths import path_in
from ipev.formats.plp_model import SavedModel, read_plp_model
from ipev.formats.r_json import as_number
from ipev.formats.r_mapping import Chain, Link
from ipev.formats.repository import RDS_REMEDY
from ipev.formats.subsets import read_cohort
from ipev_protocol.document import Document, Name, first_problem
from ipev_protocol.errors import IpevError
from ipev_protocol.releases.model_file import ModelFile
from ipev_protocol.releases.values import plain_text
from ipev_protocol.study.cohorts import Cohort
from ipev_protocol.study.definition import Comparator, StudyDraft
from ipev_protocol.study.features import DEFAULT_FEATURES, FeatureSettings
from ipev_protocol.study.models import LinearModel, PointsModel, Recalibration
from ipev_protocol.study.problems import Names


class _Spec(Document):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    file: str | None = None
    where: dict[str, str] = Field(default_factory=dict)
    intercept: str | None = None
    coefficients: dict[str, str] | None = None
    risks: dict[str, str] | None = None
    divide_by: float | None = Field(None, gt=0)
    features: Any = None
    cohorts: dict[int, Any] = Field(default_factory=dict)
    outcome: str | None = None
    target: Names = ()
    risk_window: Names = ()
    developed_at: Name | None = None


def read_comparator(spec: Any, folder: Path, study: StudyDraft | None = None) -> Comparator:
    """`spec` is a path, or a mapping as docs/existing-models.md describes."""
    if not isinstance(spec, str | dict):
        raise IpevError("give the path of a saved model, or an intercept and coefficients")
    try:
        parsed = _Spec.model_validate(spec if isinstance(spec, dict) else {"file": spec})
    except ValidationError as error:
        keys = ", ".join(_Spec.model_fields)
        raise IpevError(f"{first_problem(error)}. A comparator takes {keys}") from None
    outcomes = list(study.outcomes) if study else ["outcome"]
    outcome = parsed.outcome or (outcomes[0] if len(outcomes) == 1 else None)
    if outcome is None or outcome not in outcomes:
        raise IpevError(f"outcome: say what the model predicts, one of {', '.join(outcomes)}")

    own_features = study.features if study else DEFAULT_FEATURES
    saved, released = _read(parsed, folder, own_features)
    try:
        features = model_windows.checked(saved.features, saved.points)
        # A score of a few cohorts must not carry all of the study's, once for each score.
        is_light = own_features.cohorts and not any(it.window for it, _ in features.windows())
        if not is_light and model_windows.gives_the_same(own_features, features, saved.points):
            features = own_features  # One extraction then serves both.
        model = _model(parsed, saved, features)
    except ValidationError as error:
        problem = first_problem(error).replace("Value error, ", "")
        raise IpevError(f"{problem}. Check the model's numbers") from None
    names = {id_: plain_text(name) for id_, name in sorted(saved.points.names.items())}
    if "developed_at" in parsed.model_fields_set:
        released = None
    comparator = Comparator(
        outcome=outcome,
        target=parsed.target,
        risk_window=parsed.risk_window,
        developed_at=released.developed_at if released else parsed.developed_at,
        fitted_at=released.fitted_at if released else (),
        model=model,
        covariate_names=names,
    )
    problems = filter(comparator.is_for, study.problems) if study else ()
    if study and any(study.populations[it.risk_window].window != saved.window for it in problems):
        return comparator.model_copy(update={"developed_for": saved.window})
    return comparator


def is_released_model(path: Path) -> bool:
    """Any JSON file, except one in a folder that PatientLevelPrediction saved."""
    in_plp_folder = (path.parent / "modelDesign.json").exists()
    return path.suffix.lower() == ".json" and not path.is_dir() and not in_plp_folder


def _model(spec: _Spec, saved: SavedModel, features: FeatureSettings) -> LinearModel:
    """What the study states takes the place of a saved mapping."""
    points, mapping = saved.points, saved.mapping
    risks: dict[Any, Any] | None = spec.risks
    if risks and spec.divide_by:
        raise IpevError("give `risks` for a table or `divide_by` for a logistic link, not both")
    if spec.divide_by:
        mapping = Link(0, 1 / spec.divide_by)
    if risks is None and isinstance(mapping, Chain):
        has_fractions = model_windows.has_fractions(features, points)
        risks = mapping.table(*points.reach, points.is_whole and not has_fractions)
    values = dict(sorted(points.values.items()))
    if risks is not None:
        table = _table_of_risks(risks)
        intercept = points.intercept or 0
        return PointsModel(features=features, intercept=intercept, coefficients=values, risks=table)
    if not isinstance(mapping, Link):
        raise IpevError(
            "the model turns its points into a risk with R code, which is never run and is of no "
            "form that can be read. Give its table, as `risks: {0: 0.02, 1: 0.05}` (each from so "
            "many points upward), or `divide_by` for a logistic link"
        )
    if points.intercept is None:
        raise IpevError(
            "the model has no intercept. Add a row (Intercept), or give `intercept`; or, for a "
            "points score, `risks`"
        )
    return LinearModel(
        features=features,
        intercept=mapping.offset + mapping.slope * points.intercept,
        coefficients={covariate: mapping.slope * value for covariate, value in values.items()},
    )


def _table_of_risks(given: dict[Any, Any]) -> dict[float, float]:
    table: dict[float, float] = {}
    for row, risk in given.items():
        if not math.isfinite(points := as_number(row)):
            raise IpevError(
                f"risks: {row!r:.40} is not a number of points. Give each row's lowest, such as 3 "
                "for 3 or more"
            )
        if points in table:
            raise IpevError(f"risks: the row for {points:g} points is given twice. Keep one")
        table[points] = as_number(risk)
        if not 0 < table[points] < 1:
            raise IpevError(
                f"risks: the risk at {points:g} points is {plain_text(str(risk))[:40]}, and must "
                "be more than 0 and less than 1. Write 2% as 0.02"
            )
    return dict(sorted(table.items()))


def _read(spec: _Spec, folder: Path, study: FeatureSettings) -> tuple[SavedModel, ModelFile | None]:
    """The model and, if its file says so, the site that developed it."""
    if (spec.file is None) == (spec.coefficients is None):
        raise IpevError("give either `file`, or `intercept` and `coefficients`")
    path = path_in(folder, spec.file) if spec.file is not None else None
    if path and path.suffix.lower() in (".rds", ".rda", ".rdata"):
        raise IpevError(f"{path.name} is an .rds or .rda file, which only R reads. {RDS_REMEDY}")
    if not (path and (path.is_dir() or path.suffix.lower() == ".json")):
        return _read_terms(spec, path, folder, study), None
    if spec.where or spec.intercept or spec.features:
        raise IpevError(
            f"{path.name} is a whole model. Leave out `where`, `intercept` and `features`"
        )
    if is_released_model(path):
        return _read_released(path)
    nearby = cohorts_near(path)

    def cohort_of(number: int) -> Cohort:
        return read_cohort(given, folder) if (given := spec.cohorts.get(number)) else nearby(number)

    return read_plp_model(path if path.is_dir() else path.parent, cohort_of), None


def _read_terms(spec: _Spec, path: Path | None, folder: Path, study: FeatureSettings) -> SavedModel:
    if spec.cohorts:
        raise IpevError("`cohorts` goes with a saved model. Here, put them under `features`")
    is_study_s = spec.features == "study" or (spec.features is None and path is None)
    given = study if is_study_s else spec.features and read_features(spec.features, folder)
    terms = read_terms(path, spec.where) if path else []
    for covariate, value in (spec.coefficients or {}).items():
        terms.append(Term(f"coefficients.{covariate}", covariate, value))
    if spec.intercept is not None:
        terms.append(Term("intercept", "(Intercept)", spec.intercept))
    ids = {name: each.id for name, each in given.cohorts.items()} if given else {}
    model = coefficients_of(_with_cohort_ids(terms, ids))
    features = model_windows.narrowed(study, model) if is_study_s else given
    features = features or model_windows.from_names(model)
    model_windows.require_settled(features, model)
    return SavedModel(model, features, Link(), None)


def _with_cohort_ids(terms: list[Term], ids: dict[str, int]) -> Iterator[Term]:
    """Letter case matters only between cohorts whose names differ in nothing else."""
    spellings: dict[str, list[str]] = {}
    for name in ids:
        spellings.setdefault(name.lower(), []).append(name)
    for term in terms:
        names = [term.covariate] if term.covariate in ids else spellings.get(term.covariate.lower())
        if names and len(names) > 1:
            raise IpevError(f"{term.place}: this could be {' or '.join(names)}. Write one exactly")
        yield term._replace(covariate=str(ids[names[0]])) if names else term


def _read_released(path: Path) -> tuple[SavedModel, ModelFile]:
    file = read_model_file(path)
    if not isinstance(file.model, LinearModel):
        raise IpevError(f"{path.name} is not a linear model, and only those can be comparators")
    fitted = file.recalibration or Recalibration(intercept=0, slope=1)
    mapping: Link | Chain = Link(fitted.intercept, fitted.slope)
    if isinstance(file.model, PointsModel):
        rows = sorted(file.model.risks.items(), reverse=True)
        if file.recalibration:
            rows = [(at, expit(fitted.intercept + fitted.slope * logit(it))) for at, it in rows]
        mapping = Chain([(">=", *row) for row in rows], rows[-1][1])
    points = Coefficients(file.model.intercept, file.model.coefficients, file.covariate_names)
    saved = SavedModel(points, file.model.features, mapping, file.population.window)
    return saved, file
