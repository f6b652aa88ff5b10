"""Reads the file of a released model."""

from codecs import BOM_UTF8
from pathlib import Path

from pydantic import ValidationError

from ipev_protocol.document import first_problem
from ipev_protocol.errors import IpevError
from ipev_protocol.releases.model_file import ModelFile

LARGEST_FILE = 256 * 2**20


def read_model_file(path: Path) -> ModelFile:
    try:
        return ModelFile.model_validate_json(read_bounded(path).removeprefix(BOM_UTF8))
    except ValidationError as error:
        raise IpevError(
            f"{path} is not a model file that this version of ipev reads ({first_problem(error)}). "
            "Use a file from the models folder of a study's results"
        ) from None


def read_bounded(path: Path) -> bytes:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise IpevError(f"{path} is over {LARGEST_FILE >> 20} MB, which no model needs")
        return path.read_bytes()
    except OSError as error:
        raise IpevError(f"cannot read {path}: {error.strerror}. Check the path") from None
