import json

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from ipev_agent.learning.preprocessing import kept_columns
from ipev_agent.rows.counts import count_columns
from ipev_agent.rows.splits import Split
from ipev_protocol.study.definition import Preprocessing
from ipev_protocol.study.designs import NAMED_DESIGNS, Design
from tests.agent.learning.cohorts import simulate


@pytest.mark.parametrize("setting", ["default", "hf"])
def test_preprocessing_matches_patient_level_prediction(reference, setting):
    folder = reference / "features" / "gibleed" / setting
    expected = json.loads((folder / "preprocessing.json").read_text(encoding="utf-8"))
    entries, rows = pd.read_parquet(folder / "covariates.parquet"), expected["population_size"]
    ids, column = np.unique(entries.covariate_id, return_inverse=True)
    values = csr_array((entries.value, (entries.row_id - 1, column)), shape=(rows, len(ids)))

    counts = count_columns(values, np.zeros(rows, bool), Split(np.full(rows, -1), Design()))
    kept = kept_columns(ids, counts.carriers[0, 0], counts.binary[0], rows, Preprocessing())

    assert set(ids[~kept]) == {*expected["redundant"], *expected["infrequent"]}
    assert ids[kept].tolist() == expected["kept"]
    assert counts.largest[0, kept].tolist() == expected["max_value"]


def test_each_rule_can_be_switched_off():
    ids, carriers = np.array([1001, 2001, 1102, 2102]), np.array([2999, 1, 3000, 2])

    def kept(**settings):
        return ids[kept_columns(ids, carriers, ids > 0, 3000, Preprocessing(**settings))].tolist()

    assert kept() == [2001]
    assert kept(min_fraction=0) == [2001, 2102]
    assert kept(remove_redundancy=False) == [1001, 1102]


@pytest.mark.parametrize("design", list(NAMED_DESIGNS)[:4])
def test_every_fit_counts_only_its_own_rows(design):
    cohort = simulate(300, design=design)
    values = cohort.covariates.values
    counts = count_columns(values, cohort.outcome, cohort.split)
    for fit in range(cohort.split.folds + 1):
        rows = cohort.split.fitted_rows(fit)
        dense, outcome = values.toarray()[rows], cohort.outcome[rows]
        assert counts.rows[fit].tolist() == [(~outcome).sum(), outcome.sum()]
        assert (counts.carriers[fit] == [(dense[y] != 0).sum(0) for y in (~outcome, outcome)]).all()
        assert (counts.binary[fit] == np.isin(dense, (0, 1)).all(0)).all()
        assert (counts.largest[fit] == abs(dense).max(0)).all()
        assert counts.spread[fit] == pytest.approx(dense.std(0))
