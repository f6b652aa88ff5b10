"""The part of a study that says who is studied, and what is predicted for them."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ipev_protocol.document import Name, digest_of
from ipev_protocol.study.cohorts import Cohort, Subset, period_of, require_fit, within
from ipev_protocol.study.population import PopulationSettings
from ipev_protocol.study.problems import Pattern, Problem, problems_among
from ipev_protocol.trust.signing import Signable
from ipev_protocol.versions import Since

TARGET = "target"
MOST_PROBLEMS = 1000

Patterns = Annotated[tuple[Pattern, ...], Field(max_length=MOST_PROBLEMS), Since("0.3")]


def hidden_up_to(k: int, divides_people: bool) -> int:
    """Parts that fall short of their whole prove the rest not empty. It must not read 0 to k."""
    return 2 * k if divides_people else k


class Questions(Signable):
    """`target` and `population` are the forms for one of `targets` and of `risk_windows`."""

    target: Cohort | None = None
    targets: Annotated[dict[Name, Cohort], Since("0.3")] = Field(default={}, max_length=100)
    outcomes: dict[Name, Cohort] = Field(min_length=1, max_length=200)
    risk_windows: Annotated[dict[Name, PopulationSettings], Since("0.3")] = Field(
        default={}, max_length=20
    )
    only: Patterns = ()
    leave_out: Patterns = ()
    subgroups: dict[Name, Cohort] = Field(default_factory=dict, max_length=100)
    validation_targets: dict[Name, Cohort] = Field(default_factory=dict, max_length=100)
    sample: int | None = Field(None, ge=100)
    population: PopulationSettings = PopulationSettings()
    # Posting settles None, by whether every site could say, and signs None for no.
    follow_up: Annotated[bool | None, Since("0.3")] = None

    @property
    def named_targets(self) -> dict[str, Cohort]:
        return {TARGET: self.target} if self.target else self.targets

    @property
    def populations(self) -> dict[str, PopulationSettings]:
        """By the name of the risk window."""
        first, last = self.population.risk_window
        return self.risk_windows or {f"days-{first}-{last}": self.population}

    @property
    def is_grid(self) -> bool:
        return len(self.targets) > 1 or len(self.risk_windows) > 1

    @property
    def divides_people(self) -> bool:
        """Whether its targets, windows or subsets can add up to each other, at many levels."""
        further = (*self.validation_targets.values(), *self.subgroups.values())
        return self.is_grid or any(isinstance(each, Subset) for each in further)

    @property
    def corrects_drop_out(self) -> bool:
        return any(each.correct_drop_out for each in self.populations.values())

    @property
    def measures_follow_up(self) -> bool:
        return bool(self.follow_up) or self.corrects_drop_out

    @property
    def _axes(self) -> tuple[Collection[str], Collection[str], Collection[str]]:
        return self.named_targets, self.outcomes, self.populations

    @property
    def problems(self) -> list[Problem]:
        return list(_first_problems(*map(tuple, (*self._axes, self.only, self.leave_out))))

    def naming(self, columns: Iterable[str]) -> list[str]:
        """Those of a key's columns that its name needs. One target or window goes unsaid."""
        several = {"target": len(self.targets) > 1, "risk_window": len(self.risk_windows) > 1}
        return [column for column in columns if several.get(column, True)]

    def name_of(self, key: Problem) -> str:
        """Names hold no dots, so no two keys read the same."""
        return ".".join(str(getattr(key, column)) for column in self.naming(key.columns()))

    def cohorts_scored(self, target: str) -> dict[str, Cohort]:
        """A target under the name of its group, and then its validation targets."""
        own = self.named_targets[target]
        further = self.validation_targets.items()
        return {TARGET: own, **{name: within(cohort, own) for name, cohort in further}}

    @property
    def periods(self) -> list[Cohort]:
        """The targets, validation targets and subgroups that limit their index dates."""
        named = (self.named_targets, self.validation_targets, self.subgroups)
        return [cohort for group in named for cohort in group.values() if period_of(cohort)]

    def require_known(self, key: str, pattern: Pattern) -> None:
        for axis, names in zip(Problem.columns(), self._axes, strict=True):
            if any(name not in names for name in getattr(pattern, axis)):
                raise ValueError(f"{key}.{axis}: use one of {', '.join(names)}")

    @model_validator(mode="after")
    def _check_problems(self) -> Self:
        if bool(self.target) == bool(self.targets):
            raise ValueError("target: give either `target`, or several under `targets`")
        if self.risk_windows and self.population != PopulationSettings():
            raise ValueError("population: each of risk_windows holds its own rules")
        _require_different("targets", self.targets)
        _require_different("risk_windows", self.risk_windows)
        for key, patterns in {"only": self.only, "leave_out": self.leave_out}.items():
            for pattern in patterns:
                self.require_known(key, pattern)
        if not (problems := self.problems):
            raise ValueError("leave_out: no problem is left. Leave out fewer")
        if len(problems) > MOST_PROBLEMS:
            raise ValueError(
                f"outcomes: with the targets and risk windows, these make over {MOST_PROBLEMS:,} "
                "problems. Use `leave_out`, or divide the study"
            )
        return self

    @model_validator(mode="after")
    def _check_cohorts(self) -> Self:
        for key in ("targets", "outcomes", "validation_targets", "subgroups"):
            named = self.named_targets if key == "targets" else getattr(self, key)
            for name, cohort in named.items():
                try:
                    require_fit(cohort, role=key)
                except ValueError as error:
                    place = TARGET if cohort is self.target else f"{key}.{name}"
                    raise ValueError(f"{place}: {error}") from None
        return self


@lru_cache(maxsize=16)
def _first_problems(*axes_and_patterns: Any) -> tuple[Problem, ...]:
    """Kept, since they are asked for with each comparator, and patterns are slow to match."""
    return tuple(islice(problems_among(*axes_and_patterns), MOST_PROBLEMS + 1))


def _require_different(key: str, named: Mapping[str, object]) -> None:
    """A step is known by its settings, and not by these names."""
    first_of: dict[str, str] = {}
    for name, each in named.items():
        if (first := first_of.setdefault(digest_of(each), name)) != name:
            raise ValueError(f"{key}.{name}: it is the same as {first}. Keep one")
