"""Three sites with many rare outcomes: their true rows, and what real agents release of them."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
from scipy.special import expit

from ipev_agent.cdm.source import CdmSource
from ipev_agent.loop import Agent
from ipev_agent.steward import actions
from ipev_agent.store.site import open_site
from ipev_protocol.trust.signing import sign
from tests.agent.conftest import invitation
from tests.agent.tiny_cdm import ANALYSES, INDEX, TARGET, write_tables
from tests.protocol.builders import cohort, key_of, study

FLAGS = {"frail": 300, "robust": 301, "nearly": 302, "odd": 303, "smoker": 304}
GRADES = {"mild": 305, "moderate": 306, "severe": 307}
FLAGS |= GRADES
AGE, FEMALE, FRAIL, ODD = 1002, 8532001, 300102, 303102
OUTCOMES = [f"o{number}" for number in range(12)]
WASHOUTS = {1: 365, 2: 370}
SCORES = {
    "sex": {FEMALE: 0.7},
    "sex-frail": {FEMALE: -0.4, FRAIL: 0.9},
    "rare": {ODD: 2.0},
    "young": {AGE: 0.02, FEMALE: 1.0},
    "old": {AGE: 0.05, FEMALE: -0.8},
}


def true_rows(seed, site):
    """One row for each person. At site b a few leave early, and at site c only a few are men."""
    rng = np.random.default_rng([seed, ord(site)])
    size = int(rng.integers(1200, 1500))

    def a_few(most=9):
        return rng.permutation(size) < rng.integers(1, most + 1)

    rows = pd.DataFrame({"age": rng.integers(20, 90, size), "frail": rng.random(size) < 0.6})
    rows["female"] = ~a_few() if site == "c" else rng.random(size) < 0.55
    rows["robust"], rows["nearly"], rows["odd"] = ~rows.frail, ~a_few(), a_few()
    rows["smoker"] = rng.random(size) < 0.3
    rows["days_before"] = np.where(a_few(4), 367, np.where(rng.random(size) < 0.03, 100, 900))
    rows["days_after"] = np.where(a_few(25) & (site == "b"), 200, 500)
    for name in OUTCOMES:
        odds = rng.normal(0, 1) * rows.female + rng.uniform(0, 2) * rows.frail + rows.age / 50
        risk = expit(odds - 6)
        cases = max(rng.choice([8, 16, 26, 40, 70, 110]), 60 * (name == "o1"))
        rows[name] = rng.random(size) < risk * cases / risk.sum()
        # Some had it before, and some of those have it again.
        rows[f"{name}_before"] = a_few(4) | (rows[name] & (rng.random(size) < 0.08))
    rows["wide"], rows["wide_before"] = rows.o0 | a_few(4), rows.o0_before
    # Far from o1 in all, but not among men.
    more = (rows.female & (rng.random(size) < 0.04)) | (~rows.female & a_few())
    rows["wider"], rows["wider_before"] = rows.o1 | more, rows.o1_before
    grade = rng.choice(list(GRADES), size, p=[0.14, 0.43, 0.43])
    return rows.assign(**{name: grade == name for name in GRADES})


def with_population(rows, version, outcome):
    """The study's rules, once more: `base` is whom Table 1 describes."""
    base = rows.days_before >= WASHOUTS[version]
    studied = base & ~rows[f"{outcome}_before"] & ((rows.days_after > 365) | rows[outcome])
    return rows.assign(base=base, studied=studied, has=rows[outcome], everyone=True, target=True)


def _write(folder, rows):
    person, every = np.arange(len(rows)) + 1, [*OUTCOMES, "wide", "wider"]
    records = [(person, TARGET, 0), *((person[rows[name]], c, -30) for name, c in FLAGS.items())]
    for concept, name in enumerate(every, start=200):
        records += [(person[rows[name]], concept, 100)]
        records += [(person[rows[f"{name}_before"]], concept, -50)]
    observed = INDEX - rows.days_before.to_numpy(), INDEX + rows.days_after.to_numpy()
    sex = np.where(rows.female, 8532, 8507)
    return write_tables(folder, person, rows.age.to_numpy(), sex, observed, records)


def _every_record(concept):
    definition = cohort(concept)
    definition["PrimaryCriteria"]["PrimaryCriteriaLimit"] = {"Type": "All"}
    definition["QualifiedLimit"] = definition["ExpressionLimit"] = {"Type": "All"}
    return definition | {"EndStrategy": {"DateOffset": {"DateField": "StartDate", "Offset": 0}}}


def _version(version, sites):
    every, features = [*OUTCOMES, "wide", "wider"], {"analyses": ANALYSES}
    outcomes = {name: _every_record(concept) for concept, name in enumerate(every, start=200)}
    if version > 1:
        outcomes = dict(list(outcomes.items())[:2])
    scored = [
        name
        for name in ("o0", "o1", "o2", "o3", "o4", "o5", "o6", "o7", "wide", "wider")
        if name in outcomes
    ]
    return study(
        version=version,
        sites={name: {"key": site.public_key} for name, site in sites.items()},
        outcomes=outcomes,
        population={"washout_days": WASHOUTS[version]},
        subgroups={"everyone": cohort(TARGET)}
        | {name: cohort(FLAGS[name]) for name in ("nearly", "frail", "robust", *GRADES)},
        table1={"smoker": [FLAGS["smoker"]]},
        features=features,
        leave_one_out="uniform",
        context=True,
        comparators={
            f"{name}-{outcome}": {
                "outcome": outcome,
                "model": {"features": features, "intercept": -4, "coefficients": terms},
            }
            for outcome in scored
            for name, terms in SCORES.items()
        },
    )


def run_network(folder, seed):
    """Return each site's true rows, and every signed document of two versions of the study."""
    truth, sites, documents = {name: true_rows(seed, name) for name in "abc"}, {}, {}
    with ExitStack() as stack:
        for name, rows in truth.items():
            source = CdmSource(location=str(_write(folder / f"cdm-{name}", rows)), threads=1)
            invited = invitation().model_copy(update={"site": name})
            actions.join(folder / name, invited, source, policy={"max_cohorts": 99}, offline=True)
            sites[name] = stack.enter_context(open_site(folder / name))
        agents = {name: Agent(site) for name, site in sites.items()}

        def take_turn(name, version):
            site = sites[name]
            with site.database:
                assert site.inbox.receive(documents.values()) == []
            actions.approve_study(site, actions.find_study(site, "trial"), version)
            worked = agents[name].run(until_idle=True)
            left = (entry.envelope for entry in site.ledger.entries() if entry.study)
            documents.update((envelope.digest, envelope) for envelope in left)
            return worked

        for version in WASHOUTS:
            envelope = sign(_version(version, sites), key_of("lead"))
            documents[envelope.digest] = envelope
            while sum(take_turn(name, version) for name in sites):
                pass
    return truth, list(documents.values())
