"""A packaged study's `network.yaml`: who its people are, and what happens to them.

Days count from a person's index date. A concept id stands for its descendants too, except in an
event's `concepts` and in `recode`.
"""

from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field

from ipev_protocol.document import Document, Name

Span = tuple[int, int]
# Log odds ratios, keyed by a concept id, a theme, "age" (for ten years) or "female".
Effects = dict[int | str, float]


class Event(Document):
    """A record of one of `concepts`, drawn by weight, at a visit of its own."""

    concepts: dict[int, float]
    days: Span = (0, 0)
    times: int = 1
    confirmed_after: Span | None = None
    visit: int = 9202
    specialty: int = 38004446


class Outcome(Event):
    """An event drawn from the risk function. Nobody with a record of `unless` is at risk."""

    days: Span = (1, 365)
    effects: Effects = Field(default_factory=dict)
    incidence: dict[Name, float]
    unless: tuple[int, ...] | None = None

    @property
    def ruled_out_by(self) -> tuple[int, ...]:
        return tuple(self.concepts) if self.unless is None else self.unless


class Misfit(Document):
    """One way to fail a rule of the target cohort or of the population."""

    share: float
    without: tuple[int, ...] = ()
    events: tuple[Event, ...] = ()
    age: Span | None = None
    years: Span | None = None
    history: Span | None = None
    follow_up: Span | None = None
    dies: bool = False


class Age(Document):
    mean: float
    sd: float
    span: Span


class SiteRecipe(Document):
    source: Literal["claims", "records"]
    people: int
    demo_people: int
    late: bool = False
    years: Span
    age: Age
    female: float
    race: dict[int, float] = Field(default_factory=dict)
    ethnicity: dict[int, float] = Field(default_factory=dict)
    mean_history: int = 1200
    prevalence: dict[int, float] = Field(default_factory=dict)
    effects: Effects = Field(default_factory=dict)
    recode: dict[int, int] = Field(default_factory=dict)
    unrecorded: tuple[int, ...] = ()


class Recipe(Document):
    visits: float
    lookback: int = 365
    leave_early: float = 0.06
    prevalence: dict[int, float] = Field(default_factory=dict)
    entry: tuple[Event, ...]
    misfits: dict[str, Misfit]
    outcomes: dict[Name, Outcome]
    sites: dict[Name, SiteRecipe]

    @property
    def paper_people(self) -> int:
        return sum(site.people for site in self.sites.values())

    @property
    def demo_people(self) -> int:
        return sum(site.demo_people for site in self.sites.values())

    def site_sizes(self, people: int) -> dict[str, int]:
        """Shares move from the demo's to the paper's, so that small sites keep enough outcomes."""
        progress = (people - self.demo_people) / (self.paper_people - self.demo_people)
        progress = min(max(progress, 0), 1)
        sizes = {
            name: site.demo_people + progress * (site.people - site.demo_people)
            for name, site in self.sites.items()
        }
        return {name: round(people * size / sum(sizes.values())) for name, size in sizes.items()}


def read_recipe(folder: Path) -> Recipe:
    text = (folder / "network.yaml").read_text(encoding="utf-8")
    return Recipe.model_validate(yaml.safe_load(text))
