import gzip
import json

import pytest
from pydantic import ValidationError

from ipev.formats import cohort_file
from ipev.formats.cohort_file import read_definition
from ipev_agent.cdm import sql
from ipev_protocol.atlas import CohortDefinition
from ipev_protocol.document import Document, digest_of
from ipev_protocol.errors import IpevError
from tests.agent.cdm.builders import all_of, atlas, concept_set, counted

DRUG = {"DrugExposure": {"CodesetId": 0}}
PLAIN = atlas(DRUG, ConceptSets=[concept_set(0, 11, 12, includeDescendants=True)], prior=365)


def with_drug(**options):
    return atlas({"DrugExposure": options}, ConceptSets=PLAIN["ConceptSets"])


def with_rule(group, name="A rule"):
    return PLAIN | {"InclusionRules": [{"name": name, "expression": group}]}


def nested(depth):
    group = all_of(counted(DRUG))
    for _ in range(depth):
        group = {"Type": "ALL", "Groups": [group]}
    return group


@pytest.fixture
def read(tmp_path):
    def read(content, name="cohort.json"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_definition(path)

    return read


def distinct(event, column):
    often = {"Type": 2, "Count": 2, "IsDistinct": True, "CountColumn": column}
    return with_rule(all_of(counted(event) | {"Occurrence": often}))


REFUSED = {
    r"CriteriaList\[0\].DrugExposure: unknown key 'CodesetID'. Did you mean CodesetId": with_drug(
        CodesetID=0
    ),
    "unknown key 'Abnormal'": with_drug(Abnormal=None),
    "unknown key 'DrugExposures'": atlas({"DrugExposures": {}}),
    "exactly one of": atlas({"Death": {}, "DrugEra": {}}),
    "DrugExposure.CodesetId names concept set 4": with_drug(CodesetId=4),
    "DrugSourceConcept names concept set 5": with_drug(DrugSourceConcept=5),
    "GenderCS.CodesetId names concept set 6": with_drug(GenderCS={"CodesetId": 6}),
    "DrugCodesetId names concept set 7": PLAIN
    | {"EndStrategy": {"CustomEra": {"DrugCodesetId": 7}}},
    "the id 0 twice": PLAIN | {"ConceptSets": [concept_set(0, 1), concept_set(0, 2)]},
    "not true or false": with_drug(CodesetId=False),
    "Age.Op": with_drug(Age={"Op": "> 1 OR", "Value": 1}),
    "Age.Value": with_drug(Age={"Op": "gt", "Value": "1; DROP"}),
    "needs an Extent": with_drug(Age={"Op": "bt", "Value": 1}),
    "written as 2020-12-31": with_drug(OccurrenceStartDate={"Op": "gt", "Value": "01/02/2020"}),
    "out of range": with_drug(OccurrenceStartDate={"Op": "gt", "Value": "2020-02-30"}),
    "Write _ in its place": with_drug(StopReason={"Op": "contains", "Text": "a\\"}),
    "DoseUnit is not supported": with_drug(DoseUnit=[{"CONCEPT_ID": 1}]),
    "LocationRegion is not supported": atlas({"LocationRegion": {}}),
    "needs a Count": with_rule(all_of(counted(DRUG)) | {"Type": "AT_LEAST"}),
    "expression.Type": with_rule(all_of(counted(DRUG)) | {"Type": "SOME"}),
    "distinct REFILLS cannot be counted": distinct({"Death": {}}, "REFILLS"),
    "distinct DOMAIN_CONCEPT cannot": distinct({"Death": {"CorrelatedCriteria": nested(0)}}, None),
    "PrimaryCriteria: is missing": {"ConceptSets": []},
    "at least one event": atlas(),
    "over 64 levels": with_rule(nested(40)),
    "over 500 criteria": with_rule(all_of(*[counted(DRUG)] * 500)),
    "over 200,000 parts": PLAIN | {"ConceptSets": [concept_set(0, *range(100_001))]},
    "does not hold a cohort definition": [],
    "line 1 column 2": b"{,}",
    "has two values": b'{"Title": 1, "Title": 2}',
    "nested too deeply": b"[" * 100_000,
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusal_names_the_file_and_the_cause(read, message):
    with pytest.raises(IpevError, match=message) as refusal:
        read(REFUSED[message])
    assert "cohort.json" in str(refusal.value)


def test_a_small_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(cohort_file, "MAX_BYTES", 1_000_000)
    with pytest.raises(IpevError, match="over 1 MB"):
        read(gzip.compress(b" " * 2_000_000), "cohort.json.gz")


def test_a_missing_or_cut_file_is_named(read, tmp_path):
    with pytest.raises(IpevError, match=r"absent\.json cannot be read: No such file"):
        read_definition(tmp_path / "absent.json")
    with pytest.raises(IpevError, match="not a whole gzip"):
        read(gzip.compress(json.dumps(PLAIN).encode())[:-20], "cohort.json.gz")


def test_old_new_and_wrapped_exports_are_one_definition(read):
    labelled = [
        {"concept": {"CONCEPT_ID": c, "CONCEPT_NAME": "x", "INVALID_REASON_CAPTION": "Valid"}}
        | {"includeDescendants": True, "isExcluded": False}
        for c in (11, 12)
    ]
    old = atlas(
        {"DrugExposure": {"CodesetId": "0", "First": None, "DoseUnit": None, "Gender": []}},
        ConceptSets=[{"id": 0, "name": "Set 0", "expression": {"items": labelled}}],
        prior="365",
        limit="ALL",
        Title="Drugs",
        cdmVersionRange=">=5.0.0",
        EndStrategy={},
        CensorWindow=[],
        CollapseSettings={"CollapseType": "ERA", "EraPad": 0},
    )
    forms = [PLAIN, old, {"id": 3, "expression": json.dumps(old)}, json.dumps(old).encode("utf-16")]
    assert len({digest_of(read(form)) for form in forms}) == 1
    assert "CONCEPT_NAME" not in read(old).model_dump_json()


def test_an_option_that_atlas_ignores_is_dropped_aloud(read, caplog):
    dosed = with_drug(CodesetId=0, EffectiveDrugDose={"Op": "gt", "Value": 1})
    assert read(dosed) == read(with_drug(CodesetId=0))
    assert "EffectiveDrugDose has no effect" in caplog.text


def test_a_definition_is_checked_inside_another_document():
    class Holder(Document):
        cohort: CohortDefinition

    holder = Holder(cohort=PLAIN)
    assert Holder.model_validate_json(holder.model_dump_json()) == holder
    with pytest.raises(ValidationError, match="concept set 4"):
        Holder.model_validate_json(json.dumps({"cohort": with_drug(CodesetId=4)}))


def test_names_are_tidied_and_never_reach_sql(read):
    definition = read(with_rule(nested(0), name="zebra\x1b[2K\n\u202e" + "z" * 500))
    (name,) = definition.rule_names()
    assert name.isprintable()
    assert len(name) == 200
    assert "zebra" not in sql.cohort_sql(definition.logic()).steps


def test_concepts_tables_and_words(read):
    rule = all_of(counted({"Death": {"Gender": [{"CONCEPT_ID": 8532}]}}, 1, 30, kind=0, count=0))
    given = with_rule(rule, "Survives")
    definition = read(given | {"ConceptSets": [*given["ConceptSets"], concept_set(9, 99)]})
    assert definition.concept_ids() == {11, 12, 8532}
    clinical = {"drug_exposure", "death", "person", "observation_period"}
    assert definition.tables() == clinical | {"concept", "concept_ancestor"}
    assert definition.describe() == [
        "Entry: drug exposure of “Set 0”.",
        "The person is observed for 365 days before the event and 0 days after it.",
        "Of these events, every one is kept.",
        "Inclusion rule 1, “Survives”: no death (gender concept 8532) starting from 1 day after "
        "to 30 days after the index date.",
        "Finally every remaining event enters the cohort.",
        "Exit: at the end of observation.",
        "Concepts of “Set 0”: 11 with descendants, 12 with descendants.",
    ]


def test_what_later_versions_of_atlas_add_changes_nothing(read, caplog):
    plain = with_rule(
        all_of(counted({"DrugEra": {"CodesetId": 0}}), counted({"ObservationPeriod": {}}))
    )
    often = {"Type": 2, "Count": 1, "CountMethod": "ALL", "IsDistinct": False}
    events = [
        {"DrugEra": {"CodesetId": 0, "EraTypeExclude": False}},
        {"ObservationPeriod": {"CodesetId": None, "PeriodTypeExclude": False}},
    ]
    later = with_rule(all_of(*(counted(event, Occurrence=often) for event in events))) | {
        "expressionType": "SIMPLE_EXPRESSION",
        "ConceptSets": [PLAIN["ConceptSets"][0] | {"description": "Two drugs", "criteria": {}}],
    }
    assert read(later) == read(plain)
    assert not caplog.text
    often["CountMethod"] = "DISTINCT_CONCEPT"
    assert read(later) == read(plain)
    assert "CountMethod has no effect" in caplog.text
