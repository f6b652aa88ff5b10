"""The simulated folders are sound OMOP CDM, checked in SQL and by plain loops."""

from collections import defaultdict

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipev.simulation import network as network_module
from ipev.simulation import simulate
from ipev.simulation.clinical_tables import eras

RECORDS = {
    "condition_occurrence": ("condition_concept_id", "condition_start_date", "Condition"),
    "drug_exposure": ("drug_concept_id", "drug_exposure_start_date", "Drug"),
    "procedure_occurrence": ("procedure_concept_id", "procedure_date", "Procedure"),
    "device_exposure": ("device_concept_id", "device_exposure_start_date", "Device"),
    "measurement": ("measurement_concept_id", "measurement_date", "Measurement"),
    "observation": ("observation_concept_id", "observation_date", "Observation"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network_module, "_CHUNK_PEOPLE", 300)
        return simulate("hf-t2dm", tmp_path_factory.mktemp("chunked"), 3000).sites["ehr"]


@pytest.fixture(scope="module")
def ask(folder):
    with duckdb.connect() as database:
        for path in folder.iterdir():
            database.read_parquet(str(path)).create_view(path.stem)
        yield lambda query: database.execute(query).fetchall()


def eras_by_loop(records):
    spans = defaultdict(list)
    for person, concept, start, end in sorted(records):
        own = spans[person, concept]
        if own and start - own[-1]["end"] <= 30:
            era = own[-1]
            era["gap"] += max(start - era["end"], 0)
            era["end"] = max(era["end"], end)
            era["count"] += 1
        else:
            own.append({"start": start, "end": end, "count": 1, "gap": 0})
    return sorted((*key, *era.values()) for key, own in spans.items() for era in own)


def test_tables_have_the_columns_of_a_published_cdm(folder, reference):
    published = reference / "cdm" / "synthea27nj"
    shared = [path.name for path in folder.iterdir() if (published / path.name).exists()]
    assert len(shared) >= 16
    for name in shared:
        assert set(pq.read_schema(folder / name).names) == set(
            pq.read_schema(published / name).names
        )


@pytest.mark.parametrize("table", RECORDS)
def test_records_are_standard_concepts_at_their_own_persons_observed_visits(ask, table):
    concept, day, domain = RECORDS[table]
    [(rows, ids)] = ask(f"SELECT count(*), count(DISTINCT {table}_id) FROM {table}")
    [(sound,)] = ask(
        f"""SELECT count(*) FROM {table} r
        JOIN concept c ON c.concept_id = r.{concept}
        JOIN visit_occurrence v USING (visit_occurrence_id, person_id)
        JOIN observation_period USING (person_id)
        JOIN person USING (person_id)
        WHERE c.domain_id = '{domain}' AND c.standard_concept = 'S'
          AND r.{day} = v.visit_start_date AND v.visit_start_date >= observation_period_start_date
          AND v.visit_end_date <= observation_period_end_date"""
    )
    assert rows == ids == sound > 0


def test_every_concept_used_is_in_the_vocabulary(ask, folder):
    for path in folder.iterdir():
        for column in pq.read_schema(path).names:
            if "concept_id" in column:
                used = f"SELECT {column} FROM {path.stem} WHERE {column} IS NOT NULL"
                assert not ask(f"{used} EXCEPT SELECT concept_id FROM concept"), column


def test_nobody_is_observed_before_birth_or_after_death(ask):
    assert ask(
        """SELECT bool_and(observation_period_start_date
            >= make_date(year_of_birth, month_of_birth, day_of_birth))
        FROM person JOIN observation_period USING (person_id)"""
    ) == [(True,)]
    assert ask(
        """SELECT bool_and(death_date = observation_period_end_date)
        FROM death JOIN observation_period USING (person_id)"""
    ) == [(True,)]


def test_ancestors_are_the_closure_of_the_relationships(ask):
    closure = ask(
        """WITH RECURSIVE paths(ancestor, descendant, levels) AS (
            SELECT concept_id, concept_id, 0 FROM concept WHERE standard_concept IS NOT NULL
            UNION
            SELECT concept_id_2, descendant, levels + 1 FROM paths
            JOIN concept_relationship ON concept_id_1 = ancestor AND relationship_id = 'Is a')
        SELECT ancestor, descendant, min(levels), max(levels) FROM paths GROUP BY ALL"""
    )
    assert sorted(ask("SELECT * FROM concept_ancestor")) == sorted(closure)


def test_invented_concepts_are_exactly_the_local_ones(ask):
    assert not ask(
        """SELECT concept_id FROM concept WHERE vocabulary_id <> 'ICD9CM'
        AND (concept_name ILIKE '%simulated%') <> (concept_id >= 2000000000)"""
    )


def test_the_vocabulary_says_that_it_is_simulated(ask):
    [(version,)] = ask("SELECT vocabulary_version FROM vocabulary WHERE vocabulary_id = 'None'")
    assert version.startswith("SIMULATED")


def test_drug_eras_follow_from_the_exposures(ask):
    exposures = ask(
        """SELECT person_id, concept_id, drug_exposure_start_date - DATE '1970-01-01',
            drug_exposure_end_date - DATE '1970-01-01'
        FROM drug_exposure JOIN concept_ancestor ON descendant_concept_id = drug_concept_id
        JOIN concept ON concept_id = ancestor_concept_id AND concept_class_id = 'Ingredient'"""
    )
    written = ask(
        """SELECT person_id, drug_concept_id, drug_era_start_date - DATE '1970-01-01',
            drug_era_end_date - DATE '1970-01-01', drug_exposure_count, gap_days FROM drug_era"""
    )
    assert sorted(written) == eras_by_loop(exposures)


def test_condition_eras_follow_from_the_occurrences(ask):
    occurrences = ask(
        """SELECT person_id, condition_concept_id, condition_start_date - DATE '1970-01-01' AS day,
            day + 1 FROM condition_occurrence"""
    )
    written = ask(
        """SELECT person_id, condition_concept_id, condition_era_start_date - DATE '1970-01-01',
            condition_era_end_date - DATE '1970-01-01', condition_occurrence_count
        FROM condition_era"""
    )
    assert sorted(written) == [era[:5] for era in eras_by_loop(occurrences)]


@given(st.lists(st.tuples(*[st.integers(0, 1)] * 2, st.integers(-60, 120), st.integers(0, 45))))
def test_eras_match_the_plain_loop(drawn):
    records = [(person, concept, start, start + days) for person, concept, start, days in drawn]
    person, concept, start, end = np.array(records, np.int32).reshape(-1, 4).T
    first, *rest = eras(person, concept, start, end)
    found = zip(person[first], concept[first], start[first], *rest, strict=True)
    assert sorted(found) == eras_by_loop(records)


def test_codes_are_many_and_long_tailed(ask):
    union = " UNION ".join(
        f"SELECT person_id, {c} AS code FROM {t}" for t, (c, *_) in RECORDS.items()
    )
    carriers = np.array(ask(f"SELECT count(*) FROM ({union}) GROUP BY code")).ravel()
    assert len(carriers) > 3000
    assert carriers.max() > 100 * np.median(carriers)


def test_labs_fall_below_within_and_above_their_ranges(ask):
    sides = ask(
        """SELECT DISTINCT (value_as_number > range_high)::INT - (value_as_number < range_low)::INT
        FROM measurement"""
    )
    assert {side for (side,) in sides} == {-1, 0, 1, None}
