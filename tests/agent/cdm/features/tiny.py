"""Tiny CDMs, whose dates crowd on the edges of the windows."""

from datetime import date, timedelta
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st

from ipev_agent.cdm.connection import table_schema
from ipev_agent.cdm.tables import TABLES
from ipev_protocol.study.analyses import ANALYSES
from ipev_protocol.study.features import FeatureSettings

INDEX = date(2020, 3, 1)
# The first two are one number as floats.
PEOPLE = [9223298823261397046, 9223298823261397047, -5]
HEART_FAILURE, DIABETES, STROKE, FINDING = 316139, 201820, 381591, 441840
# Id: name, domain, vocabulary, class, standard, code.
CONCEPTS = {
    FINDING: ("Clinical finding", "Condition", "SNOMED", "Finding", "S", "f"),
    HEART_FAILURE: ("Heart failure", "Condition", "SNOMED", "Finding", "S", "h"),
    DIABETES: ("Disorder of sugar", "Condition", "SNOMED", "Finding", "S", "d"),
    STROKE: ("disorder of brain", "Condition", "SNOMED", "Finding", "S", "s"),
    11: ("Diabetic heart failure", "Condition", "SNOMED", "Finding", "S", "11"),
    12: ("Near the root", "Condition", "SNOMED", "Finding", "S", "12"),
    21: ("Ingredient", "Drug", "RxNorm", "Ingredient", "S", "21"),
    22: ("Tablet of two", "Drug", "RxNorm", "Clinical Drug", "S", "22"),
    23: ("Class", "Drug", "ATC", "ATC 2nd", "C", "A10"),
    24: ("Substance", "Drug", "ATC", "ATC 5th", "C", "A10BA02"),
    25: ("Other ingredient", "Drug", "RxNorm", "Ingredient", "S", "25"),
    31: ("Mild", "Condition", "ICD9CM", "Code", None, "440.1"),
    32: ("Severe", "Condition", "ICD9CM", "Code", None, "428.0"),
    33: ("Nerve", "Condition", "ICD9CM", "Code", None, "355.9"),
    8527: ("White", "Race", "Race", "RACE", "S", "5"),
    38003563: ("Hispanic", "Ethnicity", "Ethnicity", "Ethnicity", "S", "H"),
}
ANCESTORS = [
    *((concept, concept, 0) for concept in (HEART_FAILURE, DIABETES, STROKE, 11, 21, 25, 9201)),
    *((FINDING, concept, 3) for concept in (HEART_FAILURE, DIABETES, STROKE, 11)),
    *((ancestor, 11, 1) for ancestor in (HEART_FAILURE, DIABETES, 12)),
    *((ancestor, drug, 1) for ancestor in (21, 23, 24) for drug in (21, 22) if ancestor != drug),
    (FINDING, 12, 2),
    (25, 22, 1),
    (9201, 41, 1),
]
MAPS_TO = [(31, 11), (32, HEART_FAILURE), (33, 11)]
CONDITIONS = [0, HEART_FAILURE, DIABETES, STROKE, 11, 12, 2_000_000_001]
DRUGS = [0, 21, 22, 25, 2_000_000_001]
OTHERS = [0, 51, 52, 2_147_483_647]
VISITS = [0, 9201, 9202, 41]
EVERY_CONCEPT = sorted({*CONCEPTS, *CONDITIONS, *OTHERS, *VISITS, 8532})

# Table: concept column, start column, end column, concepts.
RECORDS = {
    "condition_occurrence": ("condition", "condition_start", "condition_end", CONDITIONS),
    "condition_era": ("condition", "condition_era_start", "condition_era_end", CONDITIONS),
    "drug_exposure": ("drug", "drug_exposure_start", "drug_exposure_end", DRUGS),
    "drug_era": ("drug", "drug_era_start", "drug_era_end", DRUGS),
    "procedure_occurrence": ("procedure", "procedure", None, OTHERS),
    "device_exposure": ("device", "device_exposure_start", "device_exposure_end", OTHERS),
    "measurement": ("measurement", "measurement", None, OTHERS),
    "observation": ("observation", "observation", None, OTHERS),
    "visit_occurrence": ("visit", "visit_start", "visit_end", VISITS),
}
RESULTS = {
    "value_as_number": [None, 0.0, 0.1, 1.0, 2.0, 2.5],
    "unit_concept_id": [None, 0, 8840, 8840, 9840],
    "value_as_concept_id": [None, 0, 9189, 9191],
    "range_low": [None, 1.0, 1.0],
    "range_high": [None, 2.0, 2.0],
    "days_supply": [None, -1, 0, 1, 30],
}
EDGES = [-400, -365, -180, -30, -7, 0]


def day(offset):
    return INDEX + timedelta(offset)


