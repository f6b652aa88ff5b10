"""A model of three figures must give the risks of the exact one, however large its intercept."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

from ipev_agent.disclosure.rounding import rounded_together
from tests.agent.learning.cohorts import AGE, FEMALE, MEASURED, cohort_of

PEOPLE = 4000
# The mean and SD of a value, and its effect on the log odds for each SD.
NARROW = {
    "pH": (7.4, 0.07, -1.2),
    "year": (2015, 3, 0.4),
    "sodium": (139, 4, -1),
    "°C": (37, 0.5, 1.6),
}


def three_figures(numbers):
    return [float(f"{number:.3g}") for number in numbers]


def change(values, exact, released):
    """The ratio of the risks' sums, and the typical change in log odds."""
    before, after = (values @ slopes + intercept for slopes, intercept in (exact, released))
    return expit(after).sum() / expit(before).sum(), np.abs(after - before).mean()


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("seed", range(10))
def test_a_large_intercept_keeps_the_risks(name, seed):
    random, (mean, sd, effect) = np.random.default_rng(seed), NARROW[name]
    values = np.column_stack(
        [
            random.normal(mean, sd, PEOPLE),
            random.integers(18, 90, PEOPLE),
            random.random(PEOPLE) < 0.3,
        ]
    )
    slopes = np.array([effect / sd, 0.03, 0.5]) * random.uniform(0.9, 1.3, 3)
    exact = slopes, -3 - values.mean(axis=0) @ slopes
    released = rounded_together(*exact, csr_array(values), np.ones(PEOPLE))
    assert [*released[0], released[1]] == three_figures([*released[0], released[1]])
    ratio, typical = change(values, exact, released)
    assert ratio == pytest.approx(1, abs=0.03)
    # A year's third figure times 2015 is nearly a whole number, so its slope must move furthest.
    assert typical < (0.08 if name == "year" else 0.05)


@pytest.mark.parametrize("seed", range(5))
def test_a_value_that_few_have_keeps_the_risks_of_those_who_have_it(seed):
    random = np.random.default_rng(seed)
    is_measured = random.random(PEOPLE) < 0.2
    values = np.column_stack([is_measured, is_measured * random.normal(7.4, 0.07, PEOPLE)])
    slope = random.uniform(14, 19)
    exact = np.array([7.4 * slope, -slope]), -3.0
    released = rounded_together(*exact, csr_array(values), np.ones(PEOPLE))
    for rows in (is_measured, ~is_measured):
        assert change(values[rows], exact, released)[0] == pytest.approx(1, abs=0.06)


def test_an_ordinary_model_is_rounded_number_by_number():
    random = np.random.default_rng(0)
    values = csr_array((random.random((PEOPLE, 50)) < 0.1).astype(float))
    slopes = random.normal(0, 0.4, 50) * (random.random(50) < 0.6)
    released, intercept = rounded_together(slopes, -3.21, values, np.ones(PEOPLE))
    assert (list(released), intercept) == (three_figures(slopes), -3.21)


@pytest.mark.parametrize("seed", range(4))
def test_a_sites_lasso_on_a_narrow_value_expects_as_many_cases_as_there_are(seed):
    random = np.random.default_rng(seed)
    ph = random.normal(7.4, 0.07, PEOPLE)
    cohort = cohort_of({MEASURED: ph}, random.random(PEOPLE) < expit(-2 - 19 * (ph - 7.4)), "cv3")
    model = cohort.develop().model
    assert model.intercept > 100
    assert expit(cohort.score(model)).sum() == pytest.approx(cohort.outcome.sum(), rel=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_baseline_for_an_outcome_of_old_age_expects_as_many_cases_as_there_are(seed):
    random = np.random.default_rng(seed)
    age, female = random.integers(60, 100, 40_000) * 1.0, random.integers(0, 2, 40_000) * 1.0
    outcome = random.random(40_000) < expit(-10.5 + 0.09 * age)
    cohort = cohort_of({AGE: age, FEMALE: female}, outcome)
    model = cohort.develop(feature_set="age_sex").model
    assert expit(cohort.score(model)).sum() == pytest.approx(outcome.sum(), rel=0.015)
