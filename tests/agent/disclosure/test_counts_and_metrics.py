"""The privacy promise, for counts, tables and metrics."""

from collections import defaultdict
from itertools import pairwise, product

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx
from scipy.sparse import csr_array
from scipy.special import expit, logit

from ipev_agent.cdm.population import Attrition, Population
from ipev_agent.disclosure.feature_use import Carriers, release_feature_use
from ipev_agent.disclosure.gate import Gate
from ipev_agent.disclosure.summaries import release_names, release_summary
from ipev_agent.rows.covariates import Covariates
from ipev_protocol.releases.evaluations import RiskBin
from ipev_protocol.study.features import DEFAULT_FEATURES
from ipev_protocol.study.models import AverageModel, LinearModel, Tree, TreeModel
from tests.agent.evaluation.samples import FEMALE, MALE, evaluate, sample

AGE, COMMON, RARE, ABSENT = 1002, 5102, 6102, 7102


def test_bands_at_their_boundaries():
    assert [Gate().band(n) for n in (0, 1, 10, 11, 20, 21)] == [None, None, None, 15, 15, 25]
    assert [Gate(20).band(n) for n in (20, 21, 40, 41)] == [None, 30, 30, 50]
    assert [Gate().lower_edge(n) for n in (10, 11, 20, 21)] == [0, 11, 11, 21]


def test_bands_are_twice_as_wide_where_people_are_divided():
    gate, counts = Gate(divides_people=True), (10, 11, 20, 21, 40, 41)
    assert [gate.band(n) for n in counts] == [None, 15, 15, 30, 30, 50]
    assert [gate.lower_edge(n) for n in counts] == [0, 11, 11, 21, 21, 41]
    assert [gate.upper_edge(n) for n in counts] == [10, 20, 20, 40, 40, 60]


@pytest.mark.parametrize("k", [10, 30])
def test_every_pair_of_bands_leaves_at_least_k_differences(k):
    counts = defaultdict(list)
    for count in range(8 * k + 1):
        counts[Gate(k).band(count)].append(count)
    for whole, part in product(counts.values(), repeat=2):
        differences = {a - b for a in whole for b in part if a >= b}
        if differences:
            assert len(differences) >= k
            assert not differences <= set(range(1, k + 1))


@pytest.mark.parametrize(("k", "rows_each", "events"), [(10, 1, 40), (10, 6, 500), (30, 2, 400)])
def test_recounting_shows_that_every_bin_passes_the_gate(k, rows_each, events):
    group, log_odds = sample(3000, events, rows_each=rows_each)
    # One person's rows are alike, so that they crowd into the same bins.
    for column in (log_odds, group.outcome, group.age, group.gender_concept_id):
        column[:] = np.repeat(column[::rows_each], rows_each)
    risk, calibration = expit(log_odds), evaluate(group, log_odds, k=k).performance.calibration
    table = calibration.risk_table
    assert (table[0].lower, table[-1].upper) == (0, 1)
    assert all(low.upper == high.lower for low, high in pairwise(table))
    bins = [(each, (risk > each.lower) & (risk <= each.upper)) for each in table]
    for each in calibration.by_age_and_sex:
        sex = group.gender_concept_id == {"female": FEMALE, "male": MALE}[each.sex]
        bins.append(
            (each, sex & (group.age >= each.age_from) & (group.age < (each.age_below or 999)))
        )
    assert len(bins) > len(table) > 1
    for each, rows in bins:
        for count, members in ((each.events, group.outcome), (each.non_events, ~group.outcome)):
            assert len(set(group.person[rows & members])) > k
            assert count == Gate(k).band(np.sum(rows & members))
        assert each.mean_risk == approx(risk[rows].mean(), rel=0.15)


def test_one_sex_is_shown_without_the_other_only_if_it_is_nearly_everyone():
    group, log_odds = sample(2000, 200)
    group.gender_concept_id[np.flatnonzero(group.outcome)[10:]] = FEMALE
    assert evaluate(group, log_odds).performance.calibration.by_age_and_sex == ()
    group.gender_concept_id[:] = FEMALE
    women = evaluate(group, log_odds).performance.calibration.by_age_and_sex
    assert {each.sex for each in women} == {"female"}
    group.gender_concept_id[:10] = MALE
    assert evaluate(group, log_odds).performance.calibration.by_age_and_sex == women


