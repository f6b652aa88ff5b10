"""The learners that a study may ask for, and the settings that it may search over."""

import math
from dataclasses import dataclass
from typing import Any, Self

from pydantic import model_validator

from protocol.document import Document

LARGEST_GRID = 200


@dataclass(frozen=True)
class Setting:
    default: tuple[float, ...]
    lowest: float
    highest: float
    whole: bool = False


# A learner's name is also the name of its module in site_agent.learning.learners.
LEARNERS: dict[str, dict[str, Setting]] = {
    "lasso": {},
    "random_forest": {
        "trees": Setting((100,), 1, 2000, whole=True),
        "depth": Setting((6, 17), 1, 30, whole=True),
    },
    "adaboost": {
        "trees": Setting((50,), 1, 2000, whole=True),
        "rate": Setting((1,), 0.001, 2),
    },
    "xgboost": {
        "trees": Setting((100,), 1, 2000, whole=True),
        "depth": Setting((2, 4), 1, 12, whole=True),
        "rate": Setting((0.1,), 0.001, 1),
    },
    "naive_bayes": {},
}


class Learner(Document):
    """Defaults are written into the grid, so that the signed study states every value."""

    name: str
    grid: dict[str, tuple[float, ...]] = {}  # noqa: RUF012 (pydantic copies defaults)

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        """Accept `lasso` and `{xgboost: {depth: [4, 6], rate: 0.1}}`, as study files have them."""
        if isinstance(value, str):
            value = {value: {}}
        if not isinstance(value, dict):
            return value
        if len(value) == 1 and "name" not in value:
            ((name, grid),) = value.items()
            value = {"name": name, "grid": grid or {}}
        name, grid = str(value.get("name")).lower(), value.get("grid", {})
        if name not in LEARNERS:
            raise ValueError(f"{name!r} is not a learner. Use {', '.join(LEARNERS)}")
        if not isinstance(grid, dict):
            raise ValueError(f"write the settings of {name} as {{setting: [values]}}")
        given = {key: v if isinstance(v, list | tuple) else [v] for key, v in grid.items()}
        defaults = {key: setting.default for key, setting in LEARNERS[name].items()}
        return value | {"name": name, "grid": defaults | given}

    @model_validator(mode="after")
    def _check(self) -> Self:
        settings = LEARNERS[self.name]
        for key, values in self.grid.items():
            if key not in settings:
                known = ", ".join(settings) or "no settings"
                raise ValueError(f"{key!r} is not a setting of {self.name}, which takes {known}")
            setting = settings[key]
            if not values or not all(
                setting.lowest <= v <= setting.highest and not (setting.whole and v % 1)
                for v in values
            ):
                kind = "whole numbers" if setting.whole else "numbers"
                raise ValueError(
                    f"{key} of {self.name} takes {kind} from {setting.lowest} to {setting.highest}"
                )
        if math.prod(map(len, self.grid.values())) > LARGEST_GRID:
            raise ValueError(f"the grid of {self.name} has over {LARGEST_GRID} points. Use fewer")
        return self
