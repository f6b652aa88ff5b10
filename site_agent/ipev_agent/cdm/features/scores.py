"""The comorbidity scores. Each is the sum, over its categories, of the most points met in each."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from ipev_agent.cdm.connection import Cdm
from ipev_agent.cdm.features.vocabulary import concept_rows, descendant_pairs

_FEMALE = 8532


@dataclass(frozen=True)
class Category:
    points: int
    ancestors: str
    less: str = ""  # Ancestors whose descendants do not count.
    alone: str = ""  # Concepts that count without their descendants, if they are valid.


_HEART_FAILURE = "316139 314378"
_VASCULAR = """312327 43020432 314962 312939 315288 317309 134380 196438 200138 194393 319047
    40486130 317003 4313767 321596"""
CATEGORIES = {
    "CharlsonIndex": (
        Category(1, "4329847"),  # myocardial infarction
        Category(1, "316139"),  # heart failure
        Category(1, "321052"),  # peripheral vascular disease
        Category(1, "381591 434056"),  # cerebrovascular disease
        Category(1, "4182210"),  # dementia
        Category(1, "4063381"),  # chronic pulmonary disease
        Category(1, "257628 134442 80800 80809 256197 255348"),  # rheumatic disease
        Category(1, "4247120"),  # peptic ulcer
        Category(1, "4064161 4212540"),  # mild liver disease
        Category(1, "201820"),  # diabetes
        Category(2, "443767 442793"),  # diabetes with complications
        Category(2, "192606 374022"),  # hemiplegia or paraplegia
        Category(2, "4030518"),  # renal disease
        Category(2, "443392"),  # malignancy
        Category(3, "4245975 4029488 192680 24966"),  # severe liver disease
        Category(6, "432851"),  # metastatic tumour
        Category(6, "439727"),  # AIDS
    ),
    "Chads2": (
        Category(1, "316139"),  # heart failure
        Category(1, "316866"),  # hypertension
        Category(1, "201820"),  # diabetes
        Category(2, "381591 434056"),  # stroke
    ),
    "Chads2Vasc": (
        Category(1, _HEART_FAILURE, alone=f"{_HEART_FAILURE} 318773 321319"),
        Category(1, "320128 442604 201313", less="197930"),  # hypertension
        Category(
            1, "201820 442793", less="195771 376112 4174977 4058243 193323 376979"
        ),  # diabetes
        Category(2, "4043731 4110192 375557 4108356 373503 434656 433505 376714 312337"),  # stroke
        Category(1, _VASCULAR, alone=f"{_VASCULAR} 317305 321886 314659 321887 437312 134057"),
    ),
}
# The ICD-9-CM codes that give one point, and two.
_DCSI = {
    "eye": ("250.5* 362.01 362.1 362.53 362.81 362.82 362.83", "361* 369* 362.02 379.23"),
    "kidney": ("250.4 580* 581* 582* 583*", "585* 586* 593.9*"),
    "nerve": (
        """250.6* 337.0* 337.1* 354.?* 355* 356.9* 357.2* 358.1* 458.0* 536.3* 564.5* 596.54
        713.5* 951.0* 951.1* 951.3*""",
        "",
    ),
    "brain": ("435*", "431* 433* 434* 436*"),
    "heart": (
        "411* 413* 414* 429.2* 440*",
        "410* 412* 427.1* 427.3* 427.4* 427.5* 428* 441* 440.23 440.24",
    ),
    "peripheral": ("250.7* 442.3* 443.81 443.9* 892.1*", "040.0* 444.22 707.1* 785.4*"),
    "metabolic": ("", "250.1* 250.2* 250.3*"),
}


def concepts_by_point(cdm: Cdm, score: str) -> list[np.ndarray]:
    """For each point that conditions can give, the concepts that give it.

    A category worth two points stands here twice, so a score is a count of the sets that are met.
    """
    return list(_dcsi(cdm) if score == "Dcsi" else _by_ancestor(cdm, CATEGORIES[score]))


def person_points(score: str, persons: pa.Table) -> np.ndarray | None:
    """Each person's points for age and gender, if the score has any."""
    age = persons["age"].fill_null(0).to_numpy()
    female = persons["gender_concept_id"].fill_null(0).to_numpy() == _FEMALE
    parts = {"Chads2": [age >= 75], "Chads2Vasc": [age >= 65, age >= 75, female]}
    return np.sum(parts[score], axis=0) if score in parts else None


def _ids(text: str) -> list[int]:
    return [int(word) for word in text.split()]


def _by_ancestor(cdm: Cdm, categories: tuple[Category, ...]) -> Iterator[np.ndarray]:
    wanted = _ids(" ".join(f"{category.ancestors} {category.less}" for category in categories))
    ancestors, descendants = descendant_pairs(cdm, wanted)
    valid = []
    if alone := _ids(" ".join(category.alone for category in categories)):
        rows = concept_rows(cdm, alone, "invalid_reason").to_pylist()
        valid = [row["concept_id"] for row in rows if row["invalid_reason"] is None]
    for category in categories:
        concepts = np.setdiff1d(
            descendants[np.isin(ancestors, _ids(category.ancestors))],
            descendants[np.isin(ancestors, _ids(category.less))],
        )
        own = np.array([concept for concept in _ids(category.alone) if concept in valid], np.int64)
        yield from [np.union1d(concepts, own)] * category.points


def _dcsi(cdm: Cdm) -> Iterator[np.ndarray]:
    stems = {code[:3] for levels in _DCSI.values() for code in " ".join(levels).split()}
    mappings = cdm.fetch(
        f"""SELECT icd.concept_code, snomed.concept_id
        FROM @vocab.concept icd
        JOIN @vocab.concept_relationship m ON m.concept_id_1 = icd.concept_id
        JOIN @vocab.concept snomed ON snomed.concept_id = m.concept_id_2
        WHERE icd.vocabulary_id = 'ICD9CM' AND snomed.vocabulary_id = 'SNOMED'
            AND m.relationship_id = 'Maps to'
            AND SUBSTRING(icd.concept_code, 1, 3) IN ({", ".join(map(repr, sorted(stems)))})"""
    )
    codes, concepts = mappings[0].to_pylist(), mappings[1].to_numpy()
    for mild, severe in _DCSI.values():
        for patterns in (f"{mild} {severe}".split(), severe.split()):
            matches = [any(fnmatchcase(code, pattern) for pattern in patterns) for code in codes]
            yield concepts[np.array(matches, bool)]
