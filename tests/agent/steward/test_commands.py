import json
import sqlite3
from contextlib import closing

import pytest

from ipev_protocol.errors import Code, IpevError
from ipev_protocol.trust.signing import fingerprint, sign
from tests.protocol.builders import cohort, key_of, roster
from tests.protocol.test_versions import later


def words(text):
    return " ".join(text.split())


def test_review_says_who_asks_what_leaves_and_who_sees_it(carried, agent):
    posted = carried.post(title="[bold]Frailty[/bold] <b>", feature_sets=["union"])
    shown = words(agent("review"))
    for expected in (
        "trial, version 1: waiting for your approval",
        fingerprint(posted.lead),
        "Title: [bold]Frailty[/bold] <b>",
        "to day 365 after they enter the group: event",
        "records to this machine: gender, age in years, diagnoses",
        "Counts of people leave only in bands of 10",
        "A model is not anonymous",
        "1 × Lists of predictive codes; 2 × A model built here",
        "Every site below receives your feature lists",
        f"b: develop, validate, contribute ({fingerprint(posted.sites['b'].key)})",
    ):
        assert expected in shown
    assert "Approved trial version 1" in agent("approve", "trial")


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"outcomes": {"event": cohort(201)}}, "now: Outcome event"),
        ({"population": {"washout_days": 7}}, "washout days 7"),
        ({"features": {"analyses": ["DrugEraLongTerm"]}}, "now: From days -365 to 0: Drug era."),
        ({"models": ["lasso", "xgboost"]}, "now: xgboost on all features"),
        ({"design": {"test": 0.2, "folds": 3}}, "test 0.2,"),
        ({"table1": {"rare": [999]}}, "now: Counted as rare: concepts 999"),
        ({"k": 20}, "bands of 20"),
        ({"seed": 4}, "seed 4"),
        ({"sample": 500}, "now: Of those, a random sample of at most 500"),
        ({"contributors": ["a"]}, "now: b: develop, validate ("),
        ({"contributors": ["b", "a"]}, "changes which sites contribute."),
        ({"design": {"test": 0.251, "folds": 3}}, "test 0.251"),
        ({"selection": {"pnf": 1.50000001}}, "pnf 1.50000001"),
    ],
)
def test_review_shows_each_change_since_the_approved_version(carried, agent, change, shown):
    carried.approved()
    carried.post(version=2, **change)
    changes = agent("review", "trial").split("Changed since version 1")[1].split("Who asks")[0]
    assert shown in words(changes)


def test_review_recalls_a_rejection_when_the_lead_asks_again(carried, agent):
    carried.approved()
    agent("reject", "trial")
    carried.post(version=2)
    shown = words(agent("review"))
    assert "since version 1, which you rejected Nothing but the version number" in shown
    assert "which you approved" not in shown


def test_review_of_21_outcomes_fits_on_a_page_and_the_details_hold_their_logic(carried, agent):
    outcomes = {f"outcome-{number}": cohort(7200 + number) for number in range(21)}
    carried.post(outcomes=outcomes, compare_designs={"repeats": 5})
    brief = agent("review")
    assert len(brief.splitlines()) < 60
    assert all(name in brief for name in outcomes)
    details = agent("review", "trial", "--details")
    assert all(f": {7200 + number}" in details for number in range(21))


def test_review_names_a_site_that_was_added(carried, agent):
    posted = carried.approved()
    carried.post(version=2, sites=dict(posted.sites) | roster(late=["validate"]))
    assert "now: late: validate" in agent("review")


def test_rejecting_sends_only_a_code_and_deletes_the_rows(carried, agent):
    carried.approved()
    carried.run()
    assert list(carried.site.folder.path.rglob("*.arrow"))
    agent("reject", "trial")
    assert [each.body.code for each in carried.released()] == [Code.DECLINED]
    assert not list(carried.site.folder.path.rglob("*.arrow"))


def test_rejecting_for_policy_says_so(carried, agent):
    carried.set_policy(max_cohorts=1)
    carried.post()
    assert "Against this site's policy" in agent("review")
    agent("reject", "trial")
    assert [each.body.code for each in carried.released()] == [Code.POLICY_REFUSED]


def test_withdrawal_deletes_the_rows(carried):
    carried.approved()
    carried.run()
    carried.post(version=2, withdrawn=True)
    carried.run()
    assert not list(carried.site.folder.path.rglob("*.arrow"))


def test_held_releases_leave_only_after_they_were_shown_and_approved(carried, agent):
    carried.set_policy(hold_releases=True)
    carried.approved()
    carried.run()
    assert carried.released() == []
    with pytest.raises(IpevError, match="No held release has been shown"):
        agent("approve", "trial", "--releases")

    held = carried.site.outbox.held(carried.stored)
    shown = agent("review")
    intercept = str(json.loads(held[1].envelope.payload)["body"]["model"]["intercept"])
    assert shown.count("A model built here") == 2 and intercept not in shown
    assert intercept in agent("review", "trial", "--release", held[1].envelope.digest[:6])
    agent("reject", "trial", "--release", held[2].envelope.digest[:12])
    assert "Approved 2 releases" in agent("approve", "trial", "--releases")
    carried.run()
    sent = carried.carry_out()
    assert sent[1:] == [held[0].envelope, held[1].envelope]
    assert json.loads(sent[0].payload)["body"] == {"kind": "failure", "code": "declined"}


