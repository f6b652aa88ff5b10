"""One site, and a study whose targets, windows and periods nest in and divide each other."""

from itertools import product

import numpy as np
import pandas as pd

from ipev_protocol.releases.kinds import AGE_GROUPS
from tests.agent.tiny_cdm import INDEX, OUTCOME, TARGET, write_tables
from tests.audit import one_site
from tests.audit.reader import edges
from tests.protocol.builders import cohort

FRAIL = 300
# Each name's attributes in the study, and the same as a condition on the true rows.
TARGETS = {
    "all": ({}, "age >= 0"),
    "known": ({"prior_observation_days": 400}, "known"),
    "women": ({"sex": "female"}, "female"),
    "men": ({"sex": "male"}, "~female"),
    "young": ({"age": [0, 49]}, "age < 50"),
    "middle": ({"age": [50, 79]}, "age >= 50 & age < 80"),
    "old": ({"age": [80, 120]}, "age >= 80"),
}
WINDOWS = {"year": (1, 365), "half": (1, 180), "longer": (1, 190), "most": (1, 280)}
SUBGROUPS = {"frail": (cohort(FRAIL), "frail")}
PERIODS = {
    "spring": ({"to": "2015-05-31"}, "season == 0"),
    "summer": ({"from": "2015-06-01", "to": "2015-08-31"}, "season == 1"),
    "autumn": ({"from": "2015-09-01"}, "season == 2"),
}
GROUPS = {"target": "age >= 0"} | {name: who for name, (_, who) in (SUBGROUPS | PERIODS).items()}
DAYS = (100, 185, 250, 350, 999)  # Of the outcome. The last is beyond every window.
_TRAITS = {
    "age": AGE_GROUPS,
    "female": (False, True),
    "known": (False, True),
    "frail": (False, True),
    "season": range(3),
    "day": DAYS,
}
KINDS = pd.DataFrame(product(*_TRAITS.values()), columns=list(_TRAITS))


def true_rows(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1100, 1300))
    rows = pd.DataFrame(
        {
            "age": np.where(rng.random(size) < 0.012, 15, rng.integers(20, 84, size)),
            "female": rng.random(size) < 0.55,
        }
    )
    rows["known"] = rng.permutation(size) >= rng.integers(1, 8)
    rows["frail"] = rng.random(size) < np.where(rows.age >= 80, 0.6, 0.3)
    rows["season"] = rng.choice(3, size, p=[0.48, 0.48, 0.04])
    rows["day"] = rng.choice(DAYS, size, p=[0.1, 0.003, 0.02, 0.027, 0.85])
    return rows


def _write(folder, rows):
    person, index = np.arange(len(rows)) + 1, np.array([-30, 30, 120])[rows.season]
    records = [(person, TARGET, index), (person[rows.frail], FRAIL, -100)]
    records += [(person, OUTCOME, index + rows.day.to_numpy())]
    observed = INDEX + index - np.where(rows.known, 900, 300), np.full(len(rows), INDEX + 2000)
    sex = np.where(rows.female, 8532, 8507)
    return write_tables(folder, person, rows.age.to_numpy(), sex, observed, records)


def _settings():
    rules = {"min_days_at_risk": 0}
    return {
        "target": None,
        "targets": {name: {"cohort": cohort(TARGET)} | own for name, (own, _) in TARGETS.items()},
        "risk_windows": {name: {"risk_window": days} | rules for name, days in WINDOWS.items()},
        "subgroups": {name: own for name, (own, _) in SUBGROUPS.items()},
        "validation_targets": {name: own for name, (own, _) in PERIODS.items()},
    }


def released(folder, rows):
    return one_site.released(folder, _write(folder / "cdm", rows), _settings())


def _cases(window):
    return f"day <= {WINDOWS[window][1]}"


def _facts(views):
    """Each condition whose band can be read, with the kind of release that gives it."""
    for (target, window), (summary, groups) in views.items():
        who, last = TARGETS[target][1], summary.attrition[-1]
        yield "a problem's count", who, last.patients
        yield "a problem's count", f"{who} & {_cases(window)}", last.events
        for age, count in zip(AGE_GROUPS, summary.characteristics.age_groups, strict=True):
            yield "a cell of Table 1", f"{who} & age >= {age} & age < {age + 5}", count
        for name, each in groups.items():
            # Without metrics, a count that is not hidden may be another group's.
            if each.performance or each.events is None:
                how = "a period's count" if name in PERIODS else "a subgroup's count"
                yield how, f"{who} & {GROUPS[name]} & {_cases(window)}", each.events


def _sums_of_bins(views):
    for (target, window), (_, groups) in views.items():
        for name, each in groups.items():
            calibration = each.performance and each.performance.calibration
            for table in (
                (calibration.risk_table, calibration.by_age_and_sex) if calibration else ()
            ):
                if table:
                    who = f"{TARGETS[target][1]} & {GROUPS[name]} & {_cases(window)}"
                    yield who, *np.sum([edges(it.events) for it in table], axis=0)


def hidden_counts(views, floor):
    """A linear programme over every band finds each hidden count that must be 1 to 10."""
    facts = list(dict.fromkeys(_facts(views)))
    known = [(who, *(edges(band) if band else (0, floor))) for _, who, band in facts]
    known += _sums_of_bins(views)
    return one_site.proved_small(KINDS, known, {who: how for how, who, band in facts if not band})


def _auroc(evaluation):
    return evaluation and evaluation.performance and evaluation.performance.discrimination.auroc


def _differ_within_a_band(first, second):
    aurocs = _auroc(first), _auroc(second)
    return all(aurocs) and aurocs[0] != aurocs[1] and first.events == second.events


def near_twins(views):
    """One lies within the other, and both are in one band. If anything differs, 1 to 9 do."""
    for window in WINDOWS:
        if ("known", window) in views and ("all", window) in views:
            own, whole = (views[target, window][0] for target in ("known", "all"))
            if own.attrition[-1].patients == whole.attrition[-1].patients and own != whole:
                yield "twin targets", "~known"
    for (target, window), (_, groups) in views.items():
        for shorter, (_, last) in WINDOWS.items():
            if last < WINDOWS[window][1] and (target, shorter) in views:
                for name, each in groups.items():
                    if _differ_within_a_band(each, views[target, shorter][1].get(name)):
                        how = "twin windows" if name == "target" else "twin groups in two windows"
                        who = f"{TARGETS[target][1]} & {GROUPS[name]}"
                        yield how, f"{who} & {_cases(window)} & day > {last}"