@pytest.mark.parametrize("direction", [1, -1])
def test_the_recalibrated_tables_hold_no_new_count(direction):
    group, log_odds = sample(5000, 600)
    released = evaluate(group, direction * 2 * log_odds).performance
    before, after = released.calibration, released.recalibrated

    def counts(table):
        return [(each.events, each.non_events) for each in table]

    assert counts(after.risk_table) == counts(before.risk_table)[::direction]
    assert counts(after.by_age_and_sex) == counts(before.by_age_and_sex)
    assert after.risk_table != before.risk_table


def odds_to_events(log_odds, others):
    return others * np.exp(log_odds)


# Each would return the event count almost exactly if it were not reweighted.
ESTIMATES = {
    "brier": lambda p, n: (p.calibration.brier - 0.002**2) * n / (1 - 2 * 0.002),
    "in_the_large": lambda p, n: odds_to_events(p.calibration.in_the_large + logit(0.002), n),
    "intercept": lambda p, n: odds_to_events(
        p.calibration.intercept + p.calibration.slope * logit(0.002), n
    ),
    "recalibrated_mean": lambda p, n: p.recalibrated.mean_risk * n,
    "recalibrated_brier": lambda p, n: p.recalibrated.brier * n,
    "recalibrated_bin": lambda p, n: p.recalibrated.risk_table[0].mean_risk * n,
}


def estimated_events(folds):
    """The true counts, with each class always in one band, and what each release suggests."""
    counts, estimates = np.tile(np.arange(21, 31), 6), defaultdict(list)
    for seed, events in enumerate(counts):
        group, _ = sample(2001, events, seed=seed, folds=folds)
        # Both classes get the same spread of risks, so that chance hides nothing.
        log_odds = np.empty(2001)
        for rows in (group.outcome, ~group.outcome):
            log_odds[rows] = logit(0.002) + np.linspace(-0.1, 0.1, rows.sum())
        released = evaluate(group, log_odds).performance
        for name, estimate in ESTIMATES.items():
            estimates[name].append(estimate(released, 2000))
    return counts, estimates


@pytest.mark.parametrize("folds", [None, 10])
def test_metrics_give_back_only_the_band_of_the_event_count(folds):
    _, estimates = estimated_events(folds)
    for name, values in estimates.items():
        assert len(set(values)) == 1, name
        assert np.mean(values) == approx(25, abs=1.5), name


def test_without_reweighting_the_same_estimates_find_the_event_count(monkeypatch):
    monkeypatch.setattr(Gate, "band_or_half", lambda _, count: count)
    monkeypatch.setattr("ipev_agent.disclosure.risk_tables.Bins.age_sex_table", lambda *_: ())
    monkeypatch.setattr("ipev_agent.disclosure.risk_tables.RiskBin", RiskBin.model_construct)
    counts, estimates = estimated_events(None)
    for name, values in estimates.items():
        assert np.corrcoef(counts, values)[0, 1] > 0.95, name


def test_the_spread_over_folds_does_not_show_how_events_divide():
    spreads = set()
    for events in range(21, 31):
        group, _ = sample(2000, events, folds=10)
        spreads.add(evaluate(group, np.full(2000, -4.0)).performance.fold_sd)
    assert len(spreads) == 1


def summary_of(people, events, women, old, *, k=10, rows_each=1):
    person = np.repeat(np.arange(people + 50), rows_each)
    index = np.full(len(person), np.datetime64("2020-01-01"))
    entries = pa.table(
        {
            "subject_id": person,
            "cohort_start_date": index,
            "observation_start_date": index - 400 - person % 2 * 100,
            "age": pa.array(np.where(person < old, 104, 42), mask=person == people - 1),
            "gender_concept_id": np.where(person < women, FEMALE, MALE),
        }
    )
    rows = np.flatnonzero(person < people)
    attrition = [
        Attrition("start", len(person), people + 50, events * rows_each, events),
        Attrition("washout", len(rows), people, events * rows_each, events),
    ]
    return release_summary(
        entries=entries,
        population=Population(rows, person[rows] < events, attrition, base=rows),
        inclusion=[people + 52, people + 50],
        subgroups={"frail": person < old, "excluded": person >= people},
        conditions={"gout": person < women},
        vocabulary_version="v5.0\x1b[2J 2026",
        derived_tables={"drug_era"},
        gate=Gate(k),
    )


