"""Ways to work a count out from releases. A new kind of release needs its own here."""

from itertools import permutations, product

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.special import expit

from ipev_protocol.releases.kinds import AGE_GROUPS
from tests.audit.network import AGE, FEMALE, FRAIL, GRADES, ODD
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
    facts |= {f"base & {it}": count for it, count in table.subgroups.items() if it in _KINDS}
    yield from ((who, edges(band)) for who, band in facts.items())
    for model in view.models:
        for covariate in model.use.carriers.keys() & {FEMALE, FRAIL}:
            yield f"base & {COLUMNS[covariate]}", edges(model.use.carriers[covariate])
        for group, evaluation in model.groups.items():
            if group in GRADES:
                continue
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


def three_parts(view):
    """The target's cases, less those of two grades, are those of the third."""
    for model, hidden in product(view.models, GRADES):
        if model.groups[hidden].events is None:
            _, most = span(model.groups[name].events for name in GRADES if name != hidden)
            least = edges(model.groups["target"].events)[0] - most
            yield Claim("three parts", view, f"{CASES} & {hidden}", least, 10)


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

    def fitting(totals):
        return [
            (carriers, cases - carriers)
            for cases in totals
            for carriers in range(cases + 1)
            if min(shares) - blur - 0.001 <= carriers / cases <= max(shares) + blur + 0.001
        ]

    # A table of two bands' middles is a made-up one, and a guess from it is no derivation.
    if any(
        carriers % 10 == 5 for carriers, _ in fitting([evaluation.events + it for it in (-5, 5)])
    ):
        return []
    least, most = edges(evaluation.events)
    return fitting(range(least, most + 1))


def one_flag_models(view):
    """Their metrics are a table. Exact counts can then be taken from each other, or from bands."""
    for model in view.models:
        released = [name for name, each in model.groups.items() if each.performance]
        if len(model.terms or ()) != 1 or not (flag := COLUMNS.get(next(iter(model.terms)))):
            continue
        if model.use.carriers.get(next(iter(model.terms)), 1) is None:
            if any(model.groups[it].performance.discrimination.auroc != 0.5 for it in released):
                yield Claim("a rare flag moves the AUROC", view, f"studied & {flag}", 1, 10)
            continue
        tables = {name: np.array(_tables_of_one_flag(view, model, name)) for name in released}
        tables = {name: found for name, found in tables.items() if len(found)}
        for (group, found), (side, who) in product(tables.items(), enumerate([flag, f"~{flag}"])):
            own = found[:, side]
            yield Claim("one flag", view, f"{CASES} & {group} & {who}", own.min(), own.max())


def _cases_by_sex(view, group):
    """A line holds the cases' mean log odds, so two models of age and sex give the cases' means."""
    table, equations = view.summary.characteristics, []
    ages = np.repeat([count or 0 for count in table.age_groups], 5)
    female = min((table.female or 0) / table.patients, 1)
    grid = np.array(list(product(range(5 * len(AGE_GROUPS)), (0, 1))))
    weight = ages[grid[:, 0]] * abs(1 - grid[:, 1] - female)
    for model in view.models:
        evaluation = model.groups[group]
        if model.terms and model.terms.keys() == {AGE, FEMALE} and evaluation.performance:
            line, terms = (
                evaluation.performance.calibration,
                [model.terms[AGE], model.terms[FEMALE]],
            )
            if line.slope is not None:
                risk = expit(line.intercept + line.slope * (grid @ terms + model.intercept))
                equations.append([*terms, np.average(grid @ terms, weights=weight * risk)])
                cases = np.array(edges(evaluation.events))
    if len(equations) < 2:
        return {}
    _, share = np.linalg.lstsq(np.array(equations)[:, :2], np.array(equations)[:, 2])[0]
    sides = {"female": share, "~female": 1 - share}
    return {sex: np.round(part * cases + [-1, 1]) for sex, part in sides.items()}


def calibration_lines(view):
    every, frail = _cases_by_sex(view, "target"), _cases_by_sex(view, "frail")
    for sex, (low, high) in every.items():
        yield Claim("calibration lines", view, f"{CASES} & {sex}", low, high)
        if frail:
            ends = low - frail[sex][1], high - frail[sex][0]
            yield Claim("target less group", view, f"{CASES} & robust & {sex}", *ends)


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


def _men_among_cases(view):
    by_sex = (it for it in view.models if it.terms and it.terms.keys() == {FEMALE})
    scored = (it for it in by_sex if it.groups["target"].performance)
    return [men for model in scored for _, men in _tables_of_one_flag(view, model, "target")]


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
    if (view.outcome, other.outcome, view.version) == ("wider", "o1", other.version):
        men, fewer = (_men_among_cases(each) for each in (view, other))
        if men and fewer:
            who, ends = "~other_has & ~female", (min(men) - max(fewer), max(men) - min(fewer))
            yield Claim("two tables", view, f"{CASES} & {who}", *ends, other)
    is_stricter = view.outcome == other.outcome and view.version < other.version
    has_changed = view.summary != other.summary or _differ(_aurocs(view), _aurocs(other))
    if is_stricter and has_changed and base.patients == other.summary.attrition[1].patients:
        yield Claim("two versions", view, "base & ~other_base", 1, 9, other)


def claims(views):
    for view in views:
        for derivation in (
            bands_together,
            three_parts,
            one_flag_models,
            calibration_lines,
            near_twins,
        ):
            yield from derivation(view)
    for view, other in permutations(views, 2):
        if view.site == other.site:
            yield from two_populations(view, other)
