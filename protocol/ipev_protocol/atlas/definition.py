"""A whole cohort definition: its limits, its concept sets and what it reads."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

from pydantic import ConfigDict, RootModel, model_serializer, model_validator

from ipev_protocol.atlas.domains import DOMAINS, names_concept_set
from ipev_protocol.atlas.grammar import Expression
from ipev_protocol.atlas.values import ConceptSet
from ipev_protocol.atlas.words import describe

# Each is several times that of the largest published definition that we have met.
MAX_DEPTH = 64
MAX_OBJECTS = 200_000
MAX_CRITERIA = 500

_AT_LEAST = 2
_TABLES_OF_OPTIONS = {
    ("Age", "Gender", "DemographicCriteriaList"): "person",
    ("ProviderSpecialty",): "provider",
    ("PlaceOfService",): "care_site",
    ("VisitType",): "visit_occurrence",
    ("DrugCodesetId",): "drug_exposure",
}


class CohortDefinition(RootModel[Expression]):
    """It dumps as ATLAS JSON without labels, nulls or defaults, which ATLAS can import again."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _is_within_limits(cls, given: Any) -> Any:
        level, objects = [given], 0
        for _ in range(MAX_DEPTH):
            level = [
                child
                for parent in level
                if isinstance(parent, dict | list | tuple)
                for child in (parent.values() if isinstance(parent, dict) else parent)
                if isinstance(child, dict | list | tuple) or not isinstance(parent, dict)
            ]
            objects += len(level)
            if objects > MAX_OBJECTS:
                raise ValueError(
                    f"it has over {MAX_OBJECTS:,} parts. Name ancestors with their descendants "
                    "instead of listing every concept"
                )
            if not level:
                return given
        raise ValueError(f"it is nested over {MAX_DEPTH} levels deep. Flatten its groups")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        defined = Counter(concept_set.id for concept_set in self.root.ConceptSets)
        if repeated := [number for number, count in defined.items() if count > 1]:
            raise ValueError(f"ConceptSets has the id {repeated[0]} twice. Give each set its own")
        criteria = 0
        for path, key, value in _walk(self.logic()):
            if names_concept_set(key, value) and value not in defined:
                raise ValueError(
                    f"{path} names concept set {value}, which ConceptSets does not define. "
                    "Export the whole definition from ATLAS again"
                )
            criteria += len(value) if key.endswith(("List", "Groups", "CensoringCriteria")) else 0
        if criteria > MAX_CRITERIA:
            raise ValueError(f"it has over {MAX_CRITERIA:,} criteria. Merge some into concept sets")
        return self

    @model_serializer
    def _as_atlas(self) -> dict[str, Any]:
        return self.root.model_dump(mode="json", exclude_defaults=True)

    def logic(self) -> dict[str, Any]:
        """The ATLAS JSON without its concept sets and names: all that is turned into SQL."""
        without: Any = {"ConceptSets": True, "InclusionRules": {"__all__": {"name"}}}
        return self.root.model_dump(mode="json", exclude_defaults=True, exclude=without)

    def concept_sets(self) -> list[ConceptSet]:
        """Those that a criterion uses."""
        used = {value for _, key, value in _walk(self.logic()) if names_concept_set(key, value)}
        return [concept_set for concept_set in self.root.ConceptSets if concept_set.id in used]

    def rule_names(self) -> list[str]:
        rules = enumerate(self.root.InclusionRules, start=1)
        return [rule.name or f"Rule {number}" for number, rule in rules]

    def concept_ids(self) -> set[int]:
        """Every concept that a criterion names, before descendants are added."""
        in_sets = {i.concept.CONCEPT_ID for s in self.concept_sets() for i in s.expression.items}
        return in_sets | {value for _, key, value in _walk(self.logic()) if key == "CONCEPT_ID"}

    def tables(self) -> set[str]:
        """The CDM tables that building the cohort reads, the vocabulary's included."""
        keys = {key for _, key, _ in _walk(self.logic()) if not key.endswith("Exclude")}
        items = [item for s in self.concept_sets() for item in s.expression.items]
        needed = {
            "observation_period": True,
            "concept": bool(items),
            "concept_ancestor": any(item.includeDescendants for item in items),
            "concept_relationship": any(item.includeMapped for item in items),
        }
        tables = {table for table, is_needed in needed.items() if is_needed}
        tables |= {table for key in keys & DOMAINS.keys() if (table := DOMAINS[key].table)}
        return tables | {
            table
            for starts, table in _TABLES_OF_OPTIONS.items()
            if any(key.startswith(starts) for key in keys)
        }

    def counted_tables(self) -> set[str]:
        """The tables in which a repeated row, or one without its own id, could change a result."""
        kinds = set()
        for _, key, value in _walk(self.logic()):
            if key in DOMAINS and "CorrelatedCriteria" in value:
                kinds.add(key)
            for criterion in value if key == "CriteriaList" else ():
                # "None" and "at least one" are as true of a repeated row.
                how = criterion.get("Occurrence")
                if how and how["Count"] > (how["Type"] == _AT_LEAST) and not how.get("IsDistinct"):
                    kinds.update(criterion["Criteria"])
        joined = self.tables() & {"provider", "care_site", "visit_occurrence"} if kinds else set()
        return joined | {table for kind in kinds if (table := DOMAINS[kind].table)}

    def describe(self) -> list[str]:
        """Plain sentences for a data steward, made from the logic and not from its labels alone."""
        return describe(self.logic(), self.concept_sets(), self.rule_names())


def _walk(value: Any, path: str = "") -> Iterator[tuple[str, str, Any]]:
    """The path, key and value of every entry of every object."""
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _walk(item, f"{path}[{number}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{path}.{key}" if path else key
            yield inner, key, item
            yield from _walk(item, inner)
