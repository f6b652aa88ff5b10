"""A real agent and a real coordinator, when a study goes away or a trouble comes."""

import ssl
from datetime import timedelta

import pytest
import requests
import time_machine
from typer.testing import CliRunner

from ipev.cli.agent import app
from ipev_agent.cdm.source import CdmSource
from ipev_agent.loop import Agent
from ipev_agent.steps.runner import StepRunner
from ipev_agent.steward import actions
from ipev_agent.store import inbox
from ipev_agent.store.settings import Policy
from ipev_agent.store.site import open_site
from ipev_agent.transport import exchange
from ipev_agent.transport.exchange import client_for
from ipev_client.client import Client, Unreachable
from ipev_coordinator.store.members import revoke_lead
from ipev_protocol.errors import Code, IpevError, PassingTrouble, Trouble, Untrusted
from ipev_protocol.planning.plan import plan
from ipev_protocol.planning.progress import Progress
from ipev_protocol.releases.kinds import Failure
from ipev_protocol.transport.wire import SiteList
from ipev_protocol.trust.joining import Invitation
from tests.coordinator.browser import signed_in
from tests.coordinator.builders import contents, draft


def enrol(folder, lead):
    invitation = Invitation.from_code(lead.invite("a"))
    source = CdmSource(location=str(folder.parent))
    lead.confirm("a", actions.join(folder, invitation, source, policy={}))


@pytest.fixture
def site(tmp_path, lead):
    enrol(tmp_path / "agent", lead)
    with open_site(tmp_path / "agent") as site:
        yield site


def command(site, *words):
    folder = ["--folder", str(site.folder.path)]
    return CliRunner().invoke(app, [*words, *folder], catch_exceptions=False).output


def with_rows_and_an_unsent_release(site, study):
    command(site, "approve", study.id, "--version", "1")
    rows = site.folder.snapshot(study.id) / "rows"
    rows.mkdir(parents=True)
    with site.database:
        step = plan(study, "a", Progress())[0]
        site.outbox.submit(site.inbox.study(study.id), step, Failure(code=Code.TOO_FEW_PATIENTS))
    return rows


def test_a_site_that_is_removed_unannounced_deletes_its_rows_until_it_comes_back(site, lead, b):
    study = lead.post(draft())
    rows = with_rows_and_an_unsent_release(site, study)
    lead.post(draft(["b"], title="Not for a"))
    Agent(site).run(until_idle=True)
    assert not rows.exists()
    assert "version 1: closed to this site" in command(site, "review")
    lead.post(draft())
    assert "version 3: waiting for your approval" in command(site, "review")


def test_the_rows_of_a_revoked_leads_study_are_deleted(site, lead, database):
    rows = with_rows_and_an_unsent_release(site, lead.post(draft(["a"])))
    revoke_lead(database, "cardio")
    Agent(site).run(until_idle=True)
    assert not rows.exists()


def test_a_release_that_has_nowhere_to_go_holds_up_no_other_study(site, lead, b):
    for study in [lead.post(draft(name=name)) for name in ("first", "second")]:
        command(site, "approve", study.name, "--version", "1")
    for stored in site.inbox.studies():
        with site.database:
            step = plan(stored.study, "a", Progress())[0]
            site.outbox.submit(stored, step, Failure(code=Code.TOO_FEW_PATIENTS))
    lead.post(draft(["b"], name="first"))
    (membership,) = site.settings.memberships
    exchange.send(site, membership, exchange.client_for(site, membership))
    assert contents(lead.documents("second")) == ["study 1", "a describe"]


def test_a_withdrawal_is_noticed_while_sending_fails(site, lead, monkeypatch):
    def send(*_):
        raise IpevError("The proxy refuses uploads.")

    rows = with_rows_and_an_unsent_release(site, lead.post(draft(["a"])))
    monkeypatch.setattr(exchange, "send", send)
    agent = Agent(site)
    agent.take_turn()
    lead.withdraw("demo")
    agent.take_turn()
    assert not rows.exists()


def test_a_version_that_could_not_be_read_is_fetched_again_after_an_upgrade(
    site, lead, monkeypatch
):
    open_study = inbox.open_heading

    def older_reader(*arguments):
        if (study := open_study(*arguments)).version > 1:
            raise Untrusted("invalid_content", "An unknown field.")
        return study

    lead.post(draft(["a"]))
    command(site, "review")
    lead.post(draft(["a"], title="Newer"))
    with monkeypatch.context() as patch:
        patch.setattr(inbox, "open_heading", older_reader)
        assert "demo, version 1" in command(site, "review")
    assert "demo, version 2" in command(site, "review")


def test_with_two_leads_review_gives_commands_that_work_and_leave_tells_one(site, lead, other_lead):
    enrol(site.folder.path, other_lead)
    for each in (lead, other_lead):
        each.post(draft(["a"]))
    for line in command(site, "review").splitlines():
        if line.startswith("To approve"):
            command(site, *line.split()[4:])
    command(site, "leave", "renal")
    assert "approved (from cardio)" in command(site, "review")
    assert contents(lead.documents("demo")) == ["study 1"]
    assert contents(other_lead.documents("demo")) == ["study 1", "a consent"]


