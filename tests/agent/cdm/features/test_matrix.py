import numpy as np
import pytest
from scipy.sparse import csr_array

from ipev_agent.cdm.connection import open_cdm
from ipev_agent.cdm.features import concept_names, extract_features, matrix
from ipev_agent.cdm.source import CdmSource
from ipev_agent.rows import covariates as stored
from ipev_agent.rows.covariates import Covariates
from ipev_protocol.errors import IpevError
from ipev_protocol.study.features import FeatureSettings
from tests.agent.cdm.features import tiny
from tests.agent.cdm.features.references import as_values


def test_many_repeated_and_unordered_batches_give_one_sorted_matrix(monkeypatch):
    monkeypatch.setattr(matrix, "MIN_PENDING_RECORDS", 1)
    monkeypatch.setattr(matrix, "_FIRST_CAPACITY", 1)
    rng = np.random.default_rng(0)
    # Later rows are longer, so the first ones foretell too small a matrix.
    rows = (rng.random(60_000) ** 0.2 * 100).astype(int)
    keys = rng.integers(-3000, 3000, len(rows)) << 40
    part = matrix.collect(zip(np.split(rows, 30), np.split(keys, 30), strict=True), 101)
    for shift in (0, 1):  # Each key sets its own id, and the next key's too.
        part.links.append(matrix.Links(np.arange(len(part.keys)), (part.keys >> 40) + shift))
    numbers = matrix.Numbers(np.array([100, 50]), np.array([9000, 9000]), np.array([0.0, 0.1]))

    ids, values = matrix.assemble([part], [numbers], 101, np.float64)

    pairs = zip(rows.tolist(), (keys >> 40).tolist(), strict=True)
    expected = {(row, key + shift): 1 for row, key in pairs for shift in (0, 1)}
    found = as_values(Covariates(ids, ids, values), range(101))
    assert found == expected | {(100, 9000): 0, (50, 9000): 0.1}
    assert list(found) == sorted(found)


@pytest.fixture
def cdm(tmp_path):
    with open_cdm(CdmSource(location=str(tiny.write(tmp_path, tiny.full_tables())))) as cdm:
        yield cdm


def test_no_entries_give_an_empty_matrix(cdm):
    everything = FeatureSettings(analyses=[analysis.name for analysis in tiny.ANALYSES.values()])
    assert extract_features(cdm, tiny.as_cohort([]), everything).values.shape == (0, 0)


def test_of_pairs_that_share_a_hash_only_the_smallest_is_kept(cdm):
    def top_bits(concept):
        return concept * 2654435769 % 2**32 >> 12

    twin = next(concept for concept in range(52, 10**7) if top_bits(concept) == top_bits(51))
    result = {"measurement_date": tiny.INDEX, "value_as_concept_id": 9189}
    records = [
        result | {"person_id": person, "measurement_concept_id": concept}
        for person, concept in ((1, twin), (2, 51))
    ]
    tiny.install(cdm, {"measurement": records})
    entries = tiny.as_cohort([tiny.entry(1, 0, 0), tiny.entry(2, 0, 0)])
    settings = FeatureSettings(analyses=["MeasurementValueAsConceptLongTerm"])

    covariates = extract_features(cdm, entries, settings)

    assert covariates.values.toarray().tolist() == [[0], [1]]
    assert covariates.concepts.tolist() == [51]


def test_a_value_that_is_not_finite_counts_as_missing(cdm):
    result = {"person_id": 1, "measurement_concept_id": 51, "unit_concept_id": 0}
    records = [
        result | {"measurement_date": tiny.day(day), "value_as_number": value}
        for day, value in ((-2, 0.1), (-1, float("inf")), (0, float("nan")))
    ]
    tiny.install(cdm, {"measurement": records})
    settings = FeatureSettings(analyses=["MeasurementValueLongTerm"])
    covariates = extract_features(cdm, tiny.as_cohort([tiny.entry(1, 0, 0)]), settings)
    assert as_values(covariates, [0]) == {(0, 51000706): 0.1}


def test_only_known_concepts_have_names(cdm):
    assert concept_names(cdm, [0, 21, 21, 999]) == {21: "Ingredient"}
    assert concept_names(cdm, []) == {}


@pytest.fixture
def small():
    values = csr_array((np.float32([0, 1, 7]), np.int32([0, 1, 0]), np.int32([0, 2, 2, 3])))
    return Covariates(np.array([1002, 8532001]), np.array([0, 8532]), values)


def test_stored_zeros_survive_saving_and_selecting(small, tmp_path):
    small.save(tmp_path / "matrix")

    loaded = Covariates.load(tmp_path / "matrix")

    assert as_values(loaded, "abc") == {("a", 1002): 0, ("a", 8532001): 1, ("c", 1002): 7}
    part = loaded.take_rows(np.array([2, 0]))
    assert as_values(part, "ca") == {("a", 1002): 0, ("a", 8532001): 1, ("c", 1002): 7}
    assert (part.concepts.tolist(), part.values.dtype) == ([0, 8532], np.float32)
    assert [path.name for path in tmp_path.iterdir()] == ["matrix"]


def test_a_matrix_of_another_version_is_refused(small, tmp_path, monkeypatch):
    small.save(tmp_path / "matrix")
    monkeypatch.setattr(stored, "FORMAT", b"ipev covariates 2")
    with pytest.raises(IpevError, match="another version"):
        Covariates.load(tmp_path / "matrix")
