"""Each check that stands between a document and patient data."""

import json
from datetime import date

import pytest

from ipev_agent.steps import developer, inputs, runner
from ipev_agent.steward import actions
from ipev_protocol.errors import Code, IpevError
from ipev_protocol.releases.release import FailedAttempt, Retry
from ipev_protocol.study.features import AGE_SEX
from ipev_protocol.trust import signing
from ipev_protocol.trust.signing import public_key, sign
from tests.agent.tiny_cdm import write_cdm
from tests.coordinator.builders import body_for
from tests.protocol.builders import cohort, key_of, roster

LEAD = key_of("lead")


def signed_anyway(envelope, change, key=LEAD):
    """What a dishonest signer could send: a sound signature on content that ipev would not make."""
    content = json.loads(envelope.payload)
    change(content)
    payload = json.dumps(content)
    signature = key.sign(f"ipev 1 {envelope.type}\n{payload}".encode()).hex()
    return envelope.model_copy(update={"payload": payload, "signature": signature})


def assert_untouched(carried):
    carried.run()
    assert carried.connections == 0
    assert [each.type for each in carried.carry_out() if each.type != "enrolment"] == []


def test_an_approved_study_does_query_and_release(carried):
    carried.approved()
    carried.run()
    assert carried.connections == 1
    assert [each.body.kind for each in carried.released()] == ["describe", "develop", "develop"]


def test_a_tampered_study_is_refused(carried):
    envelope = sign(carried.study(seed=1), LEAD)
    changed = envelope.model_copy(
        update={"payload": envelope.payload.replace('"seed":1', '"seed":2')}
    )
    assert carried.carry_in(changed) == ["bad_signature"]
    assert_untouched(carried)


def test_a_study_from_an_unpinned_key_is_refused(carried):
    stranger = key_of("coordinator")
    posted = carried.study(lead=public_key(stranger))
    assert carried.carry_in(sign(posted, stranger)) == ["unknown_signer"]
    assert_untouched(carried)


def test_a_study_that_names_another_lead_is_refused(carried):
    assert carried.carry_in(sign(carried.study(lead="0" * 64), LEAD)) == ["wrong_study"]
    assert_untouched(carried)


def test_a_signature_for_another_type_of_message_is_refused(carried):
    retry = Retry(study="trial", failures=(FailedAttempt(site="a", step="0" * 64, attempt=1),))
    assert carried.carry_in(sign(retry, LEAD).model_copy(update={"type": "study"})) == [
        "bad_signature"
    ]
    assert_untouched(carried)


def test_an_oversized_study_is_refused(carried, monkeypatch):
    monkeypatch.setattr(signing, "LARGEST_PAYLOAD", 100)
    assert carried.carry_in(sign(carried.study(), LEAD)) == ["too_large"]
    assert_untouched(carried)


@pytest.mark.parametrize(
    "change",
    [
        lambda study: study.update(sql="SELECT * FROM person"),
        lambda study: study.update(target="cohorts/target.json"),
        lambda study: study.update(features="https://127.0.0.1/settings.json"),
        lambda study: study.update(models=[{"name": "pickle"}]),
        lambda study: study["target"].update(CodesetID=1),
        lambda study: study.update(k=5),
        lambda study: study.update(format=2),
    ],
)
def test_unknown_fields_sql_paths_and_urls_are_refused(carried, change):
    assert carried.carry_in(signed_anyway(sign(carried.study(), LEAD), change)) == [
        "invalid_content"
    ]
    assert_untouched(carried)


def test_an_expired_study_cannot_be_approved(carried):
    carried.post(expires=date(2020, 1, 1))
    with pytest.raises(IpevError, match="expired on 2020-01-01"):
        actions.approve_study(carried.site, carried.stored, 1)
    assert_untouched(carried)


def test_an_older_version_is_refused(carried):
    carried.post(version=2)
    assert carried.carry_in(sign(carried.study(), LEAD)) == ["rollback"]
    assert carried.stored.study.version == 2
    assert_untouched(carried)