def held_up_by(trouble, site, lead, monkeypatch):
    def take(*_):
        raise PassingTrouble(trouble, "The test says so.")

    monkeypatch.setattr(StepRunner, "take", take)
    lead.post(draft(["a"]))
    command(site, "approve", "demo", "--version", "1")
    with pytest.raises(PassingTrouble):
        Agent(site).run(until_idle=True)


def test_the_lead_sees_that_a_site_waits_and_why(site, lead, monkeypatch):
    held_up_by(Trouble.DISK_FULL, site, lead, monkeypatch)
    status = lead.status("demo")
    assert status.overall.endswith("waiting for a") and not status.failures
    assert status.sites[0].doing == "waiting: its disk is full"
    page = signed_in(lead).get(f"{lead.client.address}/studies/{status.study.id}")
    assert "waiting: its disk is full" in page.text

    with monkeypatch.context() as patch, pytest.raises(IpevError, match="clock"):
        patch.setattr("ipev_coordinator.http.authentication.CLOCK_SKEW", timedelta(seconds=-1))
        client_for(site, site.settings.memberships[0]).listing()
    assert "its clock" in lead.status("demo").sites[0].doing
    command(site, "review")
    assert not lead.status("demo").troubled


def test_a_coordinator_that_knows_of_no_waiting_is_still_polled(site, lead, monkeypatch):
    call = Client.call

    def to_an_earlier_one(*arguments, waiting=None, **query):
        return call(*arguments, **query, unknown_to_it=waiting)

    monkeypatch.setattr(Client, "call", to_an_earlier_one)
    held_up_by(Trouble.CDM_BUSY, site, lead, monkeypatch)
    assert site.clock_agrees == {lead.study("demo").lead: True}


def with_policy(site, **limits):
    site.folder.write_settings(site.settings.model_copy(update={"policy": Policy(**limits)}))
    site.inbox.settings = site.folder.read_settings()


def test_the_lead_reads_which_study_a_policy_refuses_for_as_long_as_it_does(site, lead):
    def approvals():
        agent.take_turn()
        return [lead.status(name).sites[0].approval for name in ("forest", "lasso")]

    agent = Agent(site)
    with_policy(site, learners=["lasso"])
    study = lead.post(draft(["a"], name="forest", models=["random_forest"]))
    lead.post(draft(["a"], name="lasso"))
    assert approvals() == ["against its policy", "not yet"]
    assert lead.status("forest").state == "held up"
    # An earlier lead does not ask, and would refuse the field.
    assert "objecting" not in lead.client.call("/sites", SiteList, study=study.id).model_dump_json()

    with_policy(site)
    agent = Agent(site)  # It remembers nothing of what it told.
    assert approvals() == ["not yet", "not yet"]
    command(site, "approve", "lasso", "--version", "1")
    with_policy(site, max_models_developed=0)
    assert approvals() == ["against its policy", "against its policy"]
    lead.post(draft(["a"], name="forest", models=[]))
    assert lead.status("forest").sites[0].approval == "not yet"


def test_a_coordinator_that_knows_of_no_objections_serves_site_and_lead(site, lead, monkeypatch):
    call, paths = Client.call, []

    def to_an_earlier_one(client, path, *arguments, objecting=None, **query):
        paths.append(path := path.replace("objections", "unknown"))
        return call(client, path, *arguments, **query, unknown_to_it=objecting)

    monkeypatch.setattr(Client, "call", to_an_earlier_one)
    with_policy(site, max_models_developed=0)
    lead.post(draft(["a"]))
    agent = Agent(site)
    agent.run(until_idle=True), agent.run(until_idle=True)
    assert sum(path.endswith("unknown") for path in paths) == 1
    assert lead.status("demo").state == "waiting for approval"


def test_a_certificate_that_seems_expired_casts_doubt_on_the_clock(site, lead, monkeypatch):
    def out_of_date(*_, **__):
        error = ssl.SSLCertVerificationError()
        error.verify_code, error.verify_message = 10, "certificate has expired"
        raise requests.exceptions.SSLError from error

    study = lead.post(draft(["a"]))
    rows = with_rows_and_an_unsent_release(site, study)
    with time_machine.travel(study.expires + timedelta(days=2)):
        with monkeypatch.context() as patch:
            patch.setattr(requests.Session, "request", out_of_date)
            Agent(site).take_turn()
        assert rows.exists()
        Agent(site).take_turn()
    assert not rows.exists()


def test_a_restored_folder_learns_from_the_coordinator_what_had_left(site, lead, tmp_path):
    study = lead.post(draft(["a"]))
    command(site, "backup", str(tmp_path / "backup"))
    with_rows_and_an_unsent_release(site, study)
    command(site, "reject", "demo")
    command(site, "review")
    left = {each.digest for each in lead.documents("demo") if each.type == "release"}
    with open_site(tmp_path / "backup") as restored:
        assert "consent, recovered" in command(restored, "ledger")
        assert {each.envelope.digest for each in restored.ledger.entries() if each.study} == left
        assert restored.inbox.study(study.id).ended == "rejected by this site"


def test_no_first_extract_is_made_until_the_coordinator_has_answered(site, lead, monkeypatch):
    def away(*_):
        raise Unreachable("The test says so.")

    lead.post(draft(["a"]))
    command(site, "approve", "demo", "--version", "1")
    monkeypatch.setattr(Client, "listing", away)
    monkeypatch.setattr(StepRunner, "take", lambda *_: pytest.fail("It took a step."))
    assert not Agent(site).take_turn()
