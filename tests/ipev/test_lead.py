from datetime import UTC, date, datetime

import pytest
from sqlalchemy import func, update

from ipev.lead import Lead, following
from ipev_coordinator.status import summarise
from ipev_coordinator.store.tables import documents
from ipev_protocol.errors import Code, IpevError, Untrusted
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


def test_a_study_goes_on_without_a_silent_site(lead, a, b):
    lead.post(draft(feature_sets=["union"]))
    finish(lead, [a])
    first, second = summarise(*lead.progress("demo"))
    assert (first.doing, first.settled, first.total) == ("waiting for b", 3, 6)
    assert (second.doing, second.has_released) == ("describe hf", False)
    lead.post(draft(["a"], feature_sets=["union"]))
    assert a.work(lead) == 1
    assert [each.doing for each in summarise(*lead.progress("demo"))] == ["done"]


def test_a_failure_shows_at_its_site_and_explains_the_empty_cells_of_others(lead, a, b):
    study = lead.post(draft())
    b.send(study, b.release(study, b.ready(*lead.progress("demo"))[0], Code.CDM_INVALID))
    finish(lead, [a])
    first, second = summarise(*lead.progress("demo"))
    assert (first.doing, first.failures) == ("done, with empty cells: cdm_invalid at b", ())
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
    assert [each.doing for each in summarise(*later.progress("demo"))] == ["done", "done"]


def test_an_unknown_study_is_answered_with_the_known_ones(lead, a):
    lead.post(draft(["a"]))
    with pytest.raises(IpevError, match="Your studies: demo"):
        lead.progress("dmeo")
