import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import Engine, event
from typer.testing import CliRunner

from ipev.cli import app
from ipev.lead import Lead
from ipev_coordinator.operator.backup import copy_coordinator
from ipev_coordinator.operator.server import free_port, on_loopback, serving
from ipev_coordinator.operator.setup import init_coordinator, invite_lead
from ipev_coordinator.settings import load_settings
from ipev_coordinator.store import feeds
from ipev_coordinator.store.database import SQLITE_FILE, Database
from ipev_protocol.errors import IpevError
from tests.coordinator.builders import draft, finish, join
from tests.coordinator.databases import new_database, on_both_databases

FIRST_RELEASE = Path(__file__).parents[2] / "studies/format_1/coordinator"


def coordinator(*words):
    return CliRunner().invoke(app, ["coordinator", *map(str, words)], catch_exceptions=False).stdout


def test_a_backup_made_while_serving_restores_everything(tmp_path):
    folder, backup = tmp_path / "c", tmp_path / "backup"
    init_coordinator(folder, f"https://127.0.0.1:{free_port()}")
    with serving(folder):
        lead = Lead.create(tmp_path / "lead", invite_lead(folder, "cardio"))
        sites = [join(lead, name) for name in "ab"]
        study = lead.post(draft())
        sites[0].work(lead)
        held = sites[0].read(study)
        assert "Backed up" in coordinator("backup", backup, "--folder", folder)
    assert {each.stat().st_mode & 0o077 for each in (backup, *backup.iterdir())} == {0}
    shutil.rmtree(folder)
    assert "Restored" in coordinator("restore", backup, "--folder", folder)
    with serving(folder):
        assert sites[0].read(study) == held
        finish(lead, sites)
        assert lead.status("demo").overall == "finished"


@on_both_databases
def test_a_backup_is_of_one_moment(tmp_path, folder, lead, a, b):
    study = lead.post(draft())
    a.work(lead)
    before, uploads = lead.documents("demo"), [b]

    def upload_midway(connection, cursor, statement, *rest):
        if statement.startswith("INSERT INTO leads") and uploads:
            uploads.pop().work(lead)

    event.listen(Engine, "before_cursor_execute", upload_midway)
    try:
        copy_coordinator(folder, tmp_path / "backup")
    finally:
        event.remove(Engine, "before_cursor_execute", upload_midway)
    assert len(lead.documents("demo")) > len(before)
    assert load_settings(tmp_path / "backup").database is None
    with closing(Database(tmp_path / "backup")) as copy:
        assert list(feeds.every_document(copy, lead.key, study.id)) == before


def test_a_backup_is_restored_only_to_an_empty_postgresql(
    tmp_path, postgres_admin_url, folder, lead, a, b
):
    study = lead.post(draft())
    finish(lead, [a, b])
    copy_coordinator(folder, tmp_path / "backup")
    with new_database(postgres_admin_url) as url:
        coordinator("restore", tmp_path / "backup", "--database", url, "--folder", tmp_path / "new")
        with on_loopback(tmp_path / "new") as address:
            pages = Lead(tmp_path / "cardio", address).client.feed(study.id)
            assert [each for page in pages for each in page.documents] == lead.documents("demo")
        assert not (tmp_path / "new" / SQLITE_FILE).exists()
        with pytest.raises(IpevError, match="already has tables"):
            copy_coordinator(tmp_path / "backup", tmp_path / "again", url)


def test_a_backup_before_an_upgrade_migrates_nothing(tmp_path):
    old = shutil.copytree(FIRST_RELEASE, tmp_path / "old")
    settings = old / "coordinator.json"
    settings.write_bytes(settings.read_bytes().replace(b"ADDRESS", b"http://127.0.0.1:8080"))
    with closing(sqlite3.connect(old / SQLITE_FILE)) as database:
        database.executescript((old / "coordinator.sql").read_text(encoding="utf-8"))

    def rows(folder):
        with closing(sqlite3.connect(folder / SQLITE_FILE)) as database:
            return sorted(line for line in database.iterdump() if line.startswith("INSERT"))

    before = rows(old)
    copy_coordinator(old, tmp_path / "backup")
    assert rows(old) == rows(tmp_path / "backup") == before


def test_the_lead_keeps_a_study_that_a_restored_coordinator_has_lost(tmp_path, folder, lead, a, b):
    copy_coordinator(folder, tmp_path / "backup")
    lead.post(draft())
    finish(lead, [a, b])
    with on_loopback(tmp_path / "backup") as address:
        status = Lead(tmp_path / "cardio", address).status("demo")
    assert status.overall == "finished" and "ipev study resend demo" in status.notes[0]


def test_nothing_is_written_over_and_a_failed_copy_leaves_nothing(tmp_path, folder):
    out = tmp_path / "backup"
    with pytest.raises(IpevError, match="is not empty"):
        copy_coordinator(folder, folder)
    (folder / SQLITE_FILE).write_bytes(b"damaged" * 1000)
    with pytest.raises(IpevError, match="Cannot copy"):
        copy_coordinator(folder, out)
    (folder / SQLITE_FILE).unlink()
    with pytest.raises(IpevError, match="has no coordinator"):
        copy_coordinator(folder, out)
    assert list(out.iterdir()) == []
    with pytest.raises(IpevError, match="not a whole backup"):
        coordinator("restore", out, "--folder", tmp_path / "new")
