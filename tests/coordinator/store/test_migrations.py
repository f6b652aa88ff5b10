import json
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import MetaData, text

from ipev_client.client import Client
from ipev_coordinator.operator.server import on_loopback
from ipev_coordinator.store.database import Database
from ipev_coordinator.store.tables import metadata
from ipev_protocol.errors import IpevError
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.releases.opening import open_release, open_study
from tests.coordinator.builders import PretendSite, contents
from tests.coordinator.databases import on_both_databases

# The rows of a study at schema 1: site a has developed its models, and site b has done nothing.
STORED = Path(__file__).with_name("schema_1.json")
KEY_OF_B = Ed25519PrivateKey.from_private_bytes(b"b" * 32)


@on_both_databases
def test_the_migrations_build_the_schema_that_the_code_uses(database):
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        built = MetaData()
        built.reflect(connection)
    for name, table in metadata.tables.items():
        assert built.tables[name].primary_key.columns.keys() == table.primary_key.columns.keys()


@on_both_databases
def test_a_stored_database_of_the_first_schema_opens_and_its_study_goes_on(folder, database_url):
    stored = json.loads(STORED.read_text(encoding="utf-8"))
    with closing(Database(folder, database_url)) as database, database.writing() as connection:
        metadata.drop_all(connection)
        connection.execute(text("DROP TABLE alembic_version"))
        for statement in stored["schema"]:
            connection.execute(text(statement))
        old = MetaData()
        old.reflect(connection)
        for table in old.sorted_tables:
            for row in stored["rows"][table.name]:
                connection.execute(table.insert().values(row))

    with on_loopback(folder) as address:
        b = PretendSite("b", KEY_OF_B, Client(address, KEY_OF_B))
        (head,) = b.client.studies()
        documents, _ = b.read(head)
        assert contents(documents) == ["study 1", "a develop", "a develop"]
        study = open_study(documents[0], head.lead)
        progress = Progress(Receipt.of(open_release(each, study), each) for each in documents[1:])
        releases = [b.release(study, step) for step in b.ready(study, progress)]
        assert b.send(study, *releases) == ["stored"] * 5


def test_a_database_from_a_newer_release_is_left_alone(folder, database):
    with database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '99'"))
    with pytest.raises(IpevError, match="newer ipev"):
        Database(folder)
