import pyarrow.parquet as pq
import pytest

from ipev_agent.cdm.check import check_cdm, prepare_cdm, prepare_for_inspection
from ipev_agent.cdm.cohorts import build_cohort
from ipev_agent.cdm.connection import open_cdm
from ipev_agent.cdm.eras import ERAS, derive_eras
from ipev_agent.cdm.features import extract_features
from ipev_agent.cdm.readiness import needs_of
from ipev_agent.cdm.source import CdmSource
from ipev_protocol.atlas import CohortDefinition
from ipev_protocol.errors import Code, StepError
from ipev_protocol.study.definition import StudyDraft
from ipev_protocol.study.features import AGE_SEX, DEFAULT_FEATURES, FeatureSettings
from tests.agent.cdm import builders
from tests.agent.cdm.features import tiny
from tests.agent.cdm.features.by_loop import eras_by_loop, features_by_loop
from tests.agent.cdm.features.references import as_values
from tests.agent.cdm.postgres import postgres_cdm


def definition(domain, *concepts):
    items = [{"concept": {"CONCEPT_ID": concept}} for concept in concepts]
    return CohortDefinition.model_validate(
        {
            "ConceptSets": [{"id": 0, "expression": {"items": items}}],
            "PrimaryCriteria": {
                "CriteriaList": [{domain: {"CodesetId": 0}}],
                "ObservationWindow": {"PriorDays": 0, "PostDays": 0},
                "PrimaryCriteriaLimit": {"Type": "First"},
            },
        }
    )


STUDY = StudyDraft(
    name="check",
    target=definition("DrugEra", 21),
    outcomes={"failure": definition("ConditionOccurrence", tiny.HEART_FAILURE, 31, 999)},
)


@pytest.fixture
def opened(tmp_path):
    """The full CDM with some tables replaced. A table given as None is left out."""

    def opened(**changes):
        tables = {t: rows for t, rows in (tiny.full_tables() | changes).items() if rows is not None}
        return open_cdm(CdmSource(location=str(tiny.write(tmp_path, tables)), threads=1))

    return opened


def said(findings, level):
    return "\n".join(finding.text for finding in findings if finding.level == level)


def test_a_whole_cdm_needs_nothing_derived(opened):
    with opened() as cdm:
        assert prepare_cdm(cdm, STUDY.cohorts, STUDY.feature_settings) == []
        assert said(check_cdm(cdm, None), "blocking") == ""


@pytest.mark.parametrize("eras", [[], None], ids=["empty", "missing"])
def test_derived_eras_reach_features_and_cohorts(opened, eras):
    tables, entries = tiny.full_tables(), [tiny.entry(person, 0, 0) for person in tiny.PEOPLE]
    for table, era in ERAS.items():
        columns = ["person_id", era.concept_column, f"{table}_start_date", f"{table}_end_date"]
        tables[table] = [dict(zip(columns, e, strict=False)) for e in eras_by_loop(tables, table)]
    settings = FeatureSettings(analyses=["DrugGroupEraLongTerm", "ConditionEraShortTerm", "Dcsi"])

    with opened(condition_era=eras, drug_era=eras) as cdm:
        for _ in range(2):
            assert prepare_cdm(cdm, STUDY.cohorts, [settings]) == ["condition_era", "drug_era"]
        found = as_values(extract_features(cdm, tiny.as_cohort(entries), settings), range(3))
        assert build_cohort(cdm, STUDY.target).rows.num_rows > 0

    assert found == features_by_loop(tables, entries, settings)
    assert {covariate % 1000 for _, covariate in found} == {204, 410, 902}


def test_only_the_needed_eras_are_derived(opened):
    with opened(condition_era=[], drug_era=[]) as cdm:
        assert prepare_cdm(cdm, [], [AGE_SEX]) == []
        assert prepare_cdm(cdm, STUDY.cohorts, [AGE_SEX]) == ["drug_era"]


