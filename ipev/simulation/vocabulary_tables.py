"""The vocabulary as CDM tables."""

from datetime import date
from functools import cache

import pyarrow as pa

from ipev.simulation.cdm_folder import Columns
from ipev.simulation.vocabulary import KINDS, Concept, Vocabulary
from ipev_protocol.releases.values import FIRST_LOCAL_CONCEPT

# Reports say that their data are simulated when the version starts with this word.
VERSION = "SIMULATED v1"

_VALID = {"valid_start_date": date(1970, 1, 1), "valid_end_date": date(2099, 12, 31)}
_ATC_CLASSES = {1: "ATC 1st", 3: "ATC 2nd", 4: "ATC 3rd", 5: "ATC 4th"}


def _concept_row(concept: Concept) -> dict[str, object]:
    domain, vocabulary, concept_class, standard = KINDS[concept.kind]
    has_code = concept.kind in ("atc", "icd9")
    return {
        "concept_id": concept.id,
        "concept_name": concept.name,
        "domain_id": domain,
        "vocabulary_id": vocabulary
        if has_code or concept.id < FIRST_LOCAL_CONCEPT
        else "Simulated",
        "concept_class_id": (
            _ATC_CLASSES[len(concept.code)] if concept.kind == "atc" else concept_class
        ),
        "standard_concept": standard,
        "concept_code": concept.code if has_code else f"SIM{concept.id}",
    } | _VALID


def _relationship_rows(concept: Concept) -> list[dict[str, object]]:
    if concept.kind == "icd9":
        links = [(concept.parents[0], "Maps to", "Mapped from")]
    else:
        links = [(parent, "Is a", "Subsumes") for parent in concept.parents]
        if concept.kind not in ("none", "atc"):
            links.append((concept.id, "Maps to", "Mapped from"))
    return [
        {"concept_id_1": first, "concept_id_2": second, "relationship_id": name} | _VALID
        for other, forward, back in links
        for first, second, name in [(concept.id, other, forward), (other, concept.id, back)]
    ]


@cache
def vocabulary_tables(vocabulary: Vocabulary) -> dict[str, Columns]:
    concepts = [_concept_row(concept) for concept in vocabulary.concepts]
    names = sorted({str(row["vocabulary_id"]) for row in concepts})
    tables: dict[str, list] = {
        "concept": concepts,
        "concept_relationship": [row for c in vocabulary.concepts for row in _relationship_rows(c)],
        "concept_ancestor": [
            {
                "ancestor_concept_id": ancestor,
                "descendant_concept_id": descendant,
                "min_levels_of_separation": least,
                "max_levels_of_separation": most,
            }
            for descendant, ancestors in vocabulary.ancestors.items()
            for ancestor, (least, most) in ancestors.items()
        ],
        "vocabulary": [
            {
                "vocabulary_id": name,
                "vocabulary_name": name,
                "vocabulary_version": VERSION,
                "vocabulary_concept_id": 0,
            }
            for name in names
        ],
    }
    return {name: _by_column(rows) for name, rows in tables.items()}


def _by_column(rows: list[dict[str, object]]) -> Columns:
    return {column: pa.array([row[column] for row in rows]) for column in rows[0]}
