import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency

from ipev_agent.disclosure.gate import Gate
from ipev_agent.disclosure.proposals import propose
from ipev_agent.evaluation.feature_scores import chi_square, pnf, selected_columns
from ipev_protocol.errors import Code, StepError
from ipev_protocol.releases.kinds import Proposal
from ipev_protocol.releases.supersets import merge_proposals
from ipev_protocol.study.definition import Selection
from tests.agent.learning.cohorts import AGE, VISITS, condition, simulate


def proposed(cohort, k=10, **selection):
    rows = (cohort.covariates, cohort.person, cohort.outcome, cohort.split)
    return propose(*rows, Selection(**selection), Gate(k))


def test_scores_and_supersets_match_five_real_databases(reference):
    folder = reference / "hf-t2dm"
    expected = json.loads((folder / "expected_supersets.json").read_text(encoding="utf-8"))
    sizes = pd.read_csv(folder / "published_performance.csv").groupby("database").first()
    table = pd.read_parquet(folder / "covariate_counts.parquet").merge(
        pd.read_parquet(folder / "expected_scores.parquet")
    )
    proposals = []
    for database, own in table.sort_values("covariate_id").groupby("database"):
        carriers = own[["without_outcome", "with_outcome"]].to_numpy().T
        patients, events = sizes.patients[database], sizes.outcomes[database]
        rows = np.array([patients - events, events])
        np.testing.assert_allclose(chi_square(carriers, rows), own.chi_square, 1e-9, 1e-9)
        np.testing.assert_allclose(pnf(carriers, rows), own.pnf, 1e-9, 1e-12)
        chosen = selected_columns(carriers, rows, Selection())
        by_chi_square, by_pnf = (own.covariate_id[each].tolist() for each in chosen)
        assert len(by_chi_square) == expected["chi_square"][database]
        assert len(by_pnf) == expected["pnf"][database]
        proposals.append(Proposal(chi_square=by_chi_square, pnf=by_pnf, names={}))
    supersets = merge_proposals(proposals)
    for name in expected.keys() - {"rule", "chi_square", "pnf"}:
        assert len(getattr(supersets, name)) == expected[name]


def test_a_pnf_on_the_threshold_is_not_above_it():
    others = np.arange(1, 100)
    carriers, rows = np.array([7 * others, 3 * others]), np.array([7007, 1001])
    assert (pnf(carriers, rows) == 1.5).all()


@pytest.mark.parametrize("k", [10, 50])
def test_a_proposal_holds_the_eligible_features_that_score_on_training_rows(k):
    cohort = simulate(most_rows=3, signal=1.5)
    outcome = cohort.outcome[cohort.split.train]
    by_chi_square, by_pnf = [], []
    for id_ in sorted(id_ for id_ in cohort.columns if id_ != AGE and cohort.is_eligible(id_, k)):
        carries = cohort.columns[id_][cohort.split.train] != 0
        table = np.bincount(2 * carries + outcome).reshape(2, 2)
        p1, p0 = carries[outcome].mean(), carries[~outcome].mean()
        by_chi_square += [id_] * bool(chi2_contingency(table, correction=False).pvalue < 0.05)
        by_pnf += [id_] * bool(1 + (p1 - p0) / (p1 + p0) > 1.2)
    assert by_pnf
    assert proposed(cohort, k, chi_square_p=0.05, pnf=1.2) == (tuple(by_chi_square), tuple(by_pnf))


def test_a_concept_is_proposed_once_and_a_count_never():
    cohort = simulate(signal=1.5)
    cohort.columns[condition(0) + 2] = cohort.columns[VISITS] = cohort.columns[condition(0)]
    assert {VISITS, condition(0), condition(0) + 2} <= set(proposed(cohort)[0])
    concepts = proposed(cohort, by="concept")[0]
    assert concepts[:3] == (100, 101, 102)


@pytest.mark.parametrize("design", ["cv3_test", "validation_test"])
def test_held_out_outcomes_change_no_proposal(design):
    cohort = simulate(design=design)
    changed = replace(cohort, outcome=cohort.outcome ^ ~cohort.split.train)
    assert proposed(cohort)[0]
    assert proposed(changed) == proposed(cohort)


def test_too_few_events_give_no_proposal():
    with pytest.raises(StepError) as raised:
        proposed(simulate(40))
    assert raised.value.code == Code.TOO_FEW_PATIENTS
