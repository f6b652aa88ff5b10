"""Ways to work a count out from releases. A new kind of release needs its own here."""

from itertools import permutations, product

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.special import expit

from ipev_protocol.releases.kinds import AGE_GROUPS
from tests.audit.network import AGE, FEMALE, FRAIL, ODD
from tests.audit.reader import Claim, edges, span

COLUMNS = {FEMALE: "female", FRAIL: "frail", ODD: "odd"}
CASES = "studied & has"

# Every kind of person that the released counts can tell apart.
_TRAITS = ["female", "frail", "nearly", "has", "base", "studied"]
_KINDS = pd.DataFrame(product([False, True], repeat=len(_TRAITS)), columns=_TRAITS)
_KINDS = _KINDS.query("base | ~studied").eval("robust = ~frail").assign(target=True, everyone=True)
_QUESTIONS = [
    f"{stage} & {trait}"
    for stage in (
        "base",
        "studied",
        CASES,
        "base & ~studied",
        "base & ~studied & has",
        "~base & has",
    )
    for trait in ("target", "female", "~female", "frail", "robust", "~nearly")
]
_WEIGHTS = {}


def _who(condition):
    if condition not in _WEIGHTS:
        _WEIGHTS[condition] = _KINDS.eval(condition).to_numpy(float)
    return _WEIGHTS[condition]


def _banded_facts(view):
    table, (start, *_, last) = view.summary.characteristics, view.summary.attrition
    facts = {"target": start.patients, "has": start.events, "studied": last.patients}
    facts |= {CASES: last.events, "base": table.patients, "base & has": table.events}
    facts |= {"base & female": table.female, "base & ~female": table.male}
    facts |= {f"base & {name}": count for name, count in table.subgroups.items()}
    yield from ((who, edges(band)) for who, band in facts.items())
    for model in view.models:
        for covariate in model.use.carriers.keys() & {FEMALE, FRAIL}:
            yield f"base & {COLUMNS[covariate]}", edges(model.use.carriers[covariate])
        for group, evaluation in model.groups.items():
            yield f"studied & {group}", edges(evaluation.patients)
            yield f"{CASES} & {group}", edges(evaluation.events)
            if evaluation.performance:
                yield from _binned_facts(f"studied & {group}", evaluation.performance.calibration)


def _binned_facts(group, calibration):
    tables = {group: calibration.risk_table}
    for sex, who in {"female": "female", "male": "~female"}.items():
        tables[f"{group} & {who}"] = [it for it in calibration.by_age_and_sex if it.sex == sex]
    for who, bins in tables.items():
        if bins:
            yield f"{who} & has", span(each.events for each in bins)
            yield f"{who} & ~has", span(each.non_events for each in bins)
        elif calibration.by_age_and_sex:
            yield f"{who} & has", (0, 10)  # One sex is left out, so it failed the gate.


def bands_together(view):
    """An integer programme over every band that is released for one outcome at one site."""
    conditions, limits = zip(*set(_banded_facts(view)), strict=True)
    facts = LinearConstraint([_who(each) for each in conditions], *np.transpose(limits))
    open_ = set(_QUESTIONS)

    def extreme(weights):
        found = milp(weights, constraints=facts, integrality=1, bounds=Bounds(0, 10**4))
        if found.x is None:
            return open_.clear()
        open_.difference_update([it for it in open_ if not 0.5 < _who(it) @ found.x < 10.5])
        return round(abs(found.fun))

    for question in _QUESTIONS:
        ends = [extreme(sign * _who(question)) for sign in (1, -1) if question in open_]
        if question in open_:
            yield Claim("bands together", view, question, *ends)


def _tables_of_one_flag(view, model, group):
    """Each (cases with the flag, cases without) that gives the released AUROC and mean risk."""
    evaluation, ((_, coefficient),) = model.groups[group], model.terms.items()
    auroc, mean = (
        evaluation.performance.discrimination.auroc,
        evaluation.performance.calibration.mean_risk,
    )
    slack = 0.51 * 10.0 ** (np.floor(np.log10(mean)) - 2)
    low, high = expit(model.intercept), expit(model.intercept + coefficient)
    prevalence = evaluation.events / evaluation.patients
    # AUROC gives the gap between the classes' shares of carriers, and the mean risk their level.
    gap, blur = (
        np.sign(coefficient) * (2 * auroc - 1),
        0.0002 if auroc != round(auroc, 3) else 0.0011,
    )
    shares = [(mean + it - low) / (high - low) + (1 - prevalence) * gap for it in (-slack, slack)]
    least, most = edges(evaluation.events)
    return [
        (carriers, cases - carriers)
        for cases in range(least, most + 1)
        for carriers in range(cases + 1)
        if min(shares) - blur - 0.001 <= carriers / cases <= max(shares) + blur + 0.001
    ]