@pytest.mark.parametrize("name", ["synthea27nj", "gibleed"])
def test_derived_condition_eras_equal_the_published_ones(reference, name):
    query = """SELECT person_id, condition_concept_id, condition_era_start_date,
        condition_era_end_date FROM @cdm.condition_era WHERE condition_concept_id <> 0
        ORDER BY 1, 2, 3, 4"""
    with open_cdm(CdmSource(location=str(reference / "cdm" / name), threads=1)) as cdm:
        published = cdm.fetch(query)
        assert derive_eras(cdm, "condition_era")
        assert cdm.fetch(query).equals(published)


def test_an_agent_refuses_with_every_blocking_problem_at_once(opened):
    with (
        opened(concept_ancestor=[], drug_era=[], observation_period=None) as cdm,
        pytest.raises(StepError) as refusal,
    ):
        prepare_cdm(cdm, STUDY.cohorts, STUDY.feature_settings)
    assert refusal.value.code == Code.CDM_INVALID
    assert "concept_ancestor is empty" in str(refusal.value)
    assert "drug_era is empty, and cannot be derived" in str(refusal.value)
    assert "observation_period is missing" in str(refusal.value)


def test_features_that_would_be_only_demographics_are_refused(opened):
    with opened(**{table: [] for table in tiny.RECORDS}) as cdm:
        assert prepare_cdm(cdm, [], [AGE_SEX]) == []
        with pytest.raises(StepError, match="only demographics"):
            prepare_cdm(cdm, [], [DEFAULT_FEATURES])


def test_inspection_goes_past_an_empty_table_but_not_a_missing_one(opened, tmp_path):
    with opened(concept_ancestor=[], drug_era=[]) as cdm:
        findings = prepare_for_inspection(cdm, [], [DEFAULT_FEATURES])
    assert said(findings, "warning").count("An agent would refuse this") == 2
    (tmp_path / "concept.parquet").unlink()
    with opened(concept=None) as cdm, pytest.raises(StepError, match="concept is missing"):
        prepare_for_inspection(cdm, [], [DEFAULT_FEATURES])


def test_without_a_study_only_what_every_study_needs_blocks(opened):
    with opened(concept_ancestor=[], observation_period=[], device_exposure=None) as cdm:
        findings = check_cdm(cdm, None)
    assert [str(f) for f in findings if f.blocking] == [
        "Blocking: The table observation_period is empty, so nobody can enter a cohort. Load it."
    ]
    for problem in (
        "concept_ancestor is empty",
        "device_exposure is missing",
        "cdm_source has 0 rows",
        "version is unknown",
    ):
        assert problem in said(findings, "warning")


def test_a_study_gets_its_concepts_and_counts(opened):
    era = {"drug_concept_id": 21, "drug_era_start_date": tiny.INDEX}
    failure = {"condition_concept_id": tiny.HEART_FAILURE}
    with opened(
        drug_era=[era | {"person_id": person} for person in tiny.PEOPLE],
        condition_occurrence=[
            failure | {"person_id": person, "condition_start_date": tiny.day(day)}
            for person, day in zip(tiny.PEOPLE, (0, 1), strict=False)
        ],
    ) as cdm:
        findings = check_cdm(cdm, STUDY)
    assert said(findings, "blocking") == ""
    assert "target cohort has 3 entries of 3 people" in said(findings, "info")
    assert "outcome failure has 2 entries" in said(findings, "info")
    assert "2 entries of 2 people; 1 people have the outcome" in said(findings, "warning")
    assert "absent from this vocabulary, of 4 named: 999." in said(findings, "warning")
    assert "non-standard in this vocabulary: 31." in said(findings, "warning")


def test_an_empty_target_blocks(opened):
    study = STUDY.model_copy(update={"target": definition("DrugEra", 24)})
    with opened() as cdm:
        assert "target cohort is empty" in said(check_cdm(cdm, study), "blocking")


def keep_columns(folder, table, keep):
    rows = pq.read_table(folder / f"{table}.parquet")
    kept = [name for name in rows.column_names if keep(name)]
    pq.write_table(rows.select(kept), folder / f"{table}.parquet")


