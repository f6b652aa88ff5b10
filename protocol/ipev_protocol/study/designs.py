"""Validation designs: how a site divides its people to tune a model and to judge it."""

from typing import Any, Self

from pydantic import Field, model_validator

from ipev_protocol.document import Document

NO_VALIDATION = (
    "a design with no test set and no cross-validation judges a model on the rows it was fitted "
    "to. Reps et al. (BMJ Open 2021) found that clearly optimistic even with 500,000 people, so "
    "it is allowed only within compare_designs. Use, for example, design: {test: 0.25, folds: 3}"
)

NAMED_DESIGNS: dict[str, dict[str, float]] = {
    "none": {},
    "validation_test": {"test": 0.1, "validation": 0.1},
    "cv3": {"folds": 3},
    "cv3_test": {"folds": 3, "test": 0.2},
    "cv5": {"folds": 5},
    "cv5_test": {"folds": 5, "test": 0.2},
    "cv10": {"folds": 10},
    "cv10_test": {"folds": 10, "test": 0.2},
}


class Design(Document):
    """`test` and `validation` are shares of all people; `folds` divide those left to train on."""

    test: float = Field(0, ge=0, le=0.5)
    validation: float = Field(0, ge=0, le=0.4)
    folds: int = Field(0, ge=0, le=10)

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, str):
            if value.lower() not in NAMED_DESIGNS:
                raise ValueError(f"{value!r} is not a design. Use {', '.join(NAMED_DESIGNS)}")
            return NAMED_DESIGNS[value.lower()]
        if isinstance(value, dict) and set(value) == {"test"} and value["test"] not in (0, "0"):
            return value | {"folds": 3}
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.folds == 1:
            raise ValueError("cross-validation needs at least 2 folds. Use 3, 5 or 10")
        if self.folds and self.validation:
            raise ValueError("give folds or a validation share, not both")
        if self.validation and not self.test:
            raise ValueError("a validation share needs a test share too, such as test: 0.1")
        if self.test and not (self.folds or self.validation):
            raise ValueError("a model is tuned on folds or on a validation share. Add folds: 3")
        return self

    @property
    def set_aside(self) -> float:
        """The share of people that the final model is not fitted to."""
        return round(self.test + self.validation, 9)

    @property
    def name(self) -> str:
        if self.folds:
            return f"cv{self.folds}_test" if self.test else f"cv{self.folds}"
        return "validation_test" if self.test else "none"


class DesignComparison(Document):
    designs: tuple[Design, ...] = Field(
        tuple(Design.model_validate(name) for name in NAMED_DESIGNS), min_length=1
    )
    repeats: int = Field(1, ge=1, le=10)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({design.name for design in self.designs}) < len(self.designs):
            raise ValueError("two designs have the same name. Keep one of them")
        return self
