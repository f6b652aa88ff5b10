"""The concepts that every simulated site shares: a few hundred real ones and a long invented tail.

`concepts.csv` holds the real ones, in a simplified hierarchy. Where it gives a `share`, that many
55-year-olds have the concept (of those who have the concept it `follows`, if any).
"""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from ipev_protocol.releases.values import FIRST_LOCAL_CONCEPT


class Theme(NamedTuple):
    """An unobserved side of health, which makes its codes occur together."""

    per_decade: float
    disorder: int
    atc: int


THEMES = {
    "heart": Theme(0.30, 134057, 21601237),
    "vessels": Theme(0.35, 134057, 21600959),
    "kidney": Theme(0.28, 4171379, 21602359),
    "lung": Theme(0.08, 320136, 21605007),
    "metabolism": Theme(0.12, 436670, 21600001),
    "pain": Theme(0.10, 4244662, 21603931),
    "mind": Theme(-0.10, 432586, 21604180),
    "habits": Theme(-0.15, 432586, 21604180),
    "gut": Theme(0.0, 4201745, 21600001),
    "nerves": Theme(0.05, 376337, 21604180),
    "cancer": Theme(0.25, 4274025, 21601386),
    "infection": Theme(-0.10, 432250, 21602795),
    "skin": Theme(0.05, 4317258, 21601907),
    "senses": Theme(0.35, 4134440, 21603550),
}

# Domain, vocabulary, class and standard flag.
KINDS = {
    "none": ("Metadata", "None", "Undefined", None),
    "cdm": ("Metadata", "CDM", "CDM", "S"),
    "gender": ("Gender", "Gender", "Gender", "S"),
    "race": ("Race", "Race", "Race", "S"),
    "ethnicity": ("Ethnicity", "Ethnicity", "Ethnicity", "S"),
    "visit": ("Visit", "Visit", "Visit", "S"),
    "type": ("Type Concept", "Type Concept", "Type Concept", "S"),
    "status": ("Condition Status", "Condition Status", "Condition Status", "S"),
    "specialty": ("Provider", "Medicare Specialty", "Physician Specialty", "S"),
    "unit": ("Unit", "UCUM", "Unit", "S"),
    "condition": ("Condition", "SNOMED", "Clinical Finding", "S"),
    "icd9": ("Condition", "ICD9CM", "ICD9CM code", None),
    "atc": ("Drug", "ATC", "ATC class", "C"),
    "drug": ("Drug", "RxNorm", "Ingredient", "S"),
    "product": ("Drug", "RxNorm", "Clinical Drug", "S"),
    "procedure": ("Procedure", "SNOMED", "Procedure", "S"),
    "device": ("Device", "SNOMED", "Physical Object", "S"),
    "measurement": ("Measurement", "LOINC", "Lab Test", "S"),
    "observation": ("Observation", "SNOMED", "Clinical Finding", "S"),
}

# A complaint is the reason for a visit, with the codes that such a visit may leave.
COMPLAINTS_PER_THEME = 48
COMPLAINT_KINDS = (
    *["condition"] * 3,
    *["drug"] * 2,
    *["procedure"] * 3,
    *["measurement"] * 3,
    *["observation"] * 2,
    "device",
)
VARIANTS = 3


@dataclass(frozen=True)
class Concept:
    kind: str
    id: int
    name: str
    parents: tuple[int, ...] = ()
    code: str = ""
    share: float = 0
    theme: str = ""
    follows: int = 0


class Lab(NamedTuple):
    """`shift` is how far the concept `moved_by` moves the result, in half normal ranges."""

    unit: int
    low: float
    high: float
    moved_by: int = 0
    shift: float = 0


def _rows(name: str) -> list[dict[str, str]]:
    """Empty cells are left out, so that they take their defaults."""
    with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
        return [{key: cell for key, cell in row.items() if cell} for row in csv.DictReader(file)]


def _real_concepts() -> list[Concept]:
    rows = [row | {"parents": row.get("parents", "").split()} for row in _rows("concepts.csv")]
    return TypeAdapter(list[Concept]).validate_python(rows)