def test_missing_columns_are_listed_together(tmp_path):
    tiny.write(tmp_path, tiny.full_tables())
    keep_columns(tmp_path, "measurement", lambda name: not name.startswith("range"))
    keep_columns(tmp_path, "condition_occurrence", lambda name: name != "condition_start_date")
    with open_cdm(CdmSource(location=str(tmp_path))) as cdm:
        blocking = said(check_cdm(cdm, STUDY), "blocking")
    assert "measurement lacks the columns: range_high, range_low." in blocking
    assert "condition_occurrence lacks the columns: condition_start_date." in blocking


@pytest.mark.parametrize(
    "analysis", [1, 4, 9, 106, 207, 212, 413, 602, 706, 710, 806, 901, 902, 904, 909, 923]
)
def test_the_columns_that_pass_the_check_are_enough(tmp_path, analysis):
    settings = FeatureSettings(analyses=[tiny.ANALYSES[analysis].name])
    tables, entries, needs = tiny.full_tables(), [tiny.entry(-5, 0, 0)], needs_of([], [settings])
    tiny.write(tmp_path, {table: tables[table] for table in {"person", *needs}})
    for table, columns in needs.items():
        keep_columns(tmp_path, table, columns.__contains__)
    with open_cdm(CdmSource(location=str(tmp_path), threads=1)) as cdm:
        found = as_values(extract_features(cdm, tiny.as_cohort(entries), settings), [0])
    whole = {table: tiny.as_arrow(table, rows).to_pylist() for table, rows in tables.items()}
    assert found == features_by_loop(whole, entries, settings)


def test_missing_rights_are_named(postgres_admin_url, tmp_path):
    tiny.write(tmp_path, tiny.full_tables())
    with postgres_cdm(postgres_admin_url, tmp_path, tmp_path) as database:
        database.as_admin(f"REVOKE SELECT ON cdm.measurement, cdm.drug_era FROM {database.name}")
        with open_cdm(database.source) as cdm:
            blocking = said(check_cdm(cdm, STUDY), "blocking")
        assert blocking.count("may not read") == 2

        database.as_admin(f"REVOKE TEMP ON DATABASE {database.name} FROM {database.name}")
        database.as_admin("DELETE FROM vocab.concept_ancestor")
        database.as_admin("ALTER TABLE cdm.person DROP year_of_birth")
        with open_cdm(database.source) as cdm:
            blocking = said(check_cdm(cdm, STUDY), "blocking")
        assert "No scratch table can be made" in blocking
        assert blocking.count("temporary tables") == 1
        assert "concept_ancestor is empty" in blocking
        assert "person lacks the columns: year_of_birth" in blocking
        assert blocking.count("may not read") == 2


def test_records_without_a_person_or_a_day_are_counted(opened):
    whole = {"person_id": -5, "procedure_concept_id": 7, "procedure_date": tiny.INDEX}
    rows = [whole, whole | {"person_id": None}, whole | {"procedure_date": None}]
    with opened(procedure_occurrence=rows) as cdm:
        warnings = said(check_cdm(cdm, None), "warning")
    assert "no person_id or procedure_date, which never count: 2." in warnings


@pytest.mark.parametrize(("cases", "level"), [(10, "warning"), (11, "info")])
def test_the_check_warns_of_a_population_just_where_the_gate_refuses_it(tmp_path, cases, level):
    study = StudyDraft(
        name="edge",
        target=definition("ConditionOccurrence", 1),
        outcomes={"event": definition("ConditionOccurrence", 2)},
        features=AGE_SEX,
    )
    records = [(n, 1, 0) for n in range(30)] + [(n, 2, 100) for n in range(cases)]
    folder = builders.write_cdm(
        tmp_path,
        person=[builders.person(n) for n in range(30)],
        observation_period=[
            {
                "observation_period_id": n,
                "person_id": n,
                "observation_period_start_date": builders.day(0),
                "observation_period_end_date": builders.day(400),
            }
            for n in range(30)
        ],
        condition_occurrence=[
            {"person_id": n, "condition_concept_id": c, "condition_start_date": builders.day(day)}
            for n, c, day in records
        ],
        concept=[{"concept_id": concept} for concept in (1, 2)],
    )
    with open_cdm(CdmSource(location=str(folder), threads=1)) as cdm:
        assert f"{cases} people have the outcome" in said(check_cdm(cdm, study), level)
