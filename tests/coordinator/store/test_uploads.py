"""The coordinator stores what the plan expects, once, and nothing else."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from ipev.lead import Lead
from ipev_client.client import Client, Unreachable
from ipev_coordinator.operator.server import free_port, on_loopback, serving
from ipev_coordinator.operator.setup import invite_lead
from ipev_coordinator.store import intake
from ipev_protocol.errors import Code
from ipev_protocol.planning import expectations
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.releases.opening import open_release
from ipev_protocol.trust.keys import load_key
from ipev_protocol.trust.signing import sign
from tests.coordinator.builders import PretendSite, cohort, contents, draft, finish, join
from tests.coordinator.databases import on_both_databases


@pytest.fixture
def study(lead, a, b):
    return lead.post(draft())


@on_both_databases
def test_a_study_runs_to_its_end_and_a_duplicate_counts_once(lead, study, a, b):
    finish(lead, [a, b])
    documents = lead.documents("demo")
    assert len(documents) == 1 + 2 * (1 + 2 + 2)
    own = [each for each in documents if each.signer == study.sites["a"].key]
    assert a.send(study, *own, *own) == ["stored"] * 10
    assert lead.documents("demo") == documents


def test_a_release_must_match_a_ready_step(study, a):
    describe, develop, _ = a.ready(study, Progress())
    for wrong in (
        a.release(study, describe, step="0" * 64),
        a.release(study, describe, attempt=2),
        a.release(study, describe, step=develop.digest),
    ):
        assert a.send(study, wrong) == ["unexpected"]
    assert a.send(study, a.release(study, describe)) == ["stored"]
    assert a.send(study, a.release(study, describe, k=20)) == ["unexpected"]


def test_a_site_writes_only_as_itself_and_for_this_study(study, a, b):
    step = b.ready(study, Progress())[0]
    honest = a.release(study, step)
    for wrong in (
        b.release(study, step),
        a.release(study, step, site="b"),
        a.release(study, step, lead="0" * 64),
        honest.model_copy(update={"payload": honest.payload.replace("505", "515")}),
        sign(study.model_copy(update={"version": 2}), a.key),
    ):
        assert a.send(study, wrong) == ["invalid"]


def test_a_batch_may_hold_a_step_and_those_that_follow_from_it(lead, a):
    study = lead.post(draft(["a"], feature_sets=["union"]))
    progress, releases = Progress(), []
    while steps := a.ready(study, progress):
        releases.append(a.release(study, steps[0]))
        progress.add(Receipt.of(open_release(releases[-1], study), releases[-1]))
    assert contents(releases) == ["a describe", "a propose", "a develop", "a develop"]
    assert a.send(study, releases[-1]) == ["unexpected"]
    assert a.send(study, *releases) == ["stored"] * 4


def test_a_failure_is_tried_again_only_after_the_leads_note(lead, study, a, b):
    step = a.ready(study, Progress())[0]
    assert a.send(study, a.release(study, step, Code.QUERY_FAILED)) == ["stored"]
    assert b.send(study, b.release(study, step, Code.TOO_FEW_PATIENTS)) == ["stored"]
    assert a.send(study, a.release(study, step, attempt=2)) == ["unexpected"]
    assert [failure.site for failure in lead.retry("demo")] == ["a"]
    assert lead.retry("demo") == []
    assert a.send(study, a.release(study, step, attempt=2)) == ["stored"]
    assert b.send(study, b.release(study, step, attempt=2)) == ["unexpected"]


def test_a_site_that_declined_is_asked_again_only_by_a_new_version(lead, study, a):
    describe, develop, _ = a.ready(study, Progress())
    assert a.send(study, a.release(study, describe)) == ["stored"]
    assert a.send(study, a.refusal(study, Code.QUERY_FAILED)) == ["unexpected"]
    assert a.send(study, a.refusal(study), a.release(study, develop)) == ["stored", "unexpected"]
    lead.post(draft(), ask_again=True)
    assert a.send(study, a.refusal(study, Code.POLICY_REFUSED)) == ["unexpected"]
    assert a.send(study, a.release(study, develop)) == ["stored"]


def test_only_the_current_versions_steps_are_taken(lead, study, a):
    describe, develop, _ = a.ready(study, Progress())
    assert a.send(study, a.release(study, describe)) == ["stored"]
    lead.post(draft(seed=1))
    assert a.send(study, a.release(study, develop)) == ["unexpected"]


@pytest.mark.parametrize("end", [{"withdrawn": True}, {"expires": date(2020, 1, 1)}])
def test_a_study_that_has_ended_takes_nothing_new(tmp_path, lead, study, a, end):
    first, second, _ = (a.release(study, step) for step in a.ready(study, Progress()))
    a.send(study, first)
    last = sign(
        study.model_copy(update=end | {"version": 2}), load_key(tmp_path / "cardio/lead.key")
    )
    lead.client.upload(study.id, [last])
    assert a.send(study, first, second) == ["stored", "unexpected"]


def test_the_coordinator_checks_amendments_for_itself(tmp_path, lead, study):
    swapped = {"a": study.sites["b"], "b": study.sites["a"]}
    for change in ({"version": 1, "seed": 5}, {"version": 3}, {"k": 20}, {"sites": swapped}):
        version = study.model_copy(update={"version": 2} | change)
        envelope = sign(version, load_key(tmp_path / "cardio/lead.key"))
        assert lead.client.upload(study.id, [envelope])[0].outcome == "unexpected"


def test_uploads_one_by_one_do_not_plan_the_study_each_time(monkeypatch, lead, a, b):
    lead.post(draft(outcomes={f"o{n}": cohort(n + 1) for n in range(5)}))
    a.work(lead), b.work(lead)
    plans = []
    plan = expectations.plan
    monkeypatch.setattr(expectations, "plan", lambda *given: plans.append(1) or plan(*given))
    study, progress = lead.progress("demo")
    outcomes = [a.send(study, a.release(study, step)) for step in a.ready(study, progress)]
    assert (outcomes, len(plans)) == ([["stored"]] * 10, 1)


@on_both_databases
def test_an_upload_that_fails_midway_leaves_no_trace(monkeypatch, lead, study, a):
    store = intake._Delivery._store
    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(intake._Delivery, "_store", lambda self: store(self) or 1 / 0)
        a.work(lead)
    assert contents(lead.documents("demo")) == ["study 1"]
    assert a.work(lead) == 3


@on_both_databases
def test_a_reader_misses_nothing_while_two_servers_take_the_same_uploads(folder, lead):
    sites = [join(lead, f"s{n}") for n in range(4)]
    outcomes = {f"o{n}": cohort(n + 1) for n in range(2)}
    study = lead.post(draft([site.name for site in sites], outcomes=outcomes))

    def work(site):
        return [site.send(study, site.release(study, s)) for s in site.ready(study, Progress())]

    with serving(folder, port=free_port()) as second, ThreadPoolExecutor(8) as pool:
        twins = [PretendSite(s.name, s.key, Client(f"http://{second}", s.key)) for s in sites]
        jobs = [pool.submit(work, site) for site in sites + twins]
        seen, cursor, working = [], 0, True
        while working:
            working = not all(job.done() for job in jobs)
            for page in lead.client.feed(study.id, cursor):
                seen += page.documents
                cursor = page.cursor
    assert [job.result() for job in jobs] == [[["stored"]] * 6] * 8
    assert len(seen) == len(set(seen)) == 1 + 4 * 6


def test_a_restart_keeps_everything_and_a_restore_can_be_made_good(tmp_path, folder):
    with on_loopback(folder) as first:
        lead = Lead.create(tmp_path / "lead", invite_lead(folder, "cardio"))
        sites = [join(lead, name) for name in "ab"]
        study = lead.post(draft())
    shutil.copytree(folder, tmp_path / "backup")
    with on_loopback(folder) as second:
        assert second == first
        sites[0].work(lead)
        _, cursor = sites[1].read(study)
        held = lead.documents("demo")
    with on_loopback(tmp_path / "backup"):
        assert {verdict.outcome for verdict in lead.resend("demo")} == {"stored"}
        sites[1].work(lead)
        assert contents(sites[1].read(study, cursor)[0]).count("b develop") == 2
        finish(lead, sites)
        assert lead.documents("demo")[:4] == held
        assert len(lead.documents("demo")) == 11


def test_a_loopback_coordinator_moves_when_its_port_is_taken(tmp_path, folder, address):
    shutil.copytree(folder, tmp_path / "copy")
    with on_loopback(tmp_path / "copy") as moved:
        assert moved != address
        assert Lead.create(tmp_path / "l", invite_lead(tmp_path / "copy", "cardio")).sites() == []
