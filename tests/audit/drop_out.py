"""Two studies that correct for drop-out: of subgroups at thresholds, and of nested targets."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from ipev_protocol.releases.follow_up import MARKS
from ipev_protocol.releases.kinds import AGE_GROUPS
from tests.agent.tiny_cdm import INDEX, OUTCOME, TARGET, write_tables
from tests.audit import one_site
from tests.audit.reader import edges
from tests.protocol.builders import cohort

POPULATION = {"risk_window": [1, 100], "correct_drop_out": True}  # So a day is a mark.
AGES = range(20, 85)
SUBGROUPS = {
    "female": ({"sex": "female"}, "female"),
    "male": ({"sex": "male"}, "~female"),
    "young": ({"age": [0, 44]}, "age <= 44"),
    "middle": ({"age": [45, 64]}, "age >= 45 & age <= 64"),
    "old": ({"age": [65, None]}, "age >= 65"),
    "nearly-all-of-a-band": ({"age": [80, 83]}, "age >= 80 & age <= 83"),
    "its-rest": ({"age": [84, None]}, "age >= 84"),
}
THRESHOLDS = (0.06, 0.15)
TARGETS = {"all": ({}, "age >= 0"), "known": ({"prior_observation_days": 400}, "known")}


def true_rows(seed, deaths):
    """`day` is that of the outcome or death, or the first out of sight."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1300, 1500))
    age = rng.integers(20, 84, size)
    age[: rng.integers(2, 10)] = 84
    known = rng.permutation(size) >= 150
    rows = pd.DataFrame({"age": age, "female": rng.random(size) < 0.84, "known": known})
    rows["year"] = np.repeat(
        [2013, 2014, 2015],
        [first := rng.integers(12, 21), few := rng.integers(3, 10), size - first - few],
    )
    ends = ["outcome", "left", "died", "followed"]
    rows["end"] = rng.choice(ends, size, p=[0.25, 0.2, deaths, 0.55 - deaths])
    rows["day"] = np.where(rows.end == "followed", 999, rng.choice(MARKS, size))
    return rows


def _released(folder, rows, **settings):
    person, day = np.arange(len(rows)) + 1, rows.day.to_numpy()
    has, died, left = (rows.end == end for end in ("outcome", "died", "left"))
    index = 365 * (rows.year.to_numpy() - 2015)
    records = [(person, TARGET, index), (person[has], OUTCOME, (index + day)[has])]
    observed = index - np.where(rows.known, 900, 300), index + np.where(has, 999, day - left)
    people = person, (rows.age + 2015 - rows.year).to_numpy(), np.where(rows.female, 8532, 8507)
    observed, deaths = [INDEX + it for it in observed], (person[died], (index + day)[died])
    cdm = write_tables(folder / "cdm", *people, observed, records, deaths)
    return one_site.released(folder, cdm, settings | {"population": POPULATION})


def _limits(band, width):
    return band - width // 2 + 1, band + width // 2


def _kinds(**traits):
    return pd.DataFrame(product(*traits.values()), columns=list(traits))


def _above(risk):
    return f"age >= {next((age for age in AGES if expit(-4 + 0.03 * age) >= risk), 99)}"


def in_subgroups(folder, rows, floor, table_width):
    """What Table 1, the groups' counts, their bins and their thresholds prove to be small.

    A threshold that is left out has a side in its table's lowest band. The reader is told which.
    """
    subgroups = {name: own for name, (own, _) in SUBGROUPS.items()}
    ((summary, groups),) = _released(
        folder, rows, subgroups=subgroups, thresholds=THRESHOLDS
    ).values()
    table1, known, asked = summary.characteristics, [], {}

    def read(who, band, how, most=floor, k=floor):
        known.append((who, *(_limits(band, k) if band else (0, most))))
        asked.update({} if band else {who: how})

    for age, count in zip(AGE_GROUPS, table1.age_groups, strict=True):
        read(f"age >= {age} & age < {age + 5}", count, "a cell of Table 1")
    for name, (_, who) in {"target": ({}, "age >= 0"), **SUBGROUPS}.items():
        if name != "target":
            read(who, table1.subgroups[name], "a cell of Table 1")
        if not (performance := groups[name].performance):
            continue
        classes = {
            "events": f"{who} & end == 'outcome'",
            "non_events": f"{who} & end == 'followed'",
        }
        read(classes["events"], groups[name].events, "")
        shown = {each.threshold: each for each in performance.calibration.at_thresholds}
        for column, own in classes.items():
            for each in performance.calibration.risk_table:
                within = f"{_above(each.lower)} & ~({_above(each.upper)})"
                read(f"{own} & {within}", getattr(each, column), "", k=table_width)
            for risk, side in product(THRESHOLDS, ("above", "below")):
                cell = f"{own} & {'~' * (side == 'below')}({_above(risk)})"
                if risk in shown and side == "above":
                    read(cell, getattr(shown[risk], f"{column}_above"), "", k=table_width)
                elif risk not in shown and rows.eval(cell).sum() <= table_width:
                    read(cell, None, "a side of a threshold", table_width)
    assert groups["target"].drop_out.weight > 1
    kinds = _kinds(age=AGES, female=(False, True), end=("outcome", "left", "followed"))
    return one_site.proved_small(kinds, known, asked)


def between_targets(folder, rows, width):
    """What the running totals prove of those who are in one target and not in the other."""
    targets = {name: {"cohort": cohort(TARGET)} | own for name, (own, _) in TARGETS.items()}
    views, known, asked = _released(folder, rows, target=None, targets=targets), [], {}
    assert len(views) == len(TARGETS)
    for (target, _), (summary, _) in views.items():
        who, last = TARGETS[target][1], summary.attrition[-1]
        known += [(who, *edges(summary.characteristics.patients))]
        known += [(f"{who} & end == 'outcome'", *edges(last.events))]
        for end in ("left", "died"):
            for mark, band in zip(MARKS, getattr(summary.follow_up, end), strict=True):
                by_then = f"end == '{end}' & day <= {mark}"
                limits = _limits(band, width) if band else (0, width)
                known.append((f"{who} & {by_then}", *limits))
                asked |= {f"{it} & {by_then}": "a running total" for it in (who, "~known")}
    ends = ("outcome", "left", "died", "followed")
    kinds = _kinds(age=[50], known=(False, True), end=ends, day=(*MARKS, 999))
    return one_site.proved_small(kinds, known, asked)


def by_year(folder, rows, is_earliest):
    """What the first index year proves beside periods. `is_earliest` says how it was chosen."""
    periods = {f"since-{year}": {"from": f"{year}-01-01"} for year in (2014, 2015)}
    ((summary, _),) = _released(folder, rows, subgroups=periods).values()
    first, counts = summary.follow_up.index_years[0], summary.characteristics.subgroups
    known = [(f"year >= {name[-4:]}", *edges(count)) for name, count in counts.items()]
    if is_earliest:
        known += [(f"year < {first}", 0, 20), (f"year <= {first}", 21, 10**4)]
    else:
        known += [(f"year == {year}", 0, 20) for year in range(2013, first)]
        known += [(f"year == {first}", 21, 10**4)]
    years = range(2013, 2016)
    return one_site.proved_small(
        _kinds(year=years), known, {f"year == {it}": "a year" for it in years}
    )
