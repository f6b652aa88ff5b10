"""Load a Parquet CDM into a fresh PostgreSQL database, for a role with few rights."""

import io
import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from ipev_agent.cdm.source import CdmSource
from ipev_agent.cdm.tables import VOCABULARY_TABLES

SQL_TYPES = {
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.float64(): "numeric",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp",
}


@dataclass(frozen=True)
class PostgresCdm:
    name: str
    """Of both the database and the role."""
    url: str
    """With the schemas and the password file as parameters: enough for `--site NAME=URL`."""
    password: str
    admin_url: str

    @property
    def source(self):
        return CdmSource(location=self.url)

    def as_admin(self, statement):
        with psycopg.connect(self.admin_url, autocommit=True) as connection:
            result = connection.execute(statement)
            rows = result.fetchall() if result.description else None
            connection.execute("SELECT pg_stat_force_next_flush()")
            return rows


@contextmanager
def postgres_cdm(admin_url, folder, scratch):
    """The role has only SELECT and TEMP. Its password file is written in the folder `scratch`."""
    name, password = f"ipev_{secrets.token_hex(6)}", secrets.token_hex(12)
    server = urlsplit(admin_url)
    password_file = Path(scratch) / f"{name}.password"
    password_file.write_text(f"{password}\n", encoding="utf-8")
    url = (
        f"postgresql://{name}@{server.hostname}:{server.port or 5432}/{name}"
        f"?cdm_schema=cdm&vocabulary=vocab&password_file={password_file}"
    )
    database = PostgresCdm(name, url, password, server._replace(path=f"/{name}").geturl())
    with psycopg.connect(admin_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'")
        try:
            _fill(database, Path(folder))
            yield database
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
            admin.execute(f"DROP ROLE {name}")


def _fill(database, folder):
    with psycopg.connect(database.admin_url, autocommit=True) as connection:
        connection.execute("CREATE SCHEMA cdm; CREATE SCHEMA vocab")
        for path in sorted(folder.glob("*.parquet")):
            schema = "vocab" if path.stem in VOCABULARY_TABLES else "cdm"
            _copy(connection, f"{schema}.{path.stem}", pq.read_table(path))
        connection.execute(
            f"""REVOKE ALL ON DATABASE {database.name} FROM PUBLIC;
            REVOKE ALL ON SCHEMA public FROM PUBLIC;
            GRANT CONNECT, TEMP ON DATABASE {database.name} TO {database.name};
            GRANT USAGE ON SCHEMA cdm, vocab TO {database.name};
            GRANT SELECT ON ALL TABLES IN SCHEMA cdm, vocab TO {database.name}"""
        )
        connection.execute("SELECT pg_stat_force_next_flush()")


def _copy(connection, name, table):
    columns = ", ".join(f'"{f.name}" {SQL_TYPES.get(f.type, "text")}' for f in table.schema)
    connection.execute(f"CREATE UNLOGGED TABLE {name} ({columns})")
    text = io.BytesIO()
    csv.write_csv(table, text)
    with connection.cursor().copy(f"COPY {name} FROM STDIN CSV HEADER") as copy:
        copy.write(text.getvalue())
    connection.execute(f"ANALYZE {name}")
