from contextlib import ExitStack

import pytest

from ipev_agent.cdm.connection import open_cdm
from ipev_agent.cdm.source import CdmSource
from tests.agent.cdm.postgres import postgres_cdm


@pytest.fixture(scope="module", params=["duckdb", "postgresql"])
def connect(request, tmp_path_factory):
    """Opens a folder of Parquet files on each engine, once for each folder."""
    opened = {}
    with ExitStack() as stack:

        def connect(folder):
            if folder not in opened:
                source = CdmSource(location=str(folder), threads=1)
                if request.param == "postgresql":
                    admin = request.getfixturevalue("postgres_admin_url")
                    scratch = tmp_path_factory.mktemp("postgres")
                    source = stack.enter_context(postgres_cdm(admin, folder, scratch)).source
                opened[folder] = stack.enter_context(open_cdm(source))
            return opened[folder]

        yield connect
