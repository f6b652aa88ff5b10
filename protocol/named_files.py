"""Finds the files that a study file names, and reads feature settings from one."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import ValidationError

from protocol.document import first_problem
from protocol.errors import IpevError
from protocol.features import NAMED_FEATURES, FeatureSettings, from_feature_extraction
from protocol.yaml_file import setting_name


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


def path_in(folder: Path, written: str) -> Path:
    """A study written on Windows, with backslashes, must open elsewhere too."""
    return folder / Path(PureWindowsPath(written).as_posix()).expanduser()
