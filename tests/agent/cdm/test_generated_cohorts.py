"""Generated definitions on generated people, against a plain loop, on every engine."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ipev_agent.cdm.cohorts import build_cohort
from ipev_protocol.atlas import CohortDefinition
from tests.agent.cdm.builders import atlas, condition, edge, period, person, rows_of, stand_in
from tests.agent.cdm.plain_cohort import plain_cohort

# 3 is deprecated, 5 is a source code, and 6 is absent from the concept table.
VOCABULARY = {
    "concept": [{"concept_id": c, "invalid_reason": "D" if c == 3 else None} for c in range(1, 6)],
    "concept_ancestor": [
        {"ancestor_concept_id": above, "descendant_concept_id": below}
        for above, below in [(1, 1), (1, 2), (1, 3), (1, 6), (2, 2), (4, 4), (6, 4)]
    ],
    "concept_relationship": [
        {"concept_id_1": 5, "concept_id_2": 2, "relationship_id": "Maps to"},
        {"concept_id_1": 5, "concept_id_2": 4, "relationship_id": "Is a"},
        {"concept_id_1": 3, "concept_id_2": 4, "relationship_id": "Maps to", "invalid_reason": "D"},
    ],
}

# Dates lie within a fortnight of New Year and windows are short, so most events are on an edge.
SHORT = st.integers(0, 4)
RARELY = st.sampled_from([False, False, False, True])
LIMITS = st.sampled_from(["All", "First", "Last"])


def people(random):
    tables = {"person": [], "observation_period": [], "condition_occurrence": []}
    numbers = random.sample(range(10_000), 1_000)
    for person_id in [*range(-2, 38), 2**63 - 2, 2**63 - 1]:
        tables["person"].append(person(person_id, born=random.choice([1979, 1980, 1981])))
        split = random.randint(-3, 8)
        spans = [(random.randint(-8, -4), split), (split + random.randint(1, 2), 12)]
        tables["observation_period"] += [
            period(person_id, *s) for s in spans[: random.randint(1, 2)]
        ]
        for _ in range(random.randint(0, 9)):
            start = random.randint(-7, 9)
            end = random.choice([None, start, start + 1, start + 3])
            row = condition(person_id, random.randint(1, 6), start, end, numbers.pop())
            tables["condition_occurrence"].append(row)
    return tables


def fixed(**fields):
    return st.fixed_dictionaries(
        {k: v if isinstance(v, st.SearchStrategy) else st.just(v) for k, v in fields.items()}
    )


def item(excluded):
    return fixed(
        concept=fixed(CONCEPT_ID=st.integers(2 if excluded else 1, 6)),
        isExcluded=excluded,
        includeDescendants=st.booleans(),
        includeMapped=st.booleans(),
    )


def concept_set(number):
    items = st.tuples(
        st.lists(item(False), min_size=2, max_size=3), st.lists(item(True), max_size=1)
    )
    return fixed(id=number, expression=fixed(items=items.map(lambda both: both[0] + both[1])))


def windows(on_end):
    return fixed(
        Start=(st.none() | st.integers(-4, 1)).map(lambda days: edge(days, -1)),
        End=(st.none() | st.integers(-1, 4)).map(lambda days: edge(days, 1)),
        UseIndexEnd=RARELY,
        UseEventEnd=RARELY.map(lambda flipped: flipped != on_end),
    )


def events(depth):
    nested = st.none() | groups(depth - 1) if depth else None
    options = fixed(CodesetId=st.integers(0, 1), First=RARELY, CorrelatedCriteria=nested)
    return fixed(ConditionOccurrence=options)


def groups(depth):
    counted = fixed(
        Criteria=events(depth),
        StartWindow=windows(on_end=False),
        EndWindow=st.none() | windows(on_end=True),
        IgnoreObservationPeriod=RARELY,
        Occurrence=fixed(
            Type=st.sampled_from([2, 1, 0]),
            Count=st.sampled_from([1, 0, 2]),
            IsDistinct=st.booleans(),
            CountColumn="START_DATE"
            if depth
            else st.sampled_from(["DOMAIN_CONCEPT", "START_DATE"]),
        ),
    )
    return fixed(
        Type=st.sampled_from(["ANY", "ALL", "AT_LEAST", "AT_MOST"]),
        Count=st.sampled_from([1, 0]),
        CriteriaList=st.lists(counted, min_size=1, max_size=2),
        DemographicCriteriaList=st.lists(fixed(Age=fixed(Op="gte", Value=40)), max_size=1),
        Groups=st.lists(groups(depth - 1), max_size=1) if depth else [],
    )


DEFINITIONS = st.builds(
    lambda entries, **more: atlas(*entries, **more),
    st.lists(events(1), min_size=1, max_size=2),
    limit=LIMITS,
    prior=SHORT,
    post=SHORT,
    ConceptSets=st.tuples(concept_set(0), concept_set(1)),
    AdditionalCriteria=st.none() | groups(0),
    QualifiedLimit=fixed(Type=LIMITS),
    InclusionRules=st.lists(fixed(expression=groups(1)), max_size=2),
    ExpressionLimit=fixed(Type=LIMITS),
    EndStrategy=st.none()
    | fixed(
        DateOffset=fixed(
            DateField=st.sampled_from(["StartDate", "EndDate"]), Offset=st.integers(-1, 3)
        )
    ),
    CensoringCriteria=st.lists(events(0), max_size=1),
    CollapseSettings=fixed(EraPad=SHORT),
)


@pytest.mark.parametrize("examples", [20, pytest.param(120, marks=pytest.mark.slow)])
def test_cohort_and_attrition_match_the_plain_loop(cdm, examples):
    sizes = []

    @settings(max_examples=examples, suppress_health_check=list(HealthCheck))
    @given(DEFINITIONS, st.randoms(use_true_random=True))
    def check(definition, random):
        tables = people(random) | VOCABULARY
        stand_in(cdm, **tables)
        cohort = build_cohort(cdm, CohortDefinition.model_validate(definition))
        assert (rows_of(cohort), cohort.attrition) == plain_cohort(tables, definition)
        sizes.append(cohort.rows.num_rows)

    check()
    assert sum(map(bool, sizes)) > len(sizes) / 2
