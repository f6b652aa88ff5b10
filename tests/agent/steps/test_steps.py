import logging

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.special import logit

from ipev_agent.disclosure.gate import Gate
from ipev_agent.steps import developer, extraction
from ipev_agent.steps.snapshot import Snapshot
from ipev_agent.steps.study_rows import ProblemRows
from ipev_protocol.errors import Code
from ipev_protocol.releases.release import FailedAttempt, Retry
from ipev_protocol.trust.signing import sign
from tests.agent.tiny_cdm import (
    FIRST_PERSON,
    FRAIL,
    LOCAL,
    MARKER,
    OUTCOME,
    RARE,
    TARGET,
    write_cdm,
)
from tests.protocol.builders import cohort, key_of, roster


def alone(carried, **settings):
    sites = {"a": {"key": carried.site.public_key}}
    return carried.approved(sites=sites, contributors=["a"], **settings)


def any_of(*concepts, excluding=None):
    definition = cohort(concepts[0])
    items = definition["ConceptSets"][0]["expression"]["items"]
    items += [{"concept": {"CONCEPT_ID": concept}} for concept in concepts[1:]]
    if excluding:
        rare = {"items": [{"concept": {"CONCEPT_ID": excluding}}]}
        definition["ConceptSets"].append({"id": 1, "name": "rare", "expression": rare})
        never = {
            "Criteria": {"ConditionOccurrence": {"CodesetId": 1}},
            "StartWindow": {"Start": {"Coeff": -1}, "End": {"Coeff": 1}},
            "Occurrence": {"Type": 0, "Count": 0},
        }
        rule = {"Type": "ALL", "CriteriaList": [never]}
        definition["InclusionRules"] = [{"name": "not rare", "expression": rule}]
    return definition


def test_no_marker_person_or_rare_feature_is_in_any_outbound_byte(carried, caplog):
    caplog.set_level(logging.DEBUG, "ipev_agent")
    learners = ["lasso", "random_forest", "adaboost", "xgboost", "naive_bayes"]
    alone(carried, models=learners, feature_sets=["all", "union"], parsimonious=3)
    carried.run()
    assert all(step.state == "done" for step in carried.steps())
    outbound = "".join(entry.text for entry in carried.site.ledger.entries())
    assert f"{LOCAL}102" in outbound and "Condition 300" in outbound
    for secret in (MARKER, f"{RARE}102", str(FIRST_PERSON)[:7], "2015-0"):
        assert secret not in outbound
        assert secret not in caplog.text


def test_a_database_error_leaves_only_as_a_code(carried, caplog):
    file = carried.cdm / "condition_occurrence.parquet"
    rows = pq.read_table(file).to_pandas().astype(str)
    rows.loc[5, "condition_start_date"] = MARKER
    rows.to_csv(file.with_suffix(".csv"), index=False)
    file.unlink()
    carried.approved()
    carried.run()
    assert [each.body.code for each in carried.released()] == [Code.CDM_INVALID]
    assert MARKER not in "".join(entry.text for entry in carried.site.ledger.entries())
    assert "condition_start_date" in caplog.text


def test_an_unforeseen_error_stays_in_the_log_and_a_retry_mends_it(carried, monkeypatch, caplog):
    def broken(*_, **__):
        raise RuntimeError(MARKER)

    carried.approved()
    with monkeypatch.context() as patch:
        patch.setattr(developer, "develop_models", broken)
        carried.run()
    failed = [step for step in carried.steps() if step.state == "failed"]
    assert [step.code for step in failed] == [Code.INTERNAL_ERROR] * 2
    assert MARKER in caplog.text

    failures = [FailedAttempt(site="a", step=step.digest, attempt=1) for step in failed]
    carried.carry_in(sign(Retry(study="trial", failures=failures), key_of("lead")))
    carried.run()
    assert [(each.attempt, each.body.kind) for each in carried.released()[3:]] == [
        (2, "develop")
    ] * 2
    assert MARKER not in "".join(entry.text for entry in carried.site.ledger.entries())


@pytest.mark.parametrize("settings", [{"target": cohort(12345)}, {"outcomes": {"e": cohort(RARE)}}])
def test_an_empty_cohort_and_a_rare_outcome_look_the_same(carried, settings):
    carried.approved(feature_sets=["all", "local"], **settings)
    carried.run()
    summary, *rest = carried.released()
    assert summary.body.characteristics.events is None
    assert [each.body.code for each in rest] == [Code.TOO_FEW_PATIENTS] * 4


def test_later_steps_use_the_snapshot_and_new_extractions_say_that_the_data_changed(carried):
    carried.approved()
    carried.run()
    write_cdm(carried.cdm, seed=1, people=700)
    outcomes = {"event": cohort(200), "other": cohort(301)}
    carried.approved(version=2, outcomes=outcomes, models=["lasso", "naive_bayes"])
    carried.run()
    first, _, lasso, changed, bayes = carried.released()
    assert changed.body.code == Code.DATA_CHANGED
    assert bayes.body.evaluations[0].patients == lasso.body.evaluations[0].patients
    assert bayes.body.feature_use.patients == first.body.characteristics.patients == 895