def test_cohorts_in_the_same_bands_give_the_same_attrition_and_table_1():
    assert summary_of(92, 11, 31, 0) == summary_of(98, 20, 37, 6, rows_each=3)
    assert summary_of(92, 11, 31, 0) != summary_of(92, 10, 31, 0)


def test_table_1_counts_people_in_fixed_categories():
    summary = summary_of(200, 33, 120, 21, rows_each=2)
    table = summary.characteristics
    assert (table.patients, table.events, table.female, table.male) == (195, 35, 115, 75)
    assert table.age_groups == (None,) * 8 + (175,) + (None,) * 9 + (25,)
    assert (table.subgroups, table.conditions) == ({"frail": 25, "excluded": None}, {"gout": 115})
    assert table.age.mean == round((21 * 104 + 178 * 42) / 199, 1)
    assert table.days_of_prior_observation.model_dump() == {"mean": 450, "sd": 50.1}
    assert [step.patients for step in summary.attrition] == [245, 195]
    assert summary.vocabulary_version == "v5.0 [2J 2026"


@pytest.mark.parametrize(
    ("people", "k", "shown"), [(0, 10, False), (100, 10, False), (101, 10, True), (120, 30, False)]
)
def test_a_mean_needs_a_band_above_100(people, k, shown):
    table = summary_of(people, 0, 0, 0, k=k).characteristics
    assert (table.days_of_prior_observation is not None) is shown


def test_only_short_plain_names_of_standard_concepts_leave():
    names = {1: "a\r\nb\u202e", 2: "x" * 999, 3: None, 2_000_000_000: "Ward 9, bed 2"}
    assert release_names(names) == {1: "a b", 2: "x" * 255}


def feature_use(model, rare_people=10):
    person = np.arange(400) // 2
    columns = np.column_stack((np.full(400, 52), person < 83, person < rare_people))
    ids = np.array([AGE, COMMON, RARE])
    site = Carriers.of(Covariates(ids, ids, csr_array(columns * 1.0)), person, np.arange(400))
    return release_feature_use(model, site, Gate())


def linear(coefficients):
    return LinearModel(features=DEFAULT_FEATURES, intercept=-3, coefficients=coefficients)


def test_feature_use_weighs_age_by_its_size_and_cannot_tell_few_from_none():
    model = linear({AGE: 0.04, COMMON: -1, RARE: 0.5, ABSENT: 0.5})
    use = feature_use(model)
    assert use.carriers == {AGE: 195, COMMON: 85, RARE: None, ABSENT: None}
    assert use.unrecorded_weight == 1 / (0.04 * 50 + 2)
    assert use == feature_use(model, rare_people=0) != feature_use(model, rare_people=11)


def test_feature_use_of_every_kind_of_model():
    many = linear({concept * 1000 + 102: concept for concept in range(1, 31)})
    assert list(feature_use(many).carriers) == [concept * 1000 + 102 for concept in range(11, 31)]
    assert feature_use(linear({})).unrecorded_weight == 0
    tree = Tree(
        feature=(COMMON, 0, ABSENT, 0, 0),
        threshold=(0.5, 0, 0.5, 0, 0),
        left=(1, -1, 3, -1, -1),
        right=(2, -1, 4, -1, -1),
        value=(0, 0, 0, 2, 4),
        weight=1,
    )
    trees = TreeModel(features=DEFAULT_FEATURES, scale="log_odds", base=0, trees=(tree,))
    assert feature_use(trees).unrecorded_weight == 0.25
    average = AverageModel(members=(trees, linear({RARE: 9})), weights=(0.8, 0.2))
    assert feature_use(average).unrecorded_weight == 0.4
