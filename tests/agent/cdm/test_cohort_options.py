"""Options that no reference definition uses, and the places where Circe's SQL is amended."""

from datetime import date

import pytest

from ipev_agent.cdm import sql
from ipev_agent.cdm.cohorts import build_cohort
from ipev_protocol.atlas import CohortDefinition
from ipev_protocol.atlas.domains import DEMOGRAPHICS, DOMAINS
from tests.agent.cdm.builders import (
    all_of,
    atlas,
    cohort_rows,
    concept_set,
    condition,
    counted,
    day,
    stand_in,
)

CONDITION = {"ConditionOccurrence": {}}
AT_ITS_END = {"DateOffset": {"DateField": "EndDate", "Offset": 0}}
TEXT_KEYS = ("StopReason", "LotNumber", "UniqueDeviceId", "ValueAsString", "SourceId")


def some_value(key, domain):
    if f"{key}*" in domain.options.split():
        return [{"CONCEPT_ID": 1}]
    if key in ("First", "Abnormal") or key.endswith("Exclude"):
        return True
    if key.endswith("CS"):
        return {"CodesetId": 0, "IsExclusion": True}
    if key.endswith(("CodesetId", "Concept")):
        return 0
    if key.endswith("Date"):
        return {"Op": "bt", "Value": "2020-1-1", "Extent": "2020-12-31"}
    if key == "UserDefinedPeriod":
        return {"StartDate": "2020-01-01"}
    return {"Op": "!endsWith", "Text": "x"} if key in TEXT_KEYS else {"Op": "gt", "Value": 1}


def with_every_option(domain):
    return {key: some_value(key, domain) for key in domain.keys}


@pytest.mark.parametrize("kind", DOMAINS)
def test_every_accepted_option_reaches_the_sql_and_runs(cdm, kind):
    domain = DOMAINS[kind]
    required = {} if domain.table else {"CriteriaList": [CONDITION]}
    options = with_every_option(domain) | required

    def steps(chosen):
        definition = atlas({kind: chosen}, ConceptSets=[concept_set(0, 1)])
        return sql.cohort_sql(CohortDefinition.model_validate(definition).logic()).steps

    in_full = steps(options)
    for key in domain.keys:
        assert steps({k: v for k, v in options.items() if k != key}) != in_full, key

    counts = [
        counted({kind: required | ({"PayerConcept": 0} if "PayerConcept" in options else {})})
        | {"Occurrence": {"Type": 2, "Count": 1, "IsDistinct": True, "CountColumn": column}}
        for column in ["END_DATE", *domain.countable.split()]
    ]
    group = all_of(*counts) | {"DemographicCriteriaList": [with_every_option(DEMOGRAPHICS)]}
    definition = atlas({kind: options}, ConceptSets=[concept_set(0, 1)], AdditionalCriteria=group)
    assert cohort_rows(cdm, definition) == []
    assert CohortDefinition.model_validate(definition).describe()


@pytest.mark.parametrize("more", [{}, {"ValueAsConcept": [{"CONCEPT_ID": 4155142}]}])
def test_abnormal_measurements(cdm, more):
    values = [(5, None), (1, None), (9, None), (0.5, None), (9.5, None), (None, 4155142), (5, 7)]
    rows = [
        {"person_id": 1, "measurement_id": n, "measurement_date": day(10 * n), "range_low": 1}
        | {"range_high": 9, "value_as_number": value, "value_as_concept_id": concept}
        for n, (value, concept) in enumerate(values)
    ]
    stand_in(cdm, measurement=rows)
    found = cohort_rows(
        cdm, atlas({"Measurement": {"Abnormal": True, **more}}, EndStrategy=AT_ITS_END)
    )
    assert [start for _, start, _ in found] == ([day(50)] if more else [day(30), day(40), day(50)])


def test_a_concept_set_can_filter_an_attribute(cdm):
    stand_in(
        cdm,
        concept=[{"concept_id": 7}],
        condition_occurrence=[
            condition(1, 0, 5, condition_type_concept_id=7),
            condition(2, 0, 5, condition_type_concept_id=8),
        ],
    )
    for is_exclusion, person_id in [(False, 1), (True, 2)]:
        choice = {"ConditionTypeCS": {"CodesetId": 3, "IsExclusion": is_exclusion}}
        definition = atlas({"ConditionOccurrence": choice}, ConceptSets=[concept_set(3, 7)])
        assert cohort_rows(cdm, definition) == [(person_id, day(5), day(100))]


def test_the_sixtieth_rule_counts_as_much_as_the_first(cdm):
    stand_in(cdm, condition_occurrence=[condition(1, 0, 5), condition(2, 0, 50)])
    early = {"OccurrenceStartDate": {"Op": "lt", "Value": "2020-02-01"}}
    rules = [{"Type": "ALL", "DemographicCriteriaList": [early]}] + [{"Type": "ALL"}] * 59
    definition = atlas(CONDITION, InclusionRules=[{"expression": rule} for rule in rules])
    cohort = build_cohort(cdm, CohortDefinition.model_validate(definition))
    assert cohort.rows["subject_id"].to_pylist() == [1]
    assert cohort.attrition == [2] + [1] * 60


@pytest.mark.parametrize("limit", ["PrimaryCriteriaLimit", "QualifiedLimit", "ExpressionLimit"])
def test_row_order_does_not_settle_a_tie(cdm, limit):
    definition = atlas(CONDITION, EndStrategy=AT_ITS_END, AdditionalCriteria={"Type": "ALL"})
    definition.get("PrimaryCriteria" * limit.startswith("Primary"), definition)[limit] = {}
    twins = [condition(1, 0, 5, 9), condition(1, 0, 5, 7), condition(1, 0, 5, 8)]
    for rows in (twins, twins[::-1]):
        stand_in(cdm, condition_occurrence=rows)
        assert cohort_rows(cdm, definition) == [(1, day(5), day(7))]


def test_dates_beyond_the_year_2262(cdm):
    late = (date(2590, 1, 1) - day(0)).days
    stand_in(
        cdm,
        observation_period=[
            {"person_id": 1, "observation_period_start_date": day(late)}
            | {"observation_period_end_date": date(9999, 12, 31)}
        ],
        condition_occurrence=[condition(1, 0, late + 1)],
    )
    definition = atlas(CONDITION, CollapseSettings={"EraPad": 30})
    assert cohort_rows(cdm, definition) == [(1, date(2590, 1, 2), date(9999, 12, 31))]


@pytest.mark.parametrize(
    "text", ["Crohn's", "' OR ''='", "a FROM b; --", "@cdm.person #x", "{1}?{a}:{b}", 'İ "é" + ']
)
def test_a_text_filter_stays_text(cdm, text):
    reasons = {1: f"x{text}", 2: "x"}
    stand_in(
        cdm, condition_occurrence=[condition(n, 0, 5, stop_reason=reasons[n]) for n in reasons]
    )
    for test, person_id in [("endsWith", 1), ("!contains", 2)]:
        definition = atlas({"ConditionOccurrence": {"StopReason": {"Op": test, "Text": text}}})
        assert cohort_rows(cdm, definition) == [(person_id, day(5), day(100))]