def near(rng, edges):
    return day(rng.choice(edges) + rng.choice((-1, 0, 1)))


def random_record(rng, table, edges):
    concept, start, end, concepts = RECORDS[table]
    record = {name: rng.choice(values) for name, values in RESULTS.items() if name in TABLES[table]}
    first, last = sorted([near(rng, edges), near(rng, edges)])
    record |= {"person_id": rng.choice(PEOPLE), f"{concept}_concept_id": rng.choice(concepts)}
    record[f"{start}_date"] = rng.choice([first, last])
    if end:
        record[f"{end}_date"] = rng.choice([last, last, last, None])
    return record


def vocabulary():
    columns = list(TABLES["concept"])
    return {
        "concept": [dict(zip(columns, (c, *rest), strict=False)) for c, rest in CONCEPTS.items()],
        "concept_ancestor": [
            dict(zip(TABLES["concept_ancestor"], row, strict=False)) for row in ANCESTORS
        ],
        "concept_relationship": [
            {"concept_id_1": source, "concept_id_2": target, "relationship_id": "Maps to"}
            for source, target in MAPS_TO
        ],
    }


def random_tables(rng, edges=EDGES):
    tables = {
        table: [random_record(rng, table, edges) for _ in range(rng.choice((0, 8, 30, 30)))]
        for table in RECORDS
    }
    tables["person"] = [
        {
            "person_id": person,
            "gender_concept_id": rng.choice((0, 8507, 8532, None)),
            "year_of_birth": rng.choice((2020, 2016, 1956, 1955, 1946, 1945, None)),
            "race_concept_id": rng.choice((0, 8527, 38003563, None)),
            "ethnicity_concept_id": rng.choice((0, 8527, 38003563)),
        }
        for person in rng.sample(PEOPLE, rng.choice((2, 3, 3)))
    ]
    tables["observation_period"] = [
        {
            "person_id": person,
            "observation_period_start_date": near(rng, [-365, 0]),
            "observation_period_end_date": day(rng.choice((1, 400))),
        }
        for person in PEOPLE
    ]
    return tables | vocabulary()


def full_tables():
    """One fixed CDM with rows in every table."""
    rng = Random(1)
    records = {table: [random_record(rng, table, EDGES) for _ in range(30)] for table in RECORDS}
    people = [{"person_id": person, "year_of_birth": 1950} for person in PEOPLE]
    period = {"observation_period_start_date": day(-500), "observation_period_end_date": day(500)}
    periods = [period | {"person_id": person} for person in PEOPLE]
    return vocabulary() | records | {"person": people, "observation_period": periods}


def random_entries(rng):
    starts = [rng.choice((0, 0, 0, 1, -1, -61)) for _ in range(rng.randint(1, 6))]
    return [entry(rng.choice(PEOPLE), start, start + rng.choice((0, 30))) for start in starts]


def entry(person, start, end):
    return {"subject_id": person, "cohort_start_date": day(start), "cohort_end_date": day(end)}


def as_cohort(entries):
    types = [pa.int64(), pa.date32(), pa.date32()]
    return pa.Table.from_pylist(entries, pa.schema(zip(entry(0, 0, 0), types, strict=True)))


def as_arrow(table, rows):
    schema = table_schema(table)
    return pa.Table.from_pylist(rows, schema)


def write(folder, tables):
    for table, rows in tables.items():
        pq.write_table(as_arrow(table, rows), folder / f"{table}.parquet")
    return folder


def install(cdm, tables):
    for table, rows in tables.items():
        cdm.upload(f"tiny_{table}", as_arrow(table, rows))
        cdm.replace_table(table, f"tiny_{table}")


def random_settings(rng):
    analyses = rng.sample(list(ANALYSES.values()), rng.choice((10, 50, len(ANALYSES))))
    movable = [a.name for a in analyses if a.window and not 901 <= a.id <= 904]
    return FeatureSettings(
        analyses=[analysis.name for analysis in analyses],
        long_term_start_days=rng.choice((-365, -400, -7)),
        medium_term_start_days=rng.choice((-180, -30)),
        short_term_start_days=rng.choice((-30, -7, 0)),
        end_days=rng.choice((0, 0, -1, -7, 1)),
        start_days={name: rng.choice(EDGES) for name in movable if rng.random() < 0.1},
        included_concepts=rng.sample(EVERY_CONCEPT, rng.choice((0, 0, 0, 15))),
        include_descendants=rng.random() < 0.5,
        excluded_concepts=rng.sample(EVERY_CONCEPT, rng.choice((0, 3))),
        exclude_descendants=rng.random() < 0.5,
    )


# One seed for each example: thousands of separate draws would cost more than the queries do.
RANDOM = st.randoms(use_true_random=True)
