"""Stewards, the lead and restarts act in any order, on real agents and a real coordinator.

Only the numbers are invented. The machine keeps its own record of who consented to what.
"""

import random
from contextlib import ExitStack, closing, suppress

import pytest

from ipev.lead import Lead
from ipev_agent.cdm.source import CdmSource
from ipev_agent.loop import Agent
from ipev_agent.steps.runner import StepRunner
from ipev_agent.steward import actions
from ipev_agent.store.site import Site
from ipev_agent.transport import exchange
from ipev_client.client import Client, Unreachable
from ipev_coordinator.operator.server import on_loopback
from ipev_coordinator.operator.setup import invite_lead
from ipev_coordinator.store.database import Database
from ipev_coordinator.store.intake import Intake
from ipev_protocol.errors import Code, IpevError, StepError
from ipev_protocol.planning.plan import plan
from ipev_protocol.releases.opening import open_release
from ipev_protocol.trust.joining import Invitation
from tests.coordinator.builders import draft
from tests.coordinator.results.builder import Inventor, results_of

SITES = "ab"
AMENDMENTS = {"seed": [0, 1], "table1": [{}, {"asthma": [317009]}], "title": ["", "Renamed"]}


def outline(steps):
    return [(step.label, step.state, step.code, step.digest) for step in steps]


