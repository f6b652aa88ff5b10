from datetime import UTC, date, datetime, timedelta

import pytest
import time_machine
from sqlalchemy import func, update

from ipev.lead import Lead, amending, following
from ipev_coordinator.results.tables.network import verify
from ipev_coordinator.store.tables import documents
from ipev_protocol.errors import Code, IpevError, Untrusted
from ipev_protocol.transport import wire
from tests.coordinator.builders import contents, draft, finish, join


def test_a_version_is_posted_only_if_something_changed(tmp_path, lead, a, b):
    first = lead.post(draft())
    assert (first.expires - datetime.now(UTC).date()).days == 365
    assert Lead(tmp_path / "cardio").post(draft()) == first
    assert lead.post(draft([])) == first
    second = lead.post(draft(title="Better"))
    assert (second.version, second.expires) == (2, first.expires)


def test_contributors_are_frozen_unless_the_file_names_them(lead, a, b):
    join(lead, "late")
    assert lead.post(draft()).contributors == ("a", "b")
    assert lead.post(draft(["a", "b", "late"])).contributors == ("a", "b")
    assert lead.post(draft(["a", "late"])).contributors == ("a",)
    assert lead.post(draft(["a", "late"], contributors=["late"])).contributors == ("late",)


def test_k_and_keys_never_change_and_a_withdrawal_is_final(lead, a, b):
    lead.post(draft())
    with pytest.raises(IpevError, match="k is 10"):
        lead.post(draft(k=20))
    with pytest.raises(IpevError, match="has passed"):
        lead.post(draft(expires=date(2020, 1, 1)))
    lead.revoke("b")
    join(lead, "b")
    with pytest.raises(IpevError, match="key of b cannot change"):
        lead.post(draft())
    assert lead.withdraw("demo") == lead.withdraw("demo")
    with pytest.raises(IpevError, match="withdrawn"):
        lead.post(draft(["a"]))
    assert contents(lead.documents("demo")) == ["study 1", "study 2", "study 3"]


def test_a_revocation_leaves_studies_that_have_ended_as_they_are(lead, a, b):
    today = datetime.now(UTC)
    for name in ("finished", "withdrawn", "expired", "running"):
        lead.post(draft(name=name, expires=today.date() if name == "expired" else None))
        b.work(lead, name)
    finish(lead, [a, b], "finished")
    lead.withdraw("withdrawn")
    before = {name: lead.documents(name) for name in ("finished", "withdrawn", "expired")}
    with time_machine.travel(today + timedelta(days=2)):
        assert [each.name for each in lead.revoke("b")] == ["running"]
        assert len(b.client.listing().closed) == 3
    assert {name: lead.documents(name) for name in before} == before
    assert lead.status("finished").overall == "finished"


def test_a_revoked_site_leaves_a_finished_study_with_its_next_change(lead, a, b):
    first = lead.post(draft())
    finish(lead, [a, b])
    lead.revoke("b")
    assert lead.post(draft([])) == first
    with pytest.raises(IpevError, match="b is not confirmed"):
        lead.post(draft())
    assert list(lead.post(draft([], title="More")).sites) == ["a"]


def test_an_earlier_version_is_untouched_by_what_came_later(lead, a, b):
    study = lead.post(draft())
    b.send(study, b.release(study, b.ready(*lead.progress("demo"))[0], Code.CDM_INVALID))
    finish(lead, [a])
    first = lead.documents("demo")
    lead.post(draft(["a", "b", (late := join(lead, "late")).name]))
    lead.retry("demo")
    finish(lead, [a, b, late])
    earlier = verify(lead.documents("demo"), lead.key, version=1)
    assert (earlier.study, earlier.envelopes) == (study, first)
    with pytest.raises(IpevError, match=r"no version 3\. Choose from: 1, 2"):
        verify(lead.documents("demo"), version=3)


def test_a_study_goes_on_without_a_silent_site(lead, a, b):
    lead.post(draft(feature_sets=["union"]))
    finish(lead, [a])
    first, second = lead.status("demo").sites
    assert (first.doing, first.left, len(first.steps)) == ("waiting for b", 3, 6)
    assert second.doing.startswith("waiting for approval since")
    lead.post(draft(["a"], feature_sets=["union"]))
    assert a.work(lead) == 1
    assert [each.doing for each in lead.status("demo").sites] == ["done"]


