"""Small CDMs and definitions, written in a line or two."""

from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from ipev_agent.cdm.cohorts import build_cohort
from ipev_agent.cdm.connection import open_cdm, table_schema
from ipev_agent.cdm.source import CdmSource
from ipev_agent.cdm.tables import TABLES
from ipev_protocol.atlas import CohortDefinition


def day(number):
    return date(2020, 1, 1) + timedelta(days=number)


def table_of(name, rows):
    schema = table_schema(name)
    return pa.Table.from_pylist(rows, schema)


def write_cdm(folder, **tables):
    """Every table as Parquet. Columns that a row leaves out are null."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in TABLES:
        pq.write_table(table_of(name, tables.get(name, [])), folder / f"{name}.parquet")
    return folder


def stand_in(cdm, **tables):
    """Put these rows in place of the CDM's own, on any engine."""
    for name, rows in tables.items():
        cdm.upload(f"test_{name}", table_of(name, rows))
        cdm.replace_table(name, f"#test_{name}")


def person(number, born=1980, gender=8507):
    return {"person_id": number, "year_of_birth": born, "gender_concept_id": gender}


def period(person_id, first, last):
    return {
        "observation_period_id": first,
        "person_id": person_id,
        "observation_period_start_date": day(first),
        "observation_period_end_date": day(last),
    }


def condition(person_id, concept, start, end=None, number=1, **more):
    return {
        "condition_occurrence_id": number,
        "person_id": person_id,
        "condition_concept_id": concept,
        "condition_start_date": day(start),
        "condition_end_date": None if end is None else day(end),
        **more,
    }


def concept_set(number, *concepts, **flags):
    items = [{"concept": {"CONCEPT_ID": concept}, **flags} for concept in concepts]
    return {"id": number, "name": f"Set {number}", "expression": {"items": items}}


def atlas(*events, limit="All", prior=0, post=0, **more):
    return {
        "PrimaryCriteria": {
            "CriteriaList": list(events),
            "ObservationWindow": {"PriorDays": prior, "PostDays": post},
            "PrimaryCriteriaLimit": {"Type": limit},
        },
        "QualifiedLimit": {"Type": "All"},
        "ExpressionLimit": {"Type": "All"},
        **more,
    }


def counted(event, first=None, last=None, kind=2, count=1, **more):
    """At least one such event, at any time, unless told otherwise."""
    return {
        "Criteria": event,
        "StartWindow": {"Start": edge(first, -1), "End": edge(last, 1)},
        "Occurrence": {"Type": kind, "Count": count},
        **more,
    }


def edge(days, unbounded):
    return (
        {"Coeff": unbounded}
        if days is None
        else {"Days": abs(days), "Coeff": -1 if days < 0 else 1}
    )


def all_of(*criteria):
    return {"Type": "ALL", "CriteriaList": list(criteria)}


def rows_of(cohort):
    return [tuple(row.values()) for row in cohort.rows.to_pylist()]


def cohort_rows(cdm, definition):
    return rows_of(build_cohort(cdm, CohortDefinition.model_validate(definition)))


def read_table(location, table, **settings):
    with open_cdm(CdmSource(location=str(location), **settings)) as cdm:
        return cdm.fetch(f"SELECT * FROM @cdm.{table}").to_pylist()
