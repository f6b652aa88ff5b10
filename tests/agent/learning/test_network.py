"""The network's fit against the pooled rows, through the real plan, masks and noise."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.sparse import csr_array, hstack
from scipy.special import expit

from benchmarks.federated_sites import NETWORKS, MatrixNetwork, auroc, claims_sites, pooled_auroc
from ipev_agent.disclosure import noise
from ipev_agent.disclosure.noise import Noise
from ipev_agent.evaluation.scoring import score_models
from ipev_agent.learning.network import newton
from ipev_agent.rows.covariates import Covariates
from ipev_agent.steps.steering import AGE_SHRINKAGE
from ipev_protocol.errors import Code
from ipev_protocol.study.features import AGE

SMALL = {"columns": 300, "incidence": 0.1}


def small_sites(sizes=(2500, 2000, 1500, 1000), lacking=0.1, seed=0):
    return claims_sites(sizes, lacking, seed, external=8000, **SMALL)


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(Noise, "_normal", lambda _, ids, *rest: np.zeros(len(ids)))
    monkeypatch.setattr(Noise, "sd", 0)
    monkeypatch.setattr(noise, "FRESH_SD", 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_it_is_as_good_as_pooling_the_rows(tmp_path, name):
    gaps = []
    for seed in (11, 12, 13):
        sites, external = claims_sites(*NETWORKS[name], seed)
        network = MatrixNetwork(sites, tmp_path / str(seed)).run()
        assert max(step.round.number for step, _ in network.taken if step.round) == 12
        pooled = pooled_auroc(list(sites.values()), external)
        gaps.append(auroc(network.models[None].model, external) - pooled)
    assert min(gaps) > -0.005, gaps


@pytest.mark.parametrize("without", [None, "site-0"])
def test_without_noise_it_meets_the_pooled_optimality_conditions(tmp_path, no_noise, without):
    """The slopes come from dense arithmetic on the pooled rows, with an intercept for each site."""
    sites, _ = small_sites()
    found = MatrixNetwork(sites, tmp_path).run().models[without]
    ids, slopes, votes = sites["site-0"][0].ids, 0, 0
    beta = np.array([found.model.coefficients.get(each, 0) for each in ids])
    for covariates, y in (rows for name, rows in sites.items() if name != without):
        x = covariates.values.toarray().astype(float)
        cases, others = ((count - 1) // 10 * 10 + 5 for count in (y.sum(), (~y).sum()))
        weight = np.where(y, 1, others / cases * y.sum() / (~y).sum())
        score = x @ beta
        intercept = brentq(lambda b, w=weight, s=score, y=y: w @ (y - expit(s + b)), -30, 30)
        slopes += x.T @ (weight * (y - expit(score + intercept)))
        cells = [((x != 0) == has)[y == own].sum(0) for has in (True, False) for own in (0, 1)]
        votes += (np.min(cells, axis=0) > 10) | (ids == AGE)
    unit = np.where(ids == AGE, AGE_SHRINKAGE * 100, 1)
    pulls = slopes / unit / found.tuning["penalty"] - newton.RIDGE * beta * unit
    used = beta != 0
    assert used.sum() > 10 and not used[votes < 2].any()
    assert found.usable_features == (votes >= 2).sum()
    # Coefficients are released to three figures.
    assert np.abs(pulls - np.sign(beta))[used].max() < 0.05
    assert np.abs(pulls)[~used & (votes >= 2)].max() < 1.01


def test_nothing_of_a_sites_outcomes_reaches_the_model_without_it(tmp_path):
    """The site that changes goes from steering every other model to offering nothing."""
    sites, _ = small_sites()
    covariates, y = sites["site-0"]
    changed = sites | {"site-0": (covariates, np.arange(len(y)) < 8)}
    before, after = (
        MatrixNetwork(each, tmp_path / name).run().models
        for name, each in zip("ab", (sites, changed), strict=True)
    )
    assert before["site-0"] == after["site-0"]
    assert before[None].model != after[None].model


def test_a_site_with_too_few_cases_adds_its_rows_and_the_largest_steers(tmp_path):
    sites, external = small_sites((60, 2500, 2000), seed=1)
    assert 0 < sites["site-0"][1].sum() <= 10
    network = MatrixNetwork(sites, tmp_path).run()
    (offer,) = (it for step, it in network.taken if (step.site, step.kind) == ("site-0", "offer"))
    assert (offer.events, offer.features["all"].ids) == (None, ())
    assert {step.site for step, _ in network.taken if step.kind == "steer"} == {"site-1"}
    assert sum(step.site == "site-0" for step, _ in network.taken) == 1 + 12
    assert list(network.models) == [None]
    assert auroc(network.models[None].model, external) > 0.58


def test_a_site_with_no_case_at_all_does_no_harm(tmp_path):
    sites, external = small_sites((2500, 2000, 200))
    sites["site-2"] = sites["site-2"][0], np.zeros(200, bool)
    assert auroc(MatrixNetwork(sites, tmp_path).run().models[None].model, external) > 0.58


def test_the_one_intercept_expects_the_networks_cases(tmp_path):
    sites, _ = small_sites((4000, 4000, 4000), lacking=0)
    covariates, y = sites["site-1"]
    sites["site-1"] = covariates, y & (np.arange(len(y)) % 3 == 0)
    sites["site-2"] = sites["site-2"][0], sites["site-2"][1] & (np.arange(len(y)) % 2 == 0)
    model = MatrixNetwork(sites, tmp_path).run().models[None].model
    expected = sum(expit(next(score_models([model], x))).sum() for x, _ in sites.values())
    assert expected == pytest.approx(sum(y.sum() for _, y in sites.values()), rel=0.06)


def with_column(rows, values):
    covariates, _ = rows
    x = csr_array(hstack([covariates.values, csr_array(values[:, None])]))
    return Covariates(np.append(covariates.ids, 10**9 + 706), np.append(covariates.concepts, 9), x)


def test_a_measured_value_far_from_zero_keeps_its_effect(tmp_path):
    random = np.random.default_rng(0)

    def with_sodium(rows):
        sodium = random.normal(139, 4, len(rows[1]))
        return with_column(rows, sodium), random.random(len(sodium)) < expit(
            -2.5 - (sodium - 139) / 4
        )

    sites, external = small_sites((2500, 2000, 1500))
    sites, external = {name: with_sodium(it) for name, it in sites.items()}, with_sodium(external)
    model = MatrixNetwork(sites, tmp_path).run().models[None].model
    assert model.coefficients[10**9 + 706] == pytest.approx(-0.24, abs=0.04)
    assert auroc(model, external) > pooled_auroc([*sites.values()], external) - 0.005
    expected = expit(next(score_models([model], external[0]))).mean()
    assert expected == pytest.approx(external[1].mean(), rel=0.1)


@pytest.mark.parametrize(("seed", "effect"), [(0, 12), (1, 18), (5, 14)])
def test_rounding_for_a_narrow_value_leaves_the_risks_right(tmp_path, seed, effect):
    random = np.random.default_rng(seed)

    def with_acidity(rows):
        ph = random.normal(7.4, 0.07, len(rows[1]))
        return with_column(rows, ph), random.random(len(ph)) < expit(-2.5 - (ph - 7.4) * effect)

    sites = {name: with_acidity(it) for name, it in small_sites((2500, 2000, 1500))[0].items()}
    model = MatrixNetwork(sites, tmp_path).run().models[None].model
    expected = sum(expit(next(score_models([model], x))).sum() for x, _ in sites.values())
    assert expected == pytest.approx(sum(y.sum() for _, y in sites.values()), rel=0.08)


def test_a_fit_that_has_not_converged_gives_no_model(tmp_path, monkeypatch):
    monkeypatch.setattr(newton, "LONGEST_STEP", 0.005)
    sites, _ = small_sites((2500, 2000, 1500))
    sites = {
        name: (x, y & (x.values[:, [0]].toarray()[:, 0] > 55)) for name, (x, y) in sites.items()
    }
    assert MatrixNetwork(sites, tmp_path).run().models[None].code is Code.NOT_CONVERGED


def test_a_feature_that_leaves_the_model_leaves_no_trace_of_a_coefficient():
    starts = np.random.default_rng(0).uniform(0.001, 0.01, 200)
    zeros, ones = np.zeros(200), np.ones(200)
    visits = [newton.Visit(starts, zeros, 50.0)]
    search = newton.Search(visits, 12, 100 * ones, ones, csr_array(np.eye(200)), ones, 1, 1, 22)
    assert not search.next().coefficients.any()