def test_a_failure_shows_at_its_site_and_explains_the_empty_cells_of_others(lead, a, b):
    study = lead.post(draft())
    b.send(study, b.release(study, b.ready(*lead.progress("demo"))[0], Code.CDM_INVALID))
    finish(lead, [a])
    first, second = lead.status("demo").sites
    assert (first.doing, first.failures) == ("done, with empty cells: cdm_invalid at b", [])
    assert [step.label for step in second.failures] == ["describe hf"]


def test_a_release_that_the_coordinator_changed_is_refused(database, lead, a, b):
    lead.post(draft())
    a.work(lead)
    with database.writing() as connection:
        flattering = func.replace(documents.c.payload, "0.7123", "0.9123")
        connection.execute(update(documents).values(payload=flattering))
    with pytest.raises(Untrusted, match="bad_signature"):
        lead.documents("demo")


def test_a_release_is_fetched_and_verified_once(monkeypatch, tmp_path, lead, a, b):
    lead.post(draft())
    finish(lead, [a, b])
    held = lead.documents("demo")
    monkeypatch.setattr(following, "open_release", None)
    later = Lead(tmp_path / "cardio")
    assert later.documents("demo") == held
    assert [each.doing for each in later.status("demo").sites] == ["done", "done"]


def test_an_unknown_study_is_answered_with_the_known_ones(lead, a):
    lead.post(draft(["a"]))
    with pytest.raises(IpevError, match="Your studies: demo"):
        lead.progress("dmeo")


def test_a_new_version_waits_for_approval_until_a_site_says_otherwise(lead, a, b):
    lead.post(draft())
    finish(lead, [a, b])
    study = lead.post(draft(seed=1))
    a.client.listing({study.id: 1})
    posted = f"waiting for approval since {datetime.now(UTC):%Y-%m-%d}"
    assert all(each.doing.startswith(posted) for each in lead.status("demo").sites)
    assert lead.status("demo").state == "waiting for approval"
    a.client.listing({study.id: 2})
    b.work(lead)  # It never polls, as if it carried files.
    assert [each.doing for each in lead.status("demo").sites] == ["describe hf", "waiting for a"]


def test_the_lead_reads_which_site_needs_which_release(monkeypatch, lead, a, b):
    carried = join(lead, "carried")
    a.client.listing()
    b.client.call("/studies", wire.StudyList)  # As the first release polls.
    monkeypatch.setattr(amending, "release_needed", lambda _: "0.2")
    lead.post(draft([site.name for site in (a, b, carried)]))
    new, old, unknown = (each.doing for each in lead.status("demo").sites)
    assert "ipev" not in new
    assert old == "runs ipev 0.1: ask it to upgrade to ipev 0.2 or later"
    assert unknown.endswith("it has not said whether it runs ipev 0.2 or later")


def test_a_new_version_asks_again_for_a_release_only_where_a_site_can_answer(lead, a, b):
    carried = join(lead, "carried")
    study = lead.post(draft(["a", "b", "carried"]))
    a.client.listing()
    b.client.call("/studies", wire.StudyList)
    for site in (a, b, carried):
        site.send(study, site.release(study, site.ready(*lead.progress("demo"))[0], Code.DECLINED))
    assert lead.retry("demo") == []
    lead.post(draft([]), ask_again=True)
    states = [each.steps[0].state for each in lead.status("demo").sites]
    assert states == ["ready", "failed", "failed"]
    assert [each.site for each in lead.ask_again("demo", ["carried"])] == ["carried"]
    assert [each.site for each in lead.kept_back("demo")] == ["b"]


def test_follow_up_is_counted_unless_that_would_shut_a_site_out(lead, a, b):
    a.client.listing()
    waiting = lead.post(draft(name="waiting"))
    assert (waiting.follow_up, waiting.needs_ipev) == (None, "0.1")
    assert "follow_up: true" in " ".join(amending.surprises([], waiting))
    b.client.listing()
    assert lead.post(draft(name="waiting")) == waiting
    assert lead.post(draft()).follow_up
    assert lead.post(draft(name="refused", follow_up=False)).needs_ipev == "0.1"


def test_a_version_that_splits_people_anew_says_so(lead, a, b):
    first = lead.post(draft())
    windows = {"1y": {}, "2y": {"risk_window": [1, 730]}}
    second = lead.post(draft(risk_windows=windows))
    assert "fitted again" in " ".join(amending.surprises([first], second))
    assert "fitted again" not in " ".join(amending.surprises([second], second))