def test_one_version_with_two_digests_is_refused(carried):
    carried.post()
    assert carried.carry_in(sign(carried.study(seed=5), LEAD)) == ["two_digests"]
    assert carried.stored.study.seed == 0
    assert_untouched(carried)


@pytest.mark.parametrize(
    "ending", [{"withdrawn": True}, {"sites": roster("b"), "contributors": ["b"]}]
)
def test_a_withdrawn_study_or_a_removed_site_stops(carried, ending):
    carried.approved()
    carried.post(version=2, **ending)
    with pytest.raises(IpevError, match="cannot be approved"):
        actions.approve_study(carried.site, carried.stored, 2)
    assert_untouched(carried)


def test_a_site_can_remove_a_leads_key(carried):
    carried.approved()
    actions.leave(carried.site, "lead")
    carried.run()
    assert carried.connections == 0
    assert carried.carry_in(sign(carried.study(version=2), LEAD)) == ["unknown_signer"]


def test_a_study_that_does_not_list_the_site_is_refused(carried):
    assert carried.carry_in(sign(carried.study(sites=roster("a", "b")), LEAD)) == ["not_on_roster"]
    assert_untouched(carried)


def test_nothing_runs_before_approval(carried):
    carried.post()
    assert_untouched(carried)


def test_approval_does_not_carry_over_to_a_new_roster(carried):
    posted = carried.approved()
    carried.post(version=2, sites=dict(posted.sites) | roster("c"))
    assert_untouched(carried)


def test_a_version_that_arrives_after_the_review_is_not_approved_by_mistake(carried):
    carried.post()
    actions.mark_reviewed(carried.site, carried.stored)
    carried.post(version=2, seed=9)
    for version in (None, 1):
        with pytest.raises(IpevError, match="is at version 2"):
            actions.approve_study(carried.site, carried.stored, version)
    assert_untouched(carried)


@pytest.mark.parametrize(
    "policy",
    [
        {"max_cohorts": 2},
        {"max_subgroups": 0},
        {"max_models_developed": 1},
        {"max_models_validated": 1},
        {"learners": ("xgboost",)},
    ],
)
def test_policy_binds_before_and_after_approval(carried, policy):
    carried.approved(subgroups={"frail": cohort(300)})
    carried.set_policy(**policy)
    with pytest.raises(IpevError, match=f"policy.{next(iter(policy))}"):
        actions.approve_study(carried.site, carried.stored, 1)
    assert_untouched(carried)


def test_the_default_policy_admits_the_840_model_study(carried):
    outcomes = {f"outcome-{number}": cohort(200 + number) for number in range(21)}
    carried.post(outcomes=outcomes, compare_designs={"repeats": 5})
    assert carried.site.objections(carried.stored) == []


def test_a_superset_is_the_merge_of_every_contributors_signed_list(carried, monkeypatch):
    merged = []
    develop = developer.develop_models

    def watched(*rows, superset, **settings):
        merged.append(superset)
        return develop(*rows, superset=superset, **settings)

    monkeypatch.setattr(developer, "develop_models", watched)
    carried.approved(feature_sets=["union"])
    carried.run()
    assert merged == [None]  # Only the baseline: the union waits for b.

    proposal = {"kind": "propose", "chi_square": [305102], "pnf": [], "names": {}}
    honest = carried.from_b(carried.steps("b")[1], proposal)
    forged = honest.model_copy(update={"payload": honest.payload.replace("305102", "306102")})
    assert carried.carry_in(forged) == ["bad_signature"]
    carried.run()
    assert merged == [None]

    carried.carry_in(honest)
    carried.run()
    own = next(each.body for each in carried.released() if each.kind == "propose")
    assert merged[1] == {*own.chi_square, 305102}


