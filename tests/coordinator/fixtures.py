from contextlib import closing

import pytest

from ipev.lead import Lead
from ipev_coordinator.operator.server import free_port, on_loopback
from ipev_coordinator.operator.setup import init_coordinator, invite_lead
from ipev_coordinator.settings import load_settings
from ipev_coordinator.store.database import Database
from tests.coordinator.builders import join
from tests.coordinator.databases import new_database


@pytest.fixture
def database_url(request):
    """SQLite, unless the test is marked with `on_both_databases`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield None
    else:
        with new_database(request.getfixturevalue("postgres_admin_url")) as url:
            yield url


@pytest.fixture
def folder(tmp_path, database_url):
    folder = tmp_path / "coordinator"
    init_coordinator(folder, f"http://127.0.0.1:{free_port()}", database=database_url)
    return folder


@pytest.fixture
def address(folder):
    with on_loopback(folder) as address:
        yield address


@pytest.fixture
def database(folder):
    with closing(Database(folder, load_settings(folder).database)) as database:
        yield database


@pytest.fixture
def lead(tmp_path, folder, address):
    return Lead.create(tmp_path / "cardio", invite_lead(folder, "cardio"))


@pytest.fixture
def other_lead(tmp_path, folder, address):
    return Lead.create(tmp_path / "renal", invite_lead(folder, "renal"))


@pytest.fixture
def a(lead):
    return join(lead, "a")


@pytest.fixture
def b(lead):
    return join(lead, "b")
