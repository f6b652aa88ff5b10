"""The rounds of the network's fit, as the plan has them."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from pydantic import ValidationError

from ipev_protocol.errors import Code
from ipev_protocol.planning.expectations import Expectations
from ipev_protocol.planning.plan import consent_step, count_steps, plan
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.versions import release_needed
from tests.effort import function_calls
from tests.protocol.builders import receipt_for, roster, study
from tests.protocol.planning.test_plan import every_step, retry_of

EVENTS = {"a": 15, "b": 505, "c": 95, "d": 0, "e": 45, "f": 25}


def federated(sites="abcd", **changes):
    models = ["lasso", {"federated_lasso": {"rounds": 8}}]
    return study(**{"sites": roster(*sites), "contributors": [*sites], "models": models} | changes)


def answer(step, code=None):
    return replace(receipt_for(step, code), events=EVENTS[step.site] * (step.kind == "offer"))


def finish(posted, progress=None, code_for=lambda step: None, until=lambda step: False):
    progress = progress or Progress()
    while ready := [
        step for step in every_step(posted, progress) if step.state == "ready" and not until(step)
    ]:
        for step in ready:
            progress.add(answer(step, code_for(step)))
    return progress


def of_kind(posted, progress, kind):
    return [step for step in every_step(posted, progress) if step.kind == kind]


def visits(posted, progress):
    steps = of_kind(posted, progress, "validate")
    return [step for step in steps if step.model.model == "federated_lasso"]


def members(posted, progress):
    (step,) = (it for it in of_kind(posted, progress, "conclude") if not it.round.without)
    assert step.state == "done"
    return "".join(step.round.sums[0].members)


def in_round(number, *sites, code=Code.OUT_OF_MEMORY):
    def code_for(step):
        return code if step.site in sites and step.round and step.round.number == number else None

    return code_for


def test_the_site_with_most_cases_steers_and_the_next_steers_the_model_without_it():
    posted = federated()
    progress = finish(posted)
    concluded = {it.round.without: it.site for it in of_kind(posted, progress, "conclude")}
    assert concluded == {None: "b", "a": "b", "b": "c", "c": "b", "d": "b"}
    shares = Counter(step.site for step in of_kind(posted, progress, "share"))
    assert shares == dict.fromkeys("acd", 8)


def test_a_contributor_meets_its_own_rows_model_only_on_those_held_out():
    sites = roster(*"abcde", f=["validate"])
    posted = federated(sites="abcd").model_dump() | {"sites": sites, "contributors": [*"abcdf"]}
    posted = study(**posted)
    found = {
        (step.site, step.model.developed_at): [rows for _, rows in step.evaluations]
        for step in visits(posted, finish(posted))
    }
    assert found == (
        {(site, "all_sites"): ["test"] for site in "abcd"}
        | {(site, "other_sites"): ["all", "test"] for site in "abcd"}
        | {(site, "all_sites"): ["all", "test"] for site in "ef"}
    )


def test_three_contributors_leave_nobody_out():
    posted = federated("abc")
    assert {it.model.developed_at for it in visits(posted, finish(posted))} == {"all_sites"}


def test_a_site_is_told_at_least_as_many_steps_as_it_takes():
    posted = federated()
    progress = finish(posted)
    for site in posted.sites:
        taken = Counter(step.kind for step in plan(posted, site, progress))
        assert taken <= count_steps(posted, site)


@pytest.mark.parametrize("site", "abcd")
@pytest.mark.parametrize("number", [1, 8])
def test_a_failure_costs_a_restart_without_that_site(site, number):
    posted = federated()
    progress = finish(posted, code_for=in_round(number, site))
    assert members(posted, progress) == "abcd".replace(site, "")
    assert {step.state for step in visits(posted, progress)} == {"done"}
    digests = [(step.site, step.digest) for step in of_kind(posted, progress, "share")]
    assert len(set(digests)) == len(digests)


@pytest.mark.parametrize(
    ("code", "left"),
    [(Code.DECLINED, "acd"), (Code.AGENT_CRASHED, "acd"), (Code.NOT_CONVERGED, "abcd")],
)
def test_a_steering_site_that_gives_no_model_costs_a_restart_unless_the_fit_has_none(code, left):
    posted = federated()
    progress = finish(
        posted, code_for=lambda it: code if (it.kind, it.site) == ("conclude", "b") else None
    )
    last = [it for it in of_kind(posted, progress, "conclude") if not it.round.without][-1]
    assert "".join(last.round.sums[0].members) == left


def test_a_retry_brings_the_site_back():
    posted = federated()
    progress = finish(posted, code_for=in_round(3, "d"))
    (failed,) = (step for step in every_step(posted, progress) if step.state == "failed")
    progress.allow(retry_of(failed))
    assert members(posted, finish(posted, progress)) == "abcd"


def test_a_fit_is_abandoned_under_three_sites_and_after_two_restarts():
    def one_after_another(step):
        is_last = step.round and step.site == step.round.sums[0].members[-1]
        return Code.OUT_OF_MEMORY if is_last else None

    for sites, code_for, cause in [
        ("abcd", in_round(2, "a", "d"), "a d"),
        ("abcdef", one_after_another, "f e d"),
    ]:
        posted = federated(sites)
        progress = finish(posted, code_for=code_for)
        assert {(it.code, it.cause) for it in visits(posted, progress)} == {
            (Code.FIT_ABANDONED, cause)
        }
        assert not any(step.is_open for step in every_step(posted, progress))


def test_masks_that_fail_end_the_fit():
    posted = federated()
    progress = finish(posted, code_for=in_round(2, "b", code=Code.MASKS_FAILED))
    assert {step.code for step in visits(posted, progress)} == {Code.MASKS_FAILED}


def test_a_version_that_adds_a_validating_site_repeats_no_round():
    progress = finish(federated())
    wider = federated(version=2, sites="abcde", contributors=[*"abcd"])
    assert {step.state for step in every_step(wider, progress) if step.round} == {"done"}


@pytest.mark.parametrize("seed", range(25))
def test_in_any_order_of_failing_declining_and_hearing_every_answer_counts_and_none_hangs(seed):
    """Each site acts on the news that it has. The coordinator must take all that it sends."""
    posted, chance = federated("abcdef", leave_one_out=None), random.Random(seed)
    coordinator, feed = Expectations(posted), []
    known = {site: Progress() for site in posted.sites}
    heard = dict.fromkeys(posted.sites, 0)

    def act(site, upto):
        for receipt in feed[heard[site] : upto]:
            known[site].add(receipt)
        heard[site] = upto
        ready = [it for it in plan(posted, site, known[site]) if it.state == "ready"]
        ready = [it for it in ready if it.round or it.kind in ("describe", "offer")]
        for step in ready[:1]:
            receipt = answer(step, Code.OUT_OF_MEMORY if chance.random() < 0.02 else None)
            if chance.random() < 0.015:
                receipt = Receipt(site, "consent", consent_step(posted), 1, Code.DECLINED, site)
            coordinator.check_release(receipt)
            coordinator.add(receipt)
            known[site].add(receipt)
            feed.append(receipt)
        return bool(ready)

    while any(act(site, len(feed)) for site in chance.sample([*posted.sites], 6)):
        site = chance.choice([*posted.sites])
        act(site, chance.randint(heard[site], len(feed)))
    assert not any(it.is_open for it in every_step(posted, coordinator.progress) if it.round)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"repeats": 2}, "repeats: federated_lasso"),
        ({"compare_designs": {}}, "compare_designs: federated_lasso"),
        ({"design": "cv3"}, "design: federated_lasso needs a test set"),
        ({"feature_sets": ["local"]}, "feature_sets: a local list"),
        ({"preprocessing": {"normalize": False}}, "preprocessing.normalize"),
        ({"models": [{"federated_lasso": {"rounds": [8, 12]}}]}, "takes one number"),
        ({"models": [{"federated_lasso": {"rounds": 100}}]}, "from 8 to 24"),
    ],
)
def test_a_design_that_it_cannot_serve_is_refused_by_name(changes, named):
    with pytest.raises(ValidationError, match=named):
        federated(**changes)


def test_it_needs_the_release_that_has_it():
    assert (release_needed(study()), release_needed(federated())) == ("0.1", "0.3")


def test_one_sites_plan_makes_none_of_the_other_sites_future_rounds():
    def effort(rounds, sites):
        posted = federated(sites, models=[{"federated_lasso": {"rounds": rounds}}])
        return function_calls(lambda: plan(posted, "s0", Progress()))

    few, many = ([f"s{number}" for number in range(count)] for count in (5, 20))
    # A round costs more with more sites to wait for, but not with the square of them.
    assert effort(16, many) - effort(8, many) < 4 * (effort(16, few) - effort(8, few))
