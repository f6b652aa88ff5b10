"""The network's model from real agents and a real coordinator, which take turns in one process."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
from markupsafe import escape

import ipev
from ipev.formats.study_file import read_study
from ipev.lead import Lead
from ipev.lead.drafting import as_posted, workload
from ipev_agent.cdm.source import CdmSource
from ipev_agent.disclosure.masks import Masks
from ipev_agent.loop import Agent
from ipev_agent.steward import actions
from ipev_agent.steward.review import review
from ipev_agent.store.site import Site
from ipev_coordinator.operator.server import on_loopback
from ipev_coordinator.operator.setup import invite_lead
from ipev_coordinator.results import write_results
from ipev_coordinator.results.answers import answers
from ipev_coordinator.results.answers.doubts import doubts
from ipev_coordinator.results.tables.labels import number
from ipev_protocol.errors import IpevError
from ipev_protocol.releases.kinds import Summary
from ipev_protocol.releases.rounds import Offer
from ipev_protocol.trust.joining import Invitation
from tests.agent.tiny_cdm import (
    FIRST_PERSON,
    FRAIL,
    INDEX,
    MARKER,
    OUTCOME,
    RARE,
    TARGET,
    write_cdm,
    write_tables,
)
from tests.coordinator.results.builder import results_of
from tests.protocol import builders
from tests.protocol.builders import write_study
from tests.studies.network import patient_files
from tests.studies.tiny_study import PLAIN

STUDY = PLAIN + "models: [lasso, {federated_lasso: {rounds: 8}}]\ncontext: true\n"
PEOPLE = {"a": 700, "b": 1200, "c": 900, "d": 600}
MODEL = "event.federated_lasso.all.cv3_test.1.all_sites"


class Network:
    def __init__(self, folder, stack, text=STUDY, people=PEOPLE, policies=None, write=write_cdm):
        self.folder, self.sites, self.agents = folder, {}, {}
        stack.enter_context(on_loopback(folder / "coordinator"))
        stack.callback(lambda: [site.close() for site in self.sites.values()])
        self.lead = Lead.create(folder / "lead", invite_lead(folder / "coordinator", "lead"))
        for seed, (name, size) in enumerate(people.items()):
            source = CdmSource(location=str(write(folder / f"cdm-{name}", seed, size)))
            invitation = Invitation.from_code(self.lead.invite(name))
            policy = (policies or {}).get(name, {})
            self.lead.confirm(name, actions.join(folder / name, invitation, source, policy=policy))
            self.restart(name)
        self.post(text + f"sites: [{', '.join(people)}]\n")

    def restart(self, name):
        if name in self.sites:
            self.sites[name].close()
        self.sites[name] = Site(self.folder / name)
        self.agents[name] = Agent(self.sites[name], poll_seconds=0)

    def stored(self, name):
        return self.sites[name], actions.find_study(self.sites[name], "trial")

    def post(self, text):
        self.lead.post(read_study(write_study(self.folder, text)))
        self.approve()

    def approve(self):
        study = self.lead.study("trial")
        for name in study.sites:
            self.agents[name].take_turn()
            if not self.sites[name].objections(self.stored(name)[1]):
                actions.approve_study(*self.stored(name), study.version)

    def turn(self, names=None):
        return sum(self.agents[name].take_turn() for name in names or self.sites)

    def until(self, words):
        for _ in range(60):
            if words in self.lead.status("trial").overall:
                return
            self.turn()
        pytest.fail(self.lead.status("trial").overall)

    def finish(self):
        self.until("finished")
        return results_of(self.lead.documents("trial"))


@pytest.fixture
def network(tmp_path):
    with ExitStack() as stack:
        yield lambda **settings: Network(tmp_path, stack, **settings)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("federated")
    with ExitStack() as stack:
        network = Network(folder, stack)
        network.finish()
        return folder, write_results(network.lead.documents("trial"), folder / "out", formats=())


def joint(results):
    cells = results.metrics
    return cells[(cells["model"] == "federated_lasso") & ~cells["recalibrated"]]


def network_model(results, feature_set="all"):
    found = results.network.developments.items()
    return next(it for key, it in found if key.recipe == ("federated_lasso", feature_set))


def test_it_finds_the_coefficients_that_made_the_data(finished):
    """They are 1.3 for three codes and 0.04 a year, and the other codes have no effect."""
    terms = dict(network_model(finished[1]).model.coefficients)
    strong = [terms.pop(concept * 1000 + 102) for concept in (300, 301, 2_000_000_001)]
    assert strong == pytest.approx([1.2] * 3, abs=0.25)
    assert terms.pop(1002) == pytest.approx(0.04, abs=0.012)
    assert max(map(abs, terms.values()), default=0) < 0.25


def test_it_is_in_the_tables_the_heatmap_and_the_report(finished):
    folder, results = finished
    assert set(joint(results)["status"]) == {"ok"}
    assert set(joint(results)["held_out_difference_status"]) == {"ok"}
    assert results.matrix(model="federated_lasso").notna().sum().sum() == 2 * 4
    pooled = results.pooled.query("model == 'federated_lasso' and metric == 'auroc'")
    assert set(pooled["sites"]) == {4} and len(pooled) == 3
    lead = answers(results, results.view()).first[0]
    whole = results.metrics.query("rows == 'all' and feature_set == 'all' and not recalibrated")
    auroc = whole.pivot(index="validated_at", columns=["model", "developed_at"], values="auroc")
    gain = (auroc["federated_lasso", "other_sites"] - auroc["lasso", "other_sites"]).mean()
    assert {it.label: it.value for it in lead.strips[0].marks}["Sites' average"] == pytest.approx(
        gain
    )
    assert lead.headline.startswith("One model fitted across the network was")
    assert escape(lead.headline) in (folder / "out" / "report.html").read_text(encoding="utf-8")


def test_it_is_a_model_file_with_each_sites_recalibration(finished):
    folder, _ = finished
    files = {each.name for each in (folder / "out" / "models").glob("*federated*")}
    assert files == {f"{MODEL}.json", *(f"{MODEL}.recalibrated.{site}.json" for site in PEOPLE)}
    file = folder / "out" / "models" / f"{MODEL}.json"
    risks = ipev.load_model(file).predict(folder / "cdm-a", folder / "target.json")
    assert risks["risk"].between(0.005, 0.97).all() and len(risks) == PEOPLE["a"]
    text = (
        PLAIN
        + f"comparators: {{network: {json.dumps(str(file))}}}\nsites: [a, d, z]\nmodels: none\n"
    )
    later = read_study(write_study(folder, text, "later.yaml"))
    assert later.comparators["network"].model == network_model(finished[1]).model
    visits = {site: steps["validate"] for site, steps in workload(as_posted(later)).items()}
    assert visits == {"a": 0, "d": 0, "z": 1}


def test_no_patients_text_id_or_rare_code_leaves(finished):
    sent = [json.loads(each.payload) for each in finished[1].network.envelopes[1:]]
    assert {each["kind"] for each in sent} >= {"offer", "steer", "share", "conclude"}
    text = json.dumps([each["body"] for each in sent])
    assert not any(secret in text for secret in (MARKER, f"{RARE}102", str(FIRST_PERSON)[:7]))


def test_an_offers_count_is_one_that_the_summary_has_given(finished):
    found = finished[1].network
    described = {
        step.site: it.attrition[-1].events for step, it in found.finished("describe", Summary)
    }
    assert {step.site: it.events for step, it in found.finished("offer", Offer)} == described


def test_the_page_shows_the_networks_model_minus_each_sites_own(finished, page):
    folder, results = finished
    page.goto((folder / "out" / "report.html").as_uri())
    page.select_option("select[name=difference]", "true")
    gaps = joint(results).query("developed_at == 'all_sites'")["held_out_difference"]
    shown = page.locator(".heatmap tr", has_text="All sites").first.locator("button")
    assert shown.all_text_contents() == [number(gap, signed=True) for gap in gaps]


@pytest.mark.slow
def test_restarts_lose_nothing_and_the_same_data_give_the_same_model(network, finished):
    """With new keys, and so other masks. Each agent also loses the notes that it can make again."""
    restarting = network()
    while restarting.turn():
        for name in PEOPLE:
            restarting.restart(name)
        for notes in restarting.folder.glob("b/patient-data/*/rows/notes-*/totals-*"):
            notes.unlink()
    assert network_model(restarting.finish()) == network_model(finished[1])


def test_status_shows_the_round_and_who_is_awaited_and_a_removal_costs_a_restart(network):
    running = network()
    running.until("round 3 of 8")
    while running.turn("abc"):
        pass
    status = running.lead.status("trial")
    assert status.overall.endswith("of 8, and awaits d")
    assert "share event cv3_test round" in status.sites[3].doing
    running.post(STUDY + "sites: [a, b, c]\n")
    results = running.finish()
    assert set(joint(results)["status"]) == {"ok"}
    # These three were already a sum, which left d out, so its noise is kept.
    assert network_model(results).tuning["noise"] == pytest.approx(np.hypot(6**0.5, 3.8), abs=0.01)
    assert "not the usual 3" in " ".join(doubts(results, results.view()))


@pytest.mark.slow
def test_a_site_that_declines_in_mid_fit_costs_a_restart_and_keeps_no_notes(network):
    running = network()
    running.until("round 3 of 8")
    assert any("notes-" in str(each) for each in patient_files(running.folder / "c"))
    actions.reject_study(*running.stored("c"))
    results = running.finish()
    statuses = joint(results).set_index("validated_at")["status"]
    assert set(statuses.drop("c")) == {"ok"} and set(statuses["c"]) == {"declined"}
    assert "fitted without c" in " ".join(doubts(results, results.view()))
    assert patient_files(running.folder / "c") == []


@pytest.mark.slow
def test_wrong_masks_give_no_model(network, monkeypatch):
    hide = Masks.hide
    monkeypatch.setattr(Masks, "hide", lambda own, *given: hide(own, *given, own._site == "d"))
    results = network().finish()
    assert set(joint(results)["status"]) == {"masks_failed"}
    assert "did not cancel" in str(answers(results, results.view()).first[0].points)


def test_a_steward_approves_the_rounds_at_once_and_a_policy_can_refuse_them(network):
    policies = {"b": {"hold_releases": True}, "d": {"learners": ["lasso"]}}
    running, held = network(policies=policies), []
    assert "federated_lasso" in review(*running.stored("d"))["Against this site's policy"][0]
    actions.reject_study(*running.stored("d"))
    assert (
        "approves all of that fit's rounds" in review(*running.stored("b"))["What will leave"][-1]
    )
    while running.turn() or running.sites["b"].outbox.held(running.stored("b")[1]):
        site, stored = running.stored("b")
        held += (waiting := site.outbox.held(stored))
        actions.approve_releases(site, stored, waiting)
    kinds = {each.step.kind for each in held}
    assert {"offer", "conclude"} <= kinds and not kinds & {"steer", "share"}
    assert next(it for it in held if it.step.kind == "offer").basis.smallest_cell > 10
    assert network_model(running.finish()).tuning["noise"] == 3


@pytest.mark.slow
def test_a_site_that_begins_to_hold_in_mid_fit_is_asked_once(network):
    running = network()
    running.until("round 2 of 8")
    site, _ = running.stored("d")
    policy = site.settings.policy.model_copy(update={"hold_releases": True})
    site.folder.write_settings(site.settings.model_copy(update={"policy": policy}))
    held = []
    while running.turn() or site.outbox.held(running.stored("d")[1]):
        held += (waiting := site.outbox.held(running.stored("d")[1]))
        actions.approve_releases(*running.stored("d"), waiting)
    assert sum(each.step.kind == "share" for each in held) == 1


@pytest.mark.slow
def test_it_serves_several_problems_and_feature_sets_and_a_tiny_site(network):
    text = STUDY + "feature_sets: [all, local, union]\n"
    text += "risk_windows: {year: [1, 365], longer: [1, 450]}\n"
    text += "compare_features: {few: {analyses: [DemographicsAge, DemographicsGender]}}\n"
    results = network(text=text, people=PEOPLE | {"e": 40}).finish()
    cells = joint(results).query("risk_window == 'year'")
    assert set(cells["feature_set"]) == {"all", "union", "few"}
    assert set(cells.query("validated_at != 'e' and feature_set != 'few'")["status"]) == {"ok"}
    assert network_model(results, "union").tuning["noise"] == pytest.approx(3 * 2**0.5, abs=0.01)
    assert "e" in results.network.steps("conclude")[0].round.sums[0].members


@pytest.mark.slow
def test_the_same_cases_under_another_name_or_seed_draw_no_new_noise(network):
    text = STUDY.replace("{event: event.json}", "{event: event.json, twin: event.json}")
    running = network(text=text, people={"a": 700, "b": 900, "c": 600, "e": 30})
    statuses = joint(running.finish()).query("validated_at == 'a'").groupby("outcome")["status"]
    assert {name: set(own) for name, own in statuses} == {
        "event": {"ok"},
        "twin": {"fit_abandoned"},
    }
    running.post(STUDY.replace("seed: 3", "seed: 4") + "sites: [a, b, c, e]\n")
    offers = {step.site: step.code for step in running.finish().network.steps("offer")}
    # A refusal would prove that the small site has a case.
    assert offers == dict.fromkeys("abc", "fit_abandoned") | {"e": None}


@pytest.mark.slow
def test_a_site_with_wider_bands_gets_more_noise(network):
    results = network(people={"a": 2500, "b": 2000, "c": 2000}, policies={"c": {"k": 20}}).finish()
    assert network_model(results).tuning["noise"] == 6


@pytest.mark.slow
def test_risks_are_right_where_those_at_risk_have_many_entries(network, monkeypatch):
    monkeypatch.setattr(builders, "cohort", every_record)
    rules = "population: {first_exposure_only: false, remove_prior_outcome: false}"
    people = dict.fromkeys("abc", 3000)
    results = network(
        text=f"{STUDY}{rules}\n", people=people, write=write_repeated_entries
    ).finish()
    assert joint(results)["observed_expected"].mean() == pytest.approx(1, abs=0.1)


def every_record(concept, first_only=builders.cohort):
    definition, every = first_only(concept), {"Type": "All"}
    definition["PrimaryCriteria"]["PrimaryCriteriaLimit"] = every
    one_day = {"DateOffset": {"DateField": "StartDate", "Offset": 1}}
    return definition | {"QualifiedLimit": every, "ExpressionLimit": every, "EndStrategy": one_day}


def write_repeated_entries(folder, seed, people):
    random, person = np.random.default_rng(seed), FIRST_PERSON + np.arange(people)
    is_frail, records = random.random(people) < 0.3, []
    for day in range(0, -2400, -400):
        enters = is_frail | (day == 0)
        has_outcome = enters & (random.random(people) < np.where(is_frail, 0.25, 0.05))
        records += [(person[enters], TARGET, day), (person[has_outcome], OUTCOME, day + 20)]
        records.append((person[is_frail], FRAIL, day - 5))
    observed = np.full(people, INDEX - 3000), np.full(people, INDEX + 500)
    age, sex = random.integers(30, 85, people), random.choice([8507, 8532], people)
    return write_tables(folder, person, age, sex, observed, records)


def test_fewer_than_three_contributors_are_refused(tmp_path):
    text = STUDY + "sites: {a: {}, b: {}, c: {roles: [validate]}}\n"
    with pytest.raises(IpevError, match=r"needs 3 to 20 contributors.* has 2"):
        as_posted(read_study(write_study(tmp_path, text)))
