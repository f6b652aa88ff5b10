"""Reads feature settings: by name, as a study file gives them, or as FeatureExtraction does."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ipev.formats.paths import path_in
from ipev_agent.yaml_file import setting_name
from ipev_protocol.document import first_problem
from ipev_protocol.errors import IpevError
from ipev_protocol.study.features import NAMED_FEATURES, FeatureSettings

_SCALAR_KEYS = {
    "longtermstartdays": "long_term_start_days",
    "mediumtermstartdays": "medium_term_start_days",
    "shorttermstartdays": "short_term_start_days",
    "enddays": "end_days",
    "adddescendantstoinclude": "include_descendants",
    "adddescendantstoexclude": "exclude_descendants",
}
_LIST_KEYS = {
    "includedcovariateconceptids": "included_concepts",
    "excludedcovariateconceptids": "excluded_concepts",
    "includedcovariateids": "included_covariates",
}


def read_features(value: Any, folder: Path) -> FeatureSettings:
    """Read a name such as `default`, the path of FeatureExtraction settings, or the settings."""
    if not isinstance(value, str):
        try:
            return FeatureSettings.model_validate(value)
        except ValidationError as error:
            raise IpevError(first_problem(error)) from None
    if setting_name(value) in NAMED_FEATURES:
        return NAMED_FEATURES[setting_name(value)]
    path = path_in(folder, value)
    try:
        return from_feature_extraction(json.loads(path.read_bytes()))
    except OSError as error:
        raise IpevError(
            f"cannot read {path}: {error.strerror}. Give the path of a FeatureExtraction settings "
            f"file, or one of {', '.join(NAMED_FEATURES)}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise IpevError(f"{path} is not valid JSON ({error}). Export it again") from None


def from_feature_extraction(settings: Any) -> FeatureSettings:
    """Read `createCovariateSettings`, as FeatureExtraction or PatientLevelPrediction saves it."""
    try:
        return FeatureSettings.model_validate(_fields(_unboxed(settings)))
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()[:5]
        )
        raise IpevError(f"The FeatureExtraction settings are not valid: {problems}") from None


def _unboxed(value: Any) -> Any:
    # R has no scalars, so its JSON writers may put any one value in an array, or take it out.
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _fields(settings: Any) -> dict[str, Any]:
    if not isinstance(settings, dict):
        raise IpevError(
            "The FeatureExtraction settings must be one JSON object, as createCovariateSettings "
            "gives. Merge several sets into one; start_days moves the window of one analysis."
        )
    fields: dict[str, Any] = {"analyses": []}
    for key, boxed in settings.items():
        name, value = key.lower(), _unboxed(boxed)
        # R writes NULL in any of three ways.
        if name.startswith("attr_") or value in (None, [], {}):
            continue
        if name in _SCALAR_KEYS:
            fields[_SCALAR_KEYS[name]] = value
        elif name in _LIST_KEYS:
            fields[_LIST_KEYS[name]] = value if isinstance(value, list) else [value]
        elif value is True and not name.startswith("temporal"):
            fields["analyses"].append(key)
        elif value is not False:
            raise IpevError(
                f"The FeatureExtraction setting {key[:80]!r} is not supported with this value. "
                "Use createCovariateSettings, where each analysis is true or false; temporal, "
                "detailed and cohort-based settings are not supported."
            )
    if not fields["analyses"]:
        raise IpevError("The FeatureExtraction settings use no analysis. Set at least one to true.")
    return fields
