"""Reads a logistic model from the folder that PatientLevelPrediction saves."""

import json
from pathlib import Path
from typing import Any

from ipev.formats.coefficient_table import Coefficients, Term, coefficients_of, read_terms
from ipev.formats.feature_settings import from_feature_extraction
from ipev.formats.model_file import read_bounded
from ipev_protocol.errors import IpevError
from ipev_protocol.study.features import FeatureSettings


def read_plp_model(folder: Path) -> tuple[Coefficients, FeatureSettings]:
    """Takes a folder from `savePlpModel`, `savePlpResult` or `savePlpShareable`."""
    if not (folder / "modelDesign.json").exists():
        if not (folder / "model" / "modelDesign.json").exists():
            raise IpevError(
                f"{folder} has no modelDesign.json. Give the folder that savePlpModel wrote"
            )
        folder = folder / "model"
    try:
        model = _coefficients(folder)
        _restore_precision(model, folder / "covariateImportance.csv")
        _undo_scaling(model, folder)
        settings = _json(folder / "modelDesign.json")["covariateSettings"]
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError, RecursionError):
        raise IpevError(
            f"{folder} is not laid out as PatientLevelPrediction 6 saves a logistic model. Save "
            "it again with savePlpModel, or give its coefficients as a table"
        ) from None
    return model, from_feature_extraction(settings)


def _json(path: Path) -> Any:
    return json.loads(read_bounded(path))


def _listed(column: Any) -> list:
    # R writes an array of one as a scalar.
    return column if isinstance(column, list) else [column]


def _coefficients(folder: Path) -> Coefficients:
    path = folder / "model.json"
    saved = _json(path) if path.exists() else {}
    if "logistic" not in (saved.get("modelType"), saved.get("mapping")):
        raise IpevError(f"{folder} holds no logistic regression, and only those can be imported")
    table = saved["coefficients"]
    if "betas" in table:
        ids, values = _listed(table["covariateIds"]), _listed(table["betas"])
    else:  # A model entered by hand, with createGlmModel.
        ids = ["(Intercept)", *_listed(table["covariateId"])]
        values = [saved["intercept"], *_listed(table["coefficient"])]
    return coefficients_of(
        Term(str(path), str(covariate), str(value))
        for covariate, value in zip(ids, values, strict=True)
    )


def _restore_precision(model: Coefficients, path: Path) -> None:
    """The JSON files have four decimals. This table has every digit, and the names."""
    if not path.exists():
        return
    # R writes 15 digits of a longer id, which then matches nothing and keeps its four decimals.
    exact = coefficients_of(term for term in read_terms(path) if term.covariate.isdigit())
    for covariate, value in exact.values.items():
        if abs(value - model.values.get(covariate, 0)) < 1e-4:
            model.values[covariate] = value
    model.names = {
        covariate: name for covariate, name in exact.names.items() if covariate in model.values
    }


def _undo_scaling(model: Coefficients, folder: Path) -> None:
    earlier = folder / "preprocess.json"
    steps = _json(earlier if earlier.exists() else folder / "preprocessing.json") or {}
    if steps.get("featureEngineering"):
        raise IpevError(
            f"{folder} uses feature engineering, which is R code. Import a model without it"
        )
    factors = (steps.get("tidyCovariates") or {}).get("normFactors")
    if not factors:
        return
    maxima: dict[str, set[float]] = {}
    for covariate, maximum in zip(
        _listed(factors["covariateId"]), _listed(factors["maxValue"]), strict=True
    ):
        maxima.setdefault(_as_r_writes(covariate), set()).add(maximum)
    for covariate in list(model.values):
        found = maxima.get(_as_r_writes(covariate), set())
        if len(found) > 1:
            raise IpevError(
                f"{folder}: R cut the last digit of covariate {covariate}, so its maximum is "
                "ambiguous. Give the model as a table, with a max_value column"
            )
        if found:
            model.values[covariate] /= min(found)
        else:  # PatientLevelPrediction drops a covariate that has no maximum.
            del model.values[covariate]


def _as_r_writes(covariate: Any) -> str:
    return f"{float(covariate):.15g}"
