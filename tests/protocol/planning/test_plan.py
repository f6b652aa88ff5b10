from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipev_protocol.errors import Code
from ipev_protocol.planning.plan import consent_step, count_steps, plan, plan_network
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.releases.kinds import shared_kinds
from ipev_protocol.releases.release import FailedAttempt, Retry
from tests.protocol.builders import cohort, receipt_for, roster, study

SUPERSETS = {"feature_sets": ["local", "union", "intersect"]}


def every_step(posted, progress):
    return [step for steps in plan_network(posted, progress).values() for step in steps]


def finish(posted, progress=None, code_for=lambda step: None, silent=()):
    """Answer each ready step until none is left."""
    progress = progress or Progress()
    while ready := [
        step
        for step in every_step(posted, progress)
        if step.state == "ready" and step.site not in silent
    ]:
        for step in ready:
            if step in plan(posted, step.site, progress):
                progress.add(receipt_for(step, code_for(step)))
    return progress


def states(posted, progress):
    return Counter((step.kind, step.state) for step in every_step(posted, progress))


def retry_of(step):
    failure = FailedAttempt(site=step.site, step=step.digest, attempt=step.receipt.attempt)
    return Retry(study="trial", failures=(failure,))


def test_each_site_develops_two_models_and_validates_the_other_four():
    assert states(study(), finish(study())) == {
        ("describe", "done"): 3,
        ("develop", "done"): 6,
        ("validate", "done"): 12,
    }


def test_validation_waits_for_the_developing_site_by_name():
    waiting = [step for step in plan(study(), "a", Progress()) if step.kind == "validate"]
    assert {(step.model.developed_at, step.waiting_for) for step in waiting} == {
        ("b", ("b",)),
        ("c", ("c",)),
    }


def test_roles_limit_the_work():
    posted = study(sites=roster(a=["develop"], b=["validate"], c=[]))
    kinds = {site: {step.kind for step in plan(posted, site, Progress())} for site in "abc"}
    assert kinds == {"a": {"describe", "develop"}, "b": {"describe", "validate"}, "c": {"describe"}}


def test_a_site_reads_only_the_kinds_that_its_steps_need():
    sites = roster("a", b=["develop"], c=["validate"])
    assert shared_kinds(study(sites=sites), "b") == {"consent"}
    assert shared_kinds(study(sites=sites, **SUPERSETS), "c") == {"consent", "propose", "develop"}


def test_a_late_site_makes_nobody_recompute():
    settings = SUPERSETS | {"leave_one_out": "uniform", "context": True}
    progress = finish(study(**settings))
    amended = study(version=2, sites=roster("a", "b", "c", late=["validate"]), **settings)
    assert {step.site for step in every_step(amended, progress) if step.state != "done"} == {"late"}
    late = plan(amended, "late", progress)
    assert "propose" not in {step.kind for step in late}
    assert all(("target", "all") in step.evaluations for step in late if step.kind == "validate")


def test_a_new_learner_reuses_all_that_is_finished():
    amended = study(version=2, models=["lasso", "xgboost"], title="Renamed")
    open_ = [step for step in every_step(amended, finish(study())) if step.state != "done"]
    assert {step.model.model for step in open_} == {"xgboost"}


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ({"seed": 1}, {"describe", "age_sex", "all"}),
        ({"target": cohort(101)}, {"describe", "age_sex", "all"}),
        ({"outcomes": {"event": cohort(201)}}, {"describe", "age_sex", "all"}),
        ({"population": {"washout_days": 30}}, {"describe", "age_sex", "all"}),
        ({"design": {"test": 0.2, "folds": 3}}, {"age_sex", "all"}),
        ({"interval": "bootstrap"}, {"age_sex", "all"}),
        ({"features": {"end_days": -1}}, {"all"}),
        ({"preprocessing": {"min_fraction": 0.01}}, {"all"}),
        ({"table1": {"asthma": [317009]}}, {"describe"}),
        ({"selection": {"pnf": 1.2}}, set()),
    ],
)
def test_a_setting_redoes_exactly_the_steps_that_read_it(change, redone):
    steps = every_step(study(version=2, **change), finish(study()))
    open_ = [step for step in steps if step.state != "done"]
    assert {step.model.feature_set if step.model else step.kind for step in open_} == redone


def test_only_supersets_wait_for_a_silent_site():
    posted = study(**SUPERSETS)
    progress = finish(posted, silent={"c"})
    developed = {s.model.feature_set: s for s in plan(posted, "a", progress) if s.kind == "develop"}
    assert developed["local"].state == developed["age_sex"].state == "done"
    assert developed["union"].waiting_for == ("c",)

    without = study(version=2, contributors=["a", "b"], **SUPERSETS)
    steps = plan(without, "a", finish(without, progress, silent={"c"}))
    assert all(step.state == "done" for step in steps if step.kind == "develop")


@pytest.mark.parametrize("kind", ["describe", "propose", "consent"])
def test_a_refusal_counts_as_an_empty_contribution(kind):
    posted, progress = study(**SUPERSETS), Progress()
    if kind == "consent":
        progress.add(Receipt("c", kind, consent_step(posted), 1, Code.DECLINED, "0" * 64))
    finish(posted, progress, lambda s: Code.DECLINED if (s.site, s.kind) == ("c", kind) else None)
    union = next(
        s for s in plan(posted, "a", progress) if s.model and s.model.feature_set == "union"
    )
    assert union.state == "done"
    assert [each.site for each in union.inputs["proposals"]] == ["a", "b"]