def one_flag_models(view):
    """Their metrics are a table. Exact counts can then be taken from each other, or from bands."""
    for model in view.models:
        released = [name for name, each in model.groups.items() if each.performance]
        if len(model.terms or ()) != 1 or not (flag := COLUMNS.get(next(iter(model.terms)))):
            continue
        if model.use.carriers[next(iter(model.terms))] is None:
            if any(model.groups[it].performance.discrimination.auroc != 0.5 for it in released):
                yield Claim("a rare flag moves the AUROC", view, f"studied & {flag}", 1, 10)
            continue
        tables = {name: np.array(_tables_of_one_flag(view, model, name)) for name in released}
        tables = {name: found for name, found in tables.items() if len(found)}
        for (group, found), (side, who) in product(tables.items(), enumerate([flag, f"~{flag}"])):
            own = found[:, side]
            yield Claim("one flag", view, f"{CASES} & {group} & {who}", own.min(), own.max())
            if group != "target" and "target" in tables:
                rest = np.subtract.outer(tables["target"][:, side], own)
                yield Claim(
                    "target less group", view, f"{CASES} & ~{group} & {who}", rest.min(), rest.max()
                )
        if "target" in tables:
            before = edges(view.summary.characteristics.events)
            gone = np.subtract.outer(before, tables["target"].sum(axis=1))
            yield Claim("band less exact", view, "base & has & ~studied", gone.min(), gone.max())


def calibration_lines(view):
    """A line holds the cases' mean log odds, and so several small models give the cases' means."""
    table, equations = view.summary.characteristics, []
    ages = np.repeat([count or 0 for count in table.age_groups], 5)
    frail = table.subgroups["frail"] / table.patients
    female = min((table.female or 0) / table.patients, 1)
    grid = np.array(list(product(range(5 * len(AGE_GROUPS)), (0, 1), (0, 1))))
    weight = ages[grid[:, 0]] * abs(1 - grid[:, 1] - female) * abs(1 - grid[:, 2] - frail)
    for model in view.models:
        evaluation = model.groups["target"]
        if model.terms and model.terms.keys() <= {AGE, FEMALE, FRAIL} and evaluation.performance:
            line = evaluation.performance.calibration
            terms = [model.terms.get(each, 0) for each in (AGE, FEMALE, FRAIL)]
            if line.slope is not None and len(model.terms) > 1:
                cases = weight * expit(
                    line.intercept + line.slope * (grid @ terms + model.intercept)
                )
                equations.append([*terms, np.average(grid @ terms, weights=cases)])
    if equations and np.linalg.matrix_rank(np.array(equations)[:, :3]) == 3:
        means = np.linalg.lstsq(np.array(equations)[:, :3], np.array(equations)[:, 3])[0]
        for who, share in {"female": means[1], "frail": means[2]}.items():
            for side, part in {who: share, f"~{who}": 1 - share}.items():
                low, high = (part * count for count in edges(view.summary.attrition[-1].events))
                yield Claim(
                    "calibration lines", view, f"{CASES} & {side}", round(low - 1), round(high + 1)
                )


def _aurocs(view, group="target"):
    scored = (each for each in view.models if "imported" in each.name)
    found = {each.name: each.groups[group].performance for each in scored}
    return {name: each.discrimination.auroc for name, each in found.items() if each}


def _differ(first, second):
    return any(first[name] != second[name] for name in first.keys() & second.keys())


def near_twins(view):
    """A group in its target's band lacks at most nine of its people."""
    for model in view.models[:1]:
        if model.groups["nearly"].patients == model.groups["target"].patients:
            if _differ(_aurocs(view), _aurocs(view, "nearly")):
                yield Claim("a twin's metrics", view, "studied & ~nearly", 1, 9)
            if _aurocs(view, "everyone") and not _aurocs(view, "nearly"):
                yield Claim("a twin is withheld", view, "studied & ~nearly", 1, 9)


def _table_1(view):
    table = view.summary.characteristics
    ages = zip(AGE_GROUPS, table.age_groups, strict=True)
    counts = {f"age // 5 == {age // 5}": count for age, count in ages}
    counts |= {"female": table.female, "~female": table.male, **table.subgroups, **table.conditions}
    for model in view.models:
        for covariate in model.use.carriers.keys() & COLUMNS.keys():
            counts[f"{COLUMNS[covariate]} & target"] = model.use.carriers[covariate]
    return counts


def two_populations(view, other):
    """What changes between two populations that are known to differ by at most nine people."""
    (_, base, *_, last), (*_, other_last) = view.summary.attrition, other.summary.attrition
    if view.version == other.version and other.summary.attrition[1].patients == other_last.patients:
        theirs = _table_1(other)
        for who, count in _table_1(view).items():
            if (count or 0) > (theirs.get(who, count) or 0):
                yield Claim("two outcomes", view, f"studied & ~other_studied & {who}", 1, 9, other)
    is_narrower = (view.outcome, other.outcome, view.version) == ("wide", "o0", other.version)
    if is_narrower and last.events == other_last.events and _differ(_aurocs(view), _aurocs(other)):
        yield Claim("nested outcomes", view, f"{CASES} & ~other_has", 1, 9, other)
    is_stricter = view.outcome == other.outcome and view.version < other.version
    has_changed = view.summary != other.summary or _differ(_aurocs(view), _aurocs(other))
    if is_stricter and has_changed and base.patients == other.summary.attrition[1].patients:
        yield Claim("two versions", view, "base & ~other_base", 1, 9, other)


def claims(views):
    for view in views:
        for derivation in (bands_together, one_flag_models, calibration_lines, near_twins):
            yield from derivation(view)
    for view, other in permutations(views, 2):
        if view.site == other.site:
            yield from two_populations(view, other)
