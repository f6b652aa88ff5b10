import pytest

from ipev_agent.cdm.connection import open_cdm
from ipev_agent.cdm.source import CdmSource
from tests.agent.cdm.builders import period, person, write_cdm
from tests.agent.cdm.postgres import postgres_cdm


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return write_cdm(
        tmp_path_factory.mktemp("tiny"),
        person=[person(1), person(2)],
        observation_period=[period(1, 0, 100), period(2, 0, 100)],
        vocabulary=[{"vocabulary_id": "None", "vocabulary_version": "v5.0 01-JAN-20"}],
    )


@pytest.fixture(scope="session", params=["duckdb", "postgresql"])
def tiny_source(request, tiny_folder, tmp_path_factory):
    if request.param == "duckdb":
        yield CdmSource(location=str(tiny_folder), threads=1)
        return
    admin_url = request.getfixturevalue("postgres_admin_url")
    with postgres_cdm(admin_url, tiny_folder, tmp_path_factory.mktemp("password")) as database:
        yield database.source


@pytest.fixture
def cdm(tiny_source):
    with open_cdm(tiny_source) as opened:
        yield opened