def test_a_new_version_asks_a_declining_site_afresh():
    declined = Receipt("c", "consent", consent_step(study()), 1, Code.DECLINED, "0" * 64)
    assert {step.state for step in plan(study(), "c", Progress([declined]))} == {"blocked"}
    assert plan(study(version=2), "c", Progress([declined]))[0].state == "ready"


def test_a_failed_model_labels_its_cells_at_the_other_sites():
    progress = finish(
        study(),
        code_for=lambda s: Code.NOT_CONVERGED if (s.site, s.kind) == ("b", "develop") else None,
    )
    from_b = [s for s in plan(study(), "a", progress) if s.model and s.model.developed_at == "b"]
    assert {(s.state, s.code, s.cause) for s in from_b} == {("blocked", Code.NOT_CONVERGED, "b")}


@pytest.mark.parametrize(
    ("code", "state"), [(Code.QUERY_FAILED, "ready"), (Code.TOO_FEW_PATIENTS, "failed")]
)
def test_a_retry_reopens_a_failure_but_never_a_refusal_by_the_gate(code, state):
    progress = Progress([receipt_for(plan(study(), "a", Progress())[0], code)])
    progress.allow(retry_of(plan(study(), "a", progress)[0]))
    assert plan(study(), "a", progress)[0].state == state


def test_one_retry_allows_one_attempt():
    progress = Progress([receipt_for(plan(study(), "a", Progress())[0], Code.QUERY_FAILED)])
    progress.allow(retry_of(plan(study(), "a", progress)[0]))
    second = plan(study(), "a", progress)[0]
    assert second.attempt == 2
    progress.add(receipt_for(second, Code.QUERY_FAILED))
    assert plan(study(), "a", progress)[0].state == "failed"


def test_only_the_first_success_counts():
    first = Receipt("a", "develop", "1" * 64, 1, None, "2" * 64)
    later = [
        Receipt("a", "develop", "1" * 64, 2, None, "3" * 64),
        Receipt("a", "develop", "1" * 64, 3, Code.QUERY_FAILED, "4" * 64),
    ]
    assert Progress([first, *later]).get("a", "1" * 64) == first


def test_a_superset_model_meets_only_held_out_rows_at_a_proposing_site():
    posted = study(**SUPERSETS)
    steps = plan(posted, "a", finish(posted))
    assert {
        s.model.feature_set: tuple(rows for _, rows in s.evaluations)
        for s in steps
        if s.kind == "validate"
    } == {
        "age_sex": ("all", "test"),
        "local": ("all", "test"),
        "union": ("test",),
        "intersect": ("test",),
    }


def test_an_average_leaves_out_the_validating_site_and_context_follows_its_own_model():
    posted = study(leave_one_out="auroc", context=True)
    steps = plan(posted, "a", finish(posted))
    averages = [s for s in steps if s.model and s.model.developed_at == "other_sites"]
    assert {
        (s.kind, tuple(each.site for named in s.inputs.values() for each in named))
        for s in averages
    } == {
        ("validate", ("b", "c")),
        ("compare", ("b", "c", "a")),
    }


def test_the_design_study_has_840_models_besides_its_baselines():
    outcomes = {f"outcome-{number}": cohort(200 + number) for number in range(21)}
    steps = plan(study(outcomes=outcomes, compare_designs={"repeats": 5}), "a", Progress())
    models = {s.digest for s in steps if s.kind == "develop" and s.model.feature_set == "all"}
    assert len(models) == 840


@given(st.randoms())
def test_any_order_of_work_ends_in_the_same_plan(random):
    posted = study(sites=roster("a", "b"), contributors=["a", "b"], context=True, **SUPERSETS)
    progress = Progress()
    while ready := [step for step in every_step(posted, progress) if step.state == "ready"]:
        for step in random.sample(ready, min(len(ready), 3)):
            progress.add(receipt_for(step))
    assert plan_network(posted, progress) == plan_network(posted, finish(posted))


@pytest.mark.parametrize("site", "abcd")
def test_counting_steps_gives_what_planning_them_does(site):
    score = {"features": {"analyses": ["DemographicsAge"]}, "intercept": 0, "coefficients": {}}
    posted = study(
        outcomes={"event": cohort(200), "other": cohort(201), "third": cohort(202)},
        compare_designs={"designs": ["cv3_test", "validation_test"], "repeats": 3},
        comparators={"score": {"outcome": "other", "developed_at": "b", "model": score}},
        sites=roster("a", "b", c=["develop"], d=["validate"]),
        leave_one_out="uniform",
        context=True,
        **SUPERSETS,
    )
    planned = Counter(step.kind for step in plan(posted, site, Progress()))
    assert count_steps(posted, site) == planned


def test_a_plan_of_millions_of_steps_is_counted_without_being_made():
    names = [f"site-{number}" for number in range(20)]
    outcomes = {f"outcome-{number}": cohort(200 + number) for number in range(200)}
    vast = study(
        outcomes=outcomes, compare_designs={"repeats": 10}, sites=roster(*names), contributors=names
    )
    models = 200 * 8 * 10 * 2
    expected = {"describe": 200, "develop": models, "validate": 19 * models}
    assert count_steps(vast, "site-0") == expected


@pytest.mark.parametrize(
    ("design", "evaluations"),
    [
        ("cv3", "target cv, old cv, wide test"),
        ("cv3_test", "target test, old test, wide test, target train, old train"),
    ],
)
def test_a_step_says_which_evaluations_it_gives(design, evaluations):
    groups = {"subgroups": {"old": cohort(1)}, "validation_targets": {"wide": cohort(2)}}
    step = plan(study(design=design, **groups), "a", Progress())[1]
    assert ", ".join(map(" ".join, step.evaluations)) == evaluations
