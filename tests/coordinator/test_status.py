"""A study in each state, as the terminal and the pages tell it."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from typer.testing import CliRunner

from ipev.cli import app
from ipev.lead.drafting import as_posted
from ipev_coordinator.status.codes import CODES
from ipev_coordinator.status.versions import changes
from ipev_protocol.errors import Code
from ipev_protocol.transport import wire
from tests.coordinator.browser import signed_in
from tests.coordinator.builders import cohort, draft, finish

RESULTS, RETRY = "ipev study results demo", "ipev study retry demo"
POST = "ipev study post STUDY.yaml"


@pytest.fixture
def story(tmp_path, lead):
    """The state, whom to contact and what to type, once both tellings are found to hold them."""

    def tell():
        status = lead.status("demo")
        printed = CliRunner().invoke(app, ["study", "status", "--folder", str(tmp_path / "cardio")])
        page = signed_in(lead).get(f"{lead.client.address}/studies/{status.study.id}").text
        shown = html.unescape(re.sub("<[^>]*>", "", re.sub("</?code>", "`", page)))
        contact = [site for each in status.advice for site in each.contact]
        commands = [command for each in status.advice for command in each.commands]
        said = [*status.notes, *commands, *(each.words for each in status.advice)]
        said += [gap.meaning for gap in status.gaps] + [site.doing for site in status.sites]
        for text in (printed.output, shown):
            assert [words for words in said if words not in text] == []
            assert status.state in text.lower() and ("Contact" in text) == bool(contact)
        return status.state, contact, commands

    return tell


def answer(lead, site, code, kind="describe"):
    study, progress = lead.progress("demo")
    steps = [step for step in site.ready(study, progress) if step.kind == kind]
    site.send(study, *(site.release(study, step, code) for step in steps))


def test_from_approval_to_the_end_and_past_the_end_date(story, lead, a, b):
    study = lead.post(draft())
    assert story() == ("waiting for approval", ["a", "b"], [])
    a.client.listing({study.id: 1})
    assert story() == ("running", ["b"], [])
    b.client.listing({study.id: 1})
    assert story() == ("running", [], [f"{RESULTS} --wait"])
    a.work(lead)
    with time_machine.travel(timedelta(hours=3)):
        assert story() == ("held up", ["b"], [])
    finish(lead, [a, b])
    assert story() == ("finished", [], [RESULTS])
    with time_machine.travel(timedelta(days=400)):
        assert story() == ("finished", [], [RESULTS])


def test_a_study_with_only_counts_has_failed_and_one_with_a_model_has_gaps(story, lead, a, b):
    lead.post(draft())
    answer(lead, a, None), answer(lead, a, Code.OUT_OF_MEMORY, "develop")
    answer(lead, b, Code.TOO_FEW_PATIENTS)
    assert story() == ("failed", ["a"], [RETRY, RESULTS])
    lead.retry("demo")
    finish(lead, [a])
    assert story() == ("finished with gaps", [], [RESULTS])
    assert lead.status("demo").overall == "finished with gaps: no result for 7 of 10 steps"


def test_a_study_that_only_counts_needs_no_model(story, lead, a, b):
    lead.post(draft(models=[]))
    answer(lead, a, None), answer(lead, b, Code.DECLINED)
    assert story() == ("finished with gaps", ["b"], [f"{RETRY} --kept-back --site b", RESULTS])


def test_a_study_that_all_declined_is_asked_again_by_a_new_version(story, lead, a, b):
    study = lead.post(draft())
    a.send(study, a.refusal(study)), b.send(study, b.refusal(study, Code.POLICY_REFUSED))
    assert story() == ("declined", ["a", "b"], [f"{POST} --ask-again"] * 2)
    lead.post(draft(), ask_again=True)
    assert story()[0] == "waiting for approval"
    assert lead.status("demo").notes == [
        "Version 2 changed no setting.",
        f"For an earlier version's results, add `--version N` to `{RESULTS}`.",
    ]


def test_a_study_that_has_ended_asks_nothing_of_any_site(story, lead, a, b):
    lead.post(draft(expires=datetime.now(UTC).date()))
    answer(lead, b, Code.CDM_INVALID)
    assert story() == ("waiting for approval", ["a", "b"], [RETRY])
    with time_machine.travel(timedelta(days=2)):
        assert story() == ("expired", [], [POST])
        assert not lead.status("demo").is_running
    lead.withdraw("demo")
    assert story() == ("withdrawn", [], [])


def test_a_revoked_site_is_named_before_and_after_it_leaves(story, lead, a, b):
    lead.post(draft())
    a.work(lead)
    lead.client.call("/revocations", wire.Done, wire.Revocation(site="b"))  # And then cut short.
    assert story() == ("held up", [], ["ipev site revoke b"])
    lead.revoke("b")
    assert story()[0] == "finished"
    assert lead.status("demo").notes == [
        "Version 2 changed sites, contributors.",
        "b was revoked, and left with version 2. It had released no result.",
    ]


def test_a_site_that_left_is_reported_by_the_version_that_has_its_results(lead, a, b):
    lead.post(draft())
    a.work(lead), b.work(lead), a.work(lead)
    second = lead.post(draft(thresholds=[0.1]))
    b.send(second, b.refusal(second))
    assert lead.status("demo").sites[1].doing == "declined this version"
    lead.revoke("b")
    assert lead.status("demo").notes[-1].endswith(f"is in `{RESULTS} --version 1`.")


def test_a_revoked_site_is_not_asked_to_try_again(story, lead, a, b):
    lead.post(draft())
    answer(lead, b, Code.CDM_INVALID)
    finish(lead, [a])
    lead.revoke("b")
    assert lead.retry("demo") == []
    assert story() == ("finished with gaps", [], [RESULTS])
    assert "b was revoked" in lead.status("demo").notes[0]


def test_every_code_is_explained_and_each_that_can_be_retried_has_a_remedy():
    assert all(CODES[code].meaning for code in Code)
    assert all(CODES[code].ask or CODES[code].change for code in Code if code.may_retry)


def test_changes_name_each_setting_even_in_a_long_list_or_by_order():
    def changed(before, after):
        return changes(as_posted(draft(**before)), as_posted(draft(**after)))

    window = {"seed": 3, "population": {"risk_window": [1, 730]}}
    assert changed({}, window) == {
        "population.risk_window": (["1, 365"], ["1, 730"]),
        "seed": (["0"], ["3"]),
    }
    assert changed({}, {"models": ["naive_bayes"]}) == {"models": (["lasso"], ["naive_bayes"])}
    lists = ({"features": {"excluded_concepts": [*range(1, 500), last]}} for last in (600, 601))
    assert list(changed(*lists)) == ["features.excluded_concepts"]
    one, two = {"one": cohort(1)}, {"two": cohort(2)}
    assert changed({"outcomes": one | two}, {"outcomes": two | one})
    assert "concept" in str(changed({}, {"target": cohort(7)})["target"].now).lower()