class Vocabulary:
    """Records name a concept by its position in `concepts`, which indexes the arrays here."""

    def __init__(self) -> None:
        real = _real_concepts()
        self.concepts = list(real)
        self.position = {concept.id: n for n, concept in enumerate(real)}
        self.traits = [concept for concept in real if concept.share]
        self.complaints = np.array([self._invent_complaints(theme) for theme in THEMES])
        variants = {self.position[concept.id]: self._invent_variants(concept) for concept in real}
        for concept in real:
            if concept.kind == "condition" and concept.code:
                self._invent("icd9", concept.name, concept.id, concept.code)

        everything = np.arange(len(self.concepts))
        self.ids = np.array([concept.id for concept in self.concepts], np.int32)
        self.domains = np.array([KINDS[concept.kind][0] for concept in self.concepts])
        self.variants = np.repeat(everything[:, None], VARIANTS, axis=1)
        self.variants[list(variants)] = list(variants.values())
        self.ingredient = np.array(
            [self.position[c.parents[0] if c.kind == "product" else c.id] for c in self.concepts]
        )
        self.labs = {c.id: Lab(8645, 10, 40) for c in self.concepts if c.kind == "measurement"}
        real_labs = {row.pop("id"): row for row in _rows("labs.csv")}
        self.labs |= TypeAdapter(dict[int, Lab]).validate_python(real_labs)
        self.ancestors: dict[int, dict[int, tuple[int, int]]] = {}
        self._descendants: dict[int, list[int]] = {}
        for concept in self.concepts:
            if concept.kind not in ("none", "icd9"):
                self._place(concept)

    def positions(self, ids: Iterable[int]) -> np.ndarray:
        return np.array([self.position[id_] for id_ in ids], np.int32)

    def under(self, ids: Iterable[int]) -> np.ndarray:
        """For each position, whether its concept is one of these or descends from one."""
        mask = np.zeros(len(self.concepts), bool)
        for id_ in ids:
            mask[self._descendants[id_]] = True
        return mask

    def _place(self, concept: Concept) -> None:
        """Find the shortest and longest path to each ancestor. Parents are placed first."""
        levels = {concept.id: (0, 0)}
        for parent in concept.parents:
            for ancestor, (least, most) in self.ancestors[parent].items():
                known = levels.get(ancestor, (least + 1, most + 1))
                levels[ancestor] = (min(known[0], least + 1), max(known[1], most + 1))
        self.ancestors[concept.id] = levels
        for ancestor in levels:
            self._descendants.setdefault(ancestor, []).append(self.position[concept.id])

    def _invent(self, kind: str, name: str, parent: int = 0, code: str = "") -> int:
        position = len(self.concepts)
        id_ = FIRST_LOCAL_CONCEPT + position
        self.concepts.append(Concept(kind, id_, name, (parent,) if parent else (), code))
        self.position[id_] = position
        return position

    def _invent_complaints(self, theme: str) -> list[list[int]]:
        complaints = []
        for number in range(1, COMPLAINTS_PER_THEME + 1):
            name = f"Simulated {theme} complaint {number}"
            group = self.concepts[self._invent("condition", name, THEMES[theme].disorder)]
            parents = {"condition": group.id, "drug": THEMES[theme].atc}
            complaints.append(
                [
                    self._invent(kind, f"{name}, {kind} {slot}", parents.get(kind, 0))
                    for slot, kind in enumerate(COMPLAINT_KINDS, 1)
                ]
            )
        return complaints

    def _invent_variants(self, concept: Concept) -> list[int]:
        """The more detailed codes that a site may record in a concept's place."""
        if concept.kind == "drug":
            kind, word = "product", "product"
        # A condition with an ICD-9 code stays whole: DCSI does not look at descendants.
        elif concept.kind == "condition" and concept.share and not concept.code:
            kind, word = "condition", "form"
        else:
            return [self.position[concept.id]] * VARIANTS
        return [
            self._invent(kind, f"{concept.name}, simulated {word} {number}", concept.id)
            for number in range(1, VARIANTS + 1)
        ]


@cache
def load_vocabulary() -> Vocabulary:
    return Vocabulary()
