import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from ipev.cli.cdm import app
from ipev_agent.cdm.connection import open_cdm
from ipev_agent.cdm.features import write_features
from ipev_agent.cdm.source import CdmSource
from ipev_protocol.errors import IpevError
from ipev_protocol.study.features import FeatureSettings
from tests.agent.cdm.features import tiny
from tests.agent.cdm.features.references import assert_equals_reference, read_values

INDEX = {"subject_id": [-5, -5], "cohort_start_date": [tiny.day(0), tiny.day(400)]}


@pytest.fixture(scope="module")
def cdm(tmp_path_factory):
    folder = tiny.write(tmp_path_factory.mktemp("cdm"), tiny.full_tables())
    with open_cdm(CdmSource(location=str(folder))) as cdm:
        yield cdm


def ages(cdm, folder, index, out="out.parquet"):
    pq.write_table(pa.table(index), folder / "index.parquet")
    settings = FeatureSettings(analyses=["DemographicsAge"])
    write_features(cdm, folder / "index.parquet", settings, folder / out)
    return read_values(folder / out)


@pytest.mark.parametrize(
    "index",
    [
        INDEX,
        {name.upper(): values for name, values in INDEX.items()},
        INDEX | {"subject_id": [-5.0, -5.0], "row_id": ["1", "2"], "note": ["a", "b"]},
        INDEX | {"cohort_start_date": ["2020-03-01", "2021-04-05 14:30:00"]},
        INDEX | {"cohort_start_date": [datetime(2020, 12, 31, 23, 30), datetime(2021, 1, 1)]},
    ],
)
def test_index_files_as_other_tools_write_them(cdm, tmp_path, index):
    assert ages(cdm, tmp_path, index) == {(1, 1002): 70, (2, 1002): 71}


def test_row_ids_are_kept(cdm, tmp_path):
    index = INDEX | {"row_id": [2**62 + 1, -3]}
    assert ages(cdm, tmp_path, index) == {(2**62 + 1, 1002): 70, (-3, 1002): 71}


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ({"person_id": [1]}, "no column subject_id or cohort_start_date"),
        (INDEX | {"row_id": [1, 1]}, "repeats a row_id"),
        (INDEX | {"subject_id": [1, None]}, "no subject_id in row 2"),
        (INDEX | {"subject_id": [1.0, 9.2e18]}, "subject_id cannot be read"),
        (INDEX | {"cohort_start_date": [18322, 18323]}, "cohort_start_date cannot be read"),
        (INDEX | {"cohort_start_date": ["01/03/2020"] * 2}, "cohort_start_date cannot be read"),
    ],
)
def test_a_bad_index_is_refused_and_nothing_is_written(cdm, tmp_path, index, cause):
    with pytest.raises(IpevError, match=cause):
        ages(cdm, tmp_path, index)
    assert [path.name for path in tmp_path.iterdir()] == ["index.parquet"]


@pytest.mark.parametrize(
    ("out", "cause"),
    [("index.parquet", "is the cohort file"), ("index.parquet/out.parquet", "cannot be written")],
)
def test_a_bad_output_path_leaves_the_index_whole(cdm, tmp_path, out, cause):
    with pytest.raises(IpevError, match=cause):
        ages(cdm, tmp_path, INDEX, out)
    assert pq.read_table(tmp_path / "index.parquet").to_pydict() == INDEX


def test_an_index_that_is_not_parquet_is_refused(cdm, tmp_path):
    (tmp_path / "index.csv").write_text("subject_id\n1\n", encoding="utf-8")
    with pytest.raises(IpevError, match="cannot be read as Parquet"):
        write_features(cdm, tmp_path / "index.csv", FeatureSettings(), tmp_path / "out.parquet")


def test_the_command_equals_the_reference_on_the_published_zip_and_says_what_is_empty(
    reference, tmp_path
):
    folder, out = reference / "features/synthea27nj/default", tmp_path / "covariates.parquet"
    assert json.loads((folder / "settings.json").read_bytes())["DrugGroupEraLongTerm"]
    arguments = ["features", reference / "cdm/Synthea27Nj_5.4.zip", "--out", out]
    arguments += ["--cohort", folder.parent / "cohort.parquet"]
    arguments += ["--settings", folder / "settings.json"]

    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    assert_equals_reference(read_values(out), folder)
    assert pq.read_schema(out).equals(pq.read_schema(folder / "covariates.parquet"))
    assert "drug_era is empty, and cannot be derived" in result.stderr
    assert "concept_ancestor is empty" in result.stderr