def test_features_are_extracted_once_for_all_outcomes_designs_and_repeats(carried, monkeypatch):
    extracted = []
    extract = extraction.extract_features
    monkeypatch.setattr(
        extraction, "extract_features", lambda *a: extracted.append(a) or extract(*a)
    )
    compared = {"designs": ["cv3", "none"], "repeats": 2}
    alone(carried, outcomes={"one": cohort(200), "two": cohort(200)}, compare_designs=compared)
    carried.run()
    developed = [each.body for each in carried.released() if each.kind == "develop"]
    assert (len(developed), len(extracted), carried.connections) == (16, 2, 1)
    internal = [body.evaluations[0] for body in developed[1:8:2]]
    assert [(each.rows, bool(each.performance.calibration.risk_table)) for each in internal] == [
        ("cv", True),
        ("cv", False),
        ("train", True),
        ("train", False),
    ]


def test_a_sample_limits_the_people(carried):
    alone(carried, sample=400)
    carried.run()
    assert carried.released()[0].body.characteristics.patients == 395


def test_a_group_that_differs_from_an_earlier_one_by_a_few_people_is_withheld(carried):
    subgroups = {"frail": cohort(FRAIL), "twin": any_of(FRAIL, excluding=RARE)}
    subgroups["nearly-all"] = any_of(TARGET, excluding=RARE)
    alone(carried, subgroups=subgroups, design="cv3")
    carried.run()
    evaluations = carried.released()[-1].body.evaluations
    assert {each.group: each.performance is not None for each in evaluations} == {
        "target": True,
        "frail": True,
        "twin": False,
        "nearly-all": False,
    }


def test_a_twin_is_withheld_even_where_its_few_people_are_not(carried, tmp_path):
    posted = carried.study(subgroups={"nearly-all": any_of(TARGET, excluding=RARE)})
    snapshot = Snapshot(tmp_path / "snapshot", posted, carried.site.settings.cdm)
    rows = ProblemRows(posted, posted.problems[0], snapshot, Gate())
    pairs = [
        [rows.group(name, "test", posted.design, repeat) for name in ("target", "nearly-all")]
        for repeat in range(1, 11)
    ]
    assert any((target.kept == twin.kept).all() for target, twin in pairs)
    assert all(twin.stand_in and not target.stand_in for target, twin in pairs)


def test_a_design_that_trains_on_nearly_the_same_people_gives_no_model(carried):
    designs = ["cv3_test", {"folds": 5, "test": 0.205}, "validation_test", "cv3"]
    alone(carried, compare_designs={"designs": designs}, models=["naive_bayes"])
    carried.run()
    codes = [step.code for step in carried.steps() if step.kind == "develop"]
    assert codes[:4] == [None, None, Code.TOO_FEW_PATIENTS, Code.TOO_FEW_PATIENTS]
    assert codes[4:] == [None] * 4


def test_a_validation_target_never_holds_a_person_who_was_trained_on(carried, tmp_path):
    frail = cohort(FRAIL)
    posted = carried.study(target=frail, validation_targets={"wider": cohort(TARGET)})
    snapshot = Snapshot(tmp_path / "snapshot", posted, carried.site.settings.cdm)
    rows = ProblemRows(posted, posted.problems[0], snapshot, Gate())
    split = rows.split(posted.design, 1)
    test, wider = (
        rows.group(name, "test", posted.design, 1).group.person for name in ("target", "wider")
    )
    trained = rows.target.person[split.train]
    assert len(trained) > 100 and np.isin(test, wider).all()
    assert sorted([*wider, *trained]) == list(range(FIRST_PERSON, FIRST_PERSON + 900))


def test_every_repeat_carries_the_counts_and_prevalence_of_the_first(carried):
    alone(carried, subgroups={"frail": cohort(FRAIL)}, repeats=6, models=["naive_bayes"])
    carried.run()
    baselines = [each.body for each in carried.released() if each.kind == "develop"][::2]
    counts = {tuple((e.patients, e.events) for e in body.evaluations) for body in baselines}
    assert (len(baselines), len(counts)) == (6, 1)
    # Observed risk, as a reader would work it out, must not show each repeat's own band either.
    trained = [body.evaluations[-1].performance for body in baselines]
    odds = [logit(each.calibration.mean_risk) + each.calibration.in_the_large for each in trained]
    assert np.ptp(odds) < 0.04
    assert len({each.discrimination.auroc for each in trained}) > 3


def test_one_agent_serves_several_studies(carried):
    from ipev_agent.steward import actions

    carried.approved()
    carried.post(name="second", sites={"a": {"key": carried.site.public_key}} | roster("b"), seed=2)
    actions.approve_study(carried.site, actions.find_study(carried.site, "second"), 1)
    carried.run()
    labels = [entry.label.split(":")[0] for entry in carried.site.ledger.entries() if entry.study]
    assert labels == ["trial"] * 3 + ["second"] * 3


def test_a_refused_outcome_is_no_precedent_for_its_own_twin(carried):
    nearly = any_of(OUTCOME, excluding=RARE)
    alone(carried, outcomes={"event": cohort(OUTCOME), "nearly": nearly, "again": nearly})
    carried.run()
    summaries = [each.body for each in carried.released() if each.kind == "describe"]
    assert [each.kind for each in summaries] == ["describe", "failure", "failure"]