@pytest.fixture
def validating(carried, monkeypatch):
    """The site has described its cohort, and waits for b's baseline. Counts reads of its rows."""
    sites = {"a": {"key": carried.site.public_key, "roles": ["validate"]}} | roster("b")
    carried.approved(sites=sites)
    carried.run()
    carried.reads = 0
    file = runner.Snapshot._file

    def counted(*identity):
        carried.reads += 1
        return file(*identity)

    monkeypatch.setattr(runner.Snapshot, "_file", counted)
    carried.baseline = next(step for step in carried.steps("b") if step.kind == "develop")
    return carried


def validations(carried):
    carried.run()
    return [each.body for each in carried.released() if each.kind == "validate"]


def test_a_sound_model_is_validated(validating):
    assert validating.carry_in(validating.from_b(validating.baseline, body_for("develop"))) == []
    assert [body.kind for body in validations(validating)] == ["validate"]
    assert validating.reads > 0


def set_model(**changes):
    return lambda release: release["body"]["model"].update(changes)


def with_loop(release):
    tree = {"feature": [1002] * 3, "threshold": [50] * 3, "value": [0] * 3, "weight": 1}
    tree |= {"left": [1, 0, -1], "right": [2, 2, -1]}
    features = release["body"]["model"]["features"]
    model = {"kind": "trees", "features": features, "scale": "log_odds", "base": 0}
    release["body"]["model"] = model | {"trees": [tree]}


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda release: release.update(study="another"), "wrong_study"),
        (lambda release: release.update(lead="0" * 64), "wrong_study"),
        (lambda release: release.update(site="a"), "wrong_site"),
        (set_model(intercept=float("nan")), "invalid_content"),
        (set_model(intercept=1e300), "invalid_content"),
        (set_model(pickle="gASV"), "invalid_content"),
        (with_loop, "invalid_content"),
    ],
)
def test_a_model_that_is_foreign_or_malformed_is_refused(validating, change, check):
    sound = validating.from_b(validating.baseline, body_for("develop"))
    assert validating.carry_in(signed_anyway(sound, change, key_of("b"))) == [check]
    assert (validations(validating), validating.reads) == ([], 0)


def test_a_tampered_model_or_one_from_off_the_roster_is_refused(validating):
    sound = validating.from_b(validating.baseline, body_for("develop"))
    tampered = sound.model_copy(update={"payload": sound.payload.replace("0.02", "0.03")})
    stranger = signed_anyway(sound, lambda release: None, key_of("c")).model_copy(
        update={"signer": public_key(key_of("c"))}
    )
    assert validating.carry_in(tampered, stranger) == ["bad_signature", "unknown_signer"]
    assert (validations(validating), validating.reads) == ([], 0)


@pytest.mark.parametrize(
    "change",
    [
        set_model(coefficients={"999102": 5}),
        set_model(features=AGE_SEX.model_dump() | {"end_days": 365}),
    ],
)
def test_a_model_on_features_that_the_study_does_not_define_is_refused(validating, change):
    sound = validating.from_b(validating.baseline, body_for("develop"))
    validating.carry_in(signed_anyway(sound, change, key_of("b")))
    assert [body.code for body in validations(validating)] == [Code.INVALID_MODEL]
    assert validating.reads == 0


def test_only_the_first_model_for_a_step_is_validated(validating, monkeypatch):
    first = validating.from_b(validating.baseline, body_for("develop"))
    validating.carry_in(first)
    assert len(validations(validating)) == 1
    validating.carry_in(signed_anyway(first, set_model(intercept=-9), key_of("b")))
    monkeypatch.setattr(inputs, "load_model", None)
    assert [body.kind for body in validations(validating)] == ["validate"]


def test_a_finished_step_is_never_recomputed_even_after_a_refresh(carried):
    carried.approved()
    carried.run()
    first = carried.carry_out()
    write_cdm(carried.cdm, seed=1)
    step = carried.steps()[0]
    failure = FailedAttempt(site="a", step=step.digest, attempt=1)
    carried.carry_in(sign(Retry(study="trial", failures=(failure,)), LEAD))
    carried.approved(version=2, title="The same work")
    carried.run()
    assert (carried.carry_out(), carried.connections) == (first, 1)
