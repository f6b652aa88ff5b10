"""A released model as a file of its own, with what is needed to read and apply it."""

from codecs import BOM_UTF8
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from protocol.document import Document, Name, first_problem
from protocol.errors import IpevError
from protocol.models import CovariateId, Model, Recalibration
from protocol.population import PopulationSettings

LARGEST_FILE = 256 * 2**20


class ModelFile(Document):
    """The fields from `outcome` to `developed_at` are a ModelKey's; `learner` is its `model`.

    `population` says whom the model is for, and over which days its risk runs.
    """

    format: Literal[1] = 1
    study: Name
    outcome: Name
    learner: Name
    feature_set: Name
    design: Name
    repeat: int = Field(ge=1)
    developed_at: Name
    population: PopulationSettings
    recalibration: Recalibration | None = None
    recalibrated_at: Name | None = None
    model: Model
    covariate_names: dict[CovariateId, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.recalibration is None) != (self.recalibrated_at is None):
            raise ValueError("recalibration and recalibrated_at go together: give both or neither")
        return self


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