def test_the_stricter_band_wins_and_then_never_changes(carried):
    carried.set_policy(k=30)
    carried.approved(k=20)
    carried.run()
    carried.set_policy(k=10)
    carried.approved(version=2, k=20, models=["lasso", "naive_bayes"])
    carried.run()
    released = carried.released()
    assert [each.k for each in released] == [30] * 4
    assert released[0].body.characteristics.patients == 885  # 900 people: the band 871 to 900.
    carried.set_policy(k=40)
    assert "cannot change to 40" in carried.site.objections(carried.stored)[0]


def test_the_ledger_holds_exactly_what_left(carried, agent, tmp_path):
    carried.approved()
    carried.run()
    sent = carried.carry_out()
    assert "4 entries; chain and signatures verify" in agent("ledger", "--export", tmp_path / "all")
    lines = [json.loads(line) for line in (tmp_path / "all").read_text().splitlines()]
    assert [line["text"] for line in lines[1:]] == [each.model_dump_json() for each in sent]
    assert "trial: develop event lasso all cv3_test" in agent("ledger")
    assert json.loads(agent("ledger", "--show", "2")) == json.loads(sent[0].payload)


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE ledger SET envelope = replace(envelope, '895', '905') WHERE number = 2",
        "UPDATE ledger SET time = '2001-01-01' WHERE number = 3",
        "DELETE FROM ledger WHERE number = 2",
        "DELETE FROM ledger WHERE number = 4",
    ],
)
def test_an_edited_ledger_does_not_verify(carried, agent, edit):
    carried.approved()
    carried.run()
    with closing(sqlite3.connect(carried.site.folder.database)) as database, database:
        database.execute(edit)
    with pytest.raises(IpevError, match="does not verify"):
        agent("ledger", "--verify")


def test_a_slip_in_the_settings_is_named_and_not_ignored(carried, agent):
    file = carried.site.folder.settings_file
    file.write_text(file.read_text().replace("hold_releases", "hold_release"))
    with pytest.raises(IpevError, match=r"line \d+: policy.hold_release: .*Write hold_releases"):
        agent("run", "--once")


def test_a_version_that_is_too_new_stops_the_work_and_says_what_to_do(carried, agent, caplog):
    def post_too_new(**changes):
        posted = later(carried.study(**changes), thresholds=[0.1])
        assert carried.carry_in(sign(posted, key_of("lead"))) == []

    carried.approved()
    carried.run()
    post_too_new(version=2)
    carried.run()
    assert carried.released() == []
    for said in (agent("review"), caplog.text):
        assert "trial version 2 needs ipev 9.2 or later, and this is 0." in said
    with pytest.raises(IpevError, match="Upgrade ipev"):
        agent("approve", "trial", "--version", "2")
    assert list(carried.site.folder.path.rglob("*.arrow"))
    post_too_new(version=3, withdrawn=True)
    assert not list(carried.site.folder.path.rglob("*.arrow"))


def test_held_releases_that_cannot_count_are_not_offered(carried, agent):
    def offered():
        return [each.step.kind for each in carried.site.outbox.held(carried.stored)]

    carried.set_policy(hold_releases=True)
    carried.approved()
    carried.run()
    carried.approved(version=2, seed=1)
    assert offered() == []
    carried.run()
    assert offered() == ["describe", "develop", "develop"]
    agent("review")
    summary = carried.site.outbox.held(carried.stored)[0].envelope.digest
    assert "2 more cannot count" in agent("reject", "trial", "--release", summary)
    assert offered() == []
    assert [each.body.code for each in carried.released()] == [Code.DECLINED]
    with pytest.raises(IpevError, match="summary which you kept back"):
        agent("approve", "trial", "--releases")

    carried.approved(version=3, seed=1)
    carried.ask_again("describe")
    assert offered() == ["develop", "develop"]
    with pytest.raises(IpevError, match="No held release has been shown"):
        agent("approve", "trial", "--releases")


def test_the_ledger_keeps_that_an_obsolete_release_was_exported(carried):
    def states():
        return {entry.delivery for entry in carried.site.ledger.entries() if entry.study}

    carried.approved()
    carried.run()
    sent = carried.carry_out()
    carried.approved(version=2, population={"washout_days": 7})
    assert (states(), carried.carry_out()) == ({"exported, obsolete"}, [])
    carried.approved(version=3)
    assert (states(), carried.carry_out()) == ({"exported"}, sent)


def test_a_release_is_offered_again_once_the_sites_own_answer_brings_its_step_back(carried, agent):
    def answer_what_is_held():
        carried.run()
        for held in carried.site.outbox.held(carried.stored):
            verb = "reject" if held.step.kind == "propose" else "approve"
            agent(verb, "trial", "--release", held.envelope.digest)

    def models():
        return [each.step for each in carried.released() if each.kind == "develop"]

    carried.set_policy(hold_releases=True)
    carried.approved(feature_sets=["union"])
    lists = dict.fromkeys(["chi_square", "pnf"], (300102, 301102))
    (proposal,) = (step for step in carried.steps("b") if step.kind == "propose")
    carried.carry_in(carried.from_b(proposal, {"kind": "propose", "names": {}, **lists}))
    answer_what_is_held()
    answer_what_is_held()
    before = models()
    carried.ask_again("propose")
    assert len(models()) < len(before)
    answer_what_is_held()
    assert models() == before
