"""Who may read what."""

from collections import Counter

import pytest
from sqlalchemy import event
from sqlalchemy.engine import Engine

from ipev_coordinator.http.api import ROUTES
from ipev_protocol.errors import Code
from ipev_protocol.planning.progress import Progress
from ipev_protocol.transport import wire
from tests.coordinator.builders import contents, draft, finish, join, refused
from tests.coordinator.databases import on_both_databases


@on_both_databases
def test_a_site_reads_its_own_releases_and_only_those_that_its_steps_need(lead, a, b):
    builder, failing = join(lead, "builder"), join(lead, "failing")
    study = lead.post(draft({"a": {}, "b": {}, "builder": {"roles": ["develop"]}, "failing": {}}))
    step = failing.ready(study, Progress())[0]
    failing.send(study, failing.release(study, step, Code.CDM_INVALID))
    finish(lead, [a, b, builder])
    everyone = {"study 1": 1, "failing describe": 1, "builder develop": 2}
    own = {"a describe": 1, "a develop": 2, "a validate": 4}
    assert Counter(contents(a.read(study)[0])) == everyone | own | {"b develop": 2}
    assert Counter(contents(builder.read(study)[0])) == everyone | {"builder describe": 1}
    as_another = [each for page in builder.client.feed(study.id, 0, "a") for each in page.documents]
    assert as_another == builder.read(study)[0]


def test_a_study_is_closed_to_sites_off_its_roster_and_to_other_leads(lead, other_lead, a, b):
    study = lead.post(draft(["a"]))
    release = a.release(study, a.ready(study, Progress())[0])
    for client in (b.client, other_lead.client):
        assert client.studies() == []
        for site in (None, "a"):
            with refused("no_such_study"):
                list(client.feed(study.id, 0, site))
        with refused("no_such_study"):
            client.upload(study.id, [release])
    with refused("unknown_signer"):
        other_lead.client.upload(study.id, lead.documents("demo"))
    assert other_lead.sites() == []
    with refused("no_such_site"):
        other_lead.revoke("a")


@pytest.mark.parametrize("route", [r for r in ROUTES if r.access == "lead"], ids=lambda r: r.path)
def test_a_site_cannot_do_what_a_lead_does(a, route):
    with refused("leads_only"):
        a.client.call(route.path, wire.Done, wire.Done() if route.method == "POST" else None)


def test_a_late_site_gets_the_newest_version_first_and_no_earlier_one(lead, a, b):
    lead.post(draft(["a"]))
    a.work(lead)
    study = lead.post(draft(["a", "b"]))
    assert contents(b.read(study)[0]) == ["study 2", "a develop", "a develop"]


@on_both_databases
def test_a_feed_starts_over_only_when_a_version_widens_it(lead, a, b):
    narrow = {"a": {}, "b": {"roles": ["develop"]}}
    study = lead.post(draft(narrow))
    a.work(lead)
    cursors = {site.name: site.read(study)[1] for site in (a, b)}
    lead.post(draft())
    assert contents(a.read(study, cursors["a"])[0]) == ["study 2"]
    assert contents(b.read(study, cursors["b"])[0]) == ["study 2", "a develop", "a develop"]


def test_a_removed_sites_models_are_served_again_when_it_comes_back(lead, a, b):
    lead.post(draft())
    b.work(lead)
    documents, cursor = a.read(study := lead.post(draft(["a"])))
    assert contents(documents) == ["study 2"]
    lead.post(draft())
    assert contents(a.read(study, cursor)[0]) == ["study 3", "b develop", "b develop"]
    assert b.work(lead) == 0


@on_both_databases
def test_a_revoked_site_gets_the_version_that_removes_it_and_nothing_more(lead, a, b):
    study = lead.post(draft())
    release = b.release(study, b.ready(study, Progress())[0])
    a.work(lead)
    assert [each.version for each in lead.revoke("b")] == [2]
    lead.post(draft(["a"], title="Next"))
    documents, cursor = b.read(study)
    assert contents(documents) == ["study 2"]
    assert [(head.version, head.cursor) for head in b.client.studies()] == [(2, cursor)]
    with refused("no_such_study"):
        b.send(study, release)
    with refused("revoked"):
        join(lead, "b", b.key)


def test_revocation_holds_before_any_new_version(lead, a, b):
    study = lead.post(draft())
    release = b.release(study, b.ready(study, Progress())[0])
    lead.client.call("/revocations", wire.Done, wire.Revocation(site="b"))
    assert b.client.studies() == []
    with refused("no_such_study"):
        b.read(study)
    assert lead.client.upload(study.id, [release])[0].outcome == "unexpected"


def test_a_removed_site_is_not_shown_a_version_that_says_anything_new(lead, a, b):
    lead.post(draft())
    study = lead.post(draft(["a"], title="Not for b"))
    assert b.client.studies() == []
    with refused("no_such_study"):
        b.read(study)


def test_pages_join_up_and_end_at_the_head(monkeypatch, lead, a, b):
    study = lead.post(draft())
    finish(lead, [a, b])
    whole, cursor = a.read(study)
    monkeypatch.setattr(wire, "BATCH_BYTES", 1)
    assert len(list(a.client.feed(study.id))) == len(whole) == 8
    assert a.read(study) == (whole, cursor)
    assert a.client.studies()[0].cursor == cursor
    assert a.read(study, cursor) == ([], cursor)


def test_an_idle_poll_reads_no_document_and_hides_other_sites_private_steps(lead, a, b):
    lead.post(draft())
    b.work(lead), a.work(lead)
    before = a.client.studies()
    assert b.work(lead) == 2
    statements = []

    def record(connection, cursor, statement, *rest):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", record)
    try:
        assert a.client.studies() == before
    finally:
        event.remove(Engine, "before_cursor_execute", record)
    assert statements and not any("documents" in statement for statement in statements)