class Machine:
    def __init__(self, folder, stack, monkeypatch, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.serving = stack.enter_context(ExitStack())
        self.serving.enter_context(on_loopback(folder / "coordinator"))
        self.lead = Lead.create(folder / "lead", invite_lead(folder / "coordinator", "lead"))
        self.sites, self.agents = {}, {}
        stack.callback(lambda: [site.close() for site in self.sites.values()])
        for name in SITES:
            invitation = Invitation.from_code(self.lead.invite(name))
            source = CdmSource(location=str(folder))
            self.lead.confirm(name, actions.join(folder / name, invitation, source, policy={}))
            self.restart_agent(name)
        self.settings = {"feature_sets": ["union"], "context": True}
        self.study = self.lead.post(draft(**self.settings))

        self.approved = dict.fromkeys(SITES, 0)
        self.needs_a_word, self.let_go, self.kept_back = set(), set(), set()
        self.failure_rate, self.uploads_fail = 0, False
        upload = Client.upload
        monkeypatch.setattr(StepRunner, "take", lambda runner, step, *_: self.take(runner, step))
        monkeypatch.setattr(StepRunner, "basis", lambda *_: None)
        monkeypatch.setattr(Client, "upload", lambda *given: self.watched(upload, *given))

    def take(self, runner, step):
        assert self.approved[step.site] == self.study.version, "It ran without approval."
        holds = self.sites[step.site].settings.policy.hold_releases
        if holds or (step.site, step.digest) in self.kept_back:
            self.needs_a_word.add((step.site, step.digest, step.attempt))
        else:  # A rejection may have discarded the held one.
            self.needs_a_word.discard((step.site, step.digest, step.attempt))
        if self.random.random() < self.failure_rate:
            raise StepError(Code.QUERY_FAILED, "The test says so.")
        return Inventor(runner.study, predictors=2).body(step)

    def watched(self, upload, client, study_id, envelopes):
        releases = [open_release(each, self.study) for each in envelopes if each.type == "release"]
        if releases and self.uploads_fail:
            raise Unreachable("The test says so.")
        for each in releases:
            if each.kind != "consent":
                assert self.approved[each.site] == self.study.version, "It left without approval."
            is_refusal = getattr(each.body, "code", None) == Code.DECLINED
            answer = (each.site, each.step, each.attempt)
            assert is_refusal or answer not in self.needs_a_word or answer in self.let_go
        verdicts = upload(client, study_id, envelopes)
        assert {each.outcome for each in verdicts} == {"stored"}, "It left, and cannot count."
        return verdicts

    def stored(self, name):
        site = self.sites[name]
        (membership,) = site.settings.memberships
        exchange.fetch(site, membership, exchange.client_for(site, membership))
        site.delete_what_has_ended()
        return site, actions.find_study(site, "demo")

    def some_held(self, name, share):
        site, stored = self.stored(name)
        held = [each for each in site.outbox.held(stored) if self.random.random() < share]
        return site, stored, held, [open_release(each.envelope, stored.study) for each in held]

    def approve(self, name):
        with suppress(IpevError):  # It has rejected this version.
            actions.approve_study(*self.stored(name), self.study.version)
            self.approved[name] = self.study.version

    def reject(self, name):
        actions.reject_study(*self.stored(name))
        self.approved[name] = 0

    def hold(self, name):
        site = self.sites[name]
        policy = site.settings.policy.model_copy(
            update={"hold_releases": self.random.random() < 0.7}
        )
        site.folder.write_settings(site.settings.model_copy(update={"policy": policy}))
        site.reload_settings()

    def approve_releases(self, name, share=0.7):
        site, stored, held, releases = self.some_held(name, share)
        with suppress(IpevError):  # The version is not approved.
            actions.approve_releases(site, stored, held)
            self.let_go.update((name, each.step, each.attempt) for each in releases)

    def reject_releases(self, name):
        site, stored, held, releases = self.some_held(name, 0.4)
        actions.withhold_releases(site, stored, held)
        self.kept_back.update((name, each.step) for each in releases)

    def work(self, name):
        return self.agents[name].take_turn()

    def fail_steps(self, _):
        self.failure_rate = self.random.choice([0, 0.3])

    def fail_uploads(self, _):
        self.uploads_fail = self.random.random() < 0.4

    def amend(self, _=None):
        key = self.random.choice(list(AMENDMENTS))
        self.settings[key] = self.random.choice(AMENDMENTS[key])
        self.study = self.lead.post(draft(**self.settings), ask_again=True)

    def retry(self, _=None):
        self.lead.retry("demo")

    def restart_agent(self, name):
        if name in self.sites:
            self.sites[name].close()
        self.sites[name] = Site(self.folder / name)
        self.agents[name] = Agent(self.sites[name], poll_seconds=0)

    def restart_coordinator(self, _):
        self.serving.close()
        self.serving.enter_context(on_loopback(self.folder / "coordinator"))
        self.lead = Lead(self.folder / "lead")
        for name in SITES:
            self.restart_agent(name)

    def assert_all_agree(self):
        with closing(Database(self.folder / "coordinator")) as database:
            (*_, study), progress = Intake(database).history_of(self.study.id)
        report = results_of(self.lead.documents("demo")).network.steps()
        for name in SITES:
            expected = outline(plan(study, name, progress))
            assert sorted(outline(step for step in report if step.site == name)) == sorted(expected)
            site, stored = self.stored(name)
            if not site.ledger.undelivered(study.lead):
                assert outline(site.inbox.steps(stored)) == expected
        approving = tuple(name for name in SITES if self.approved[name] == study.version)
        for name in SITES:
            self.stored(name)
        assert sorted(self.lead.site_list(study).standing.approved) == sorted(approving)

    def settle(self):
        """Everyone says yes, until nothing moves."""
        self.failure_rate, self.uploads_fail, before = 0, False, None
        while before != (before := len(self.lead.documents("demo"))):
            self.retry()
            for name in SITES:
                self.approve(name)
                self.work(name)
                self.approve_releases(name, share=1)
                self.work(name)


RULES = {
    Machine.work: 8,
    Machine.approve: 6,
    Machine.hold: 2,
    Machine.approve_releases: 3,
    Machine.reject_releases: 3,
    Machine.amend: 2,
    Machine.retry: 1,
    Machine.fail_steps: 1,
    Machine.fail_uploads: 1,
    Machine.reject: 0.5,
    Machine.restart_agent: 1,
    Machine.restart_coordinator: 0.5,
}


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]
)
def test_all_agree_and_nothing_leaves_without_consent(tmp_path, monkeypatch, seed):
    with ExitStack() as stack:
        machine = Machine(tmp_path, stack, monkeypatch, seed)
        machine.hold("a")
        for rule in machine.random.choices(list(RULES), list(RULES.values()), k=60):
            rule(machine, machine.random.choice(SITES))
            machine.assert_all_agree()
        machine.settle()
        # One version asks again those who rejected the study. What they kept back shows only then.
        for _ in range(2):
            machine.amend()
            machine.settle()
        machine.assert_all_agree()
        assert set(results_of(machine.lead.documents("demo")).metrics["status"]) == {"ok"}
