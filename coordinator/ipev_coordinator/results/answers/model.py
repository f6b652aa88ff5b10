"""What to do with one model: whether to use it, what to expect, and what to do first."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from ipev_coordinator.results.answers.claims import (
    Answer,
    Mark,
    Strip,
    contrasted,
    sentence,
    share_of,
    span,
)
from ipev_coordinator.results.answers.evidence import Evidence, Limits, ratio_of
from ipev_coordinator.results.tables.labels import (
    counted,
    listed,
    model_in_words,
    number,
    problem_title,
)
from ipev_coordinator.results.tables.statuses import MEASURED, STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import BASELINE, View
from ipev_protocol.planning.model_key import Origin
from ipev_protocol.study.definition import ALL_SITES
from ipev_protocol.study.questions import TARGET

MOST_SITES_BY_NAME = 8
FEWEST_TO_PREDICT = 3
_BASELINES = {"ok": "age and sex alone", "age_only": "age alone", "sex_only": "sex alone"}


def model_answer(results: Tables, view: View) -> Answer:
    answer, study = _answer(results, view), results.study
    problem = f"For “{problem_title(study, view)}”: " * (len(study.problems) > 1)
    group = f"In “{view.group}”: " * (view.group != TARGET)
    return answer._replace(headline=problem + group + answer.headline)


def _answer(results: Tables, view: View) -> Answer:
    evidence = Evidence(results, view)
    if evidence.verdict == "untested":
        headline = f"No model can be recommended{' yet' * (not results.is_complete)}."
        if len(results.ranked(view)):
            headline = f"{sentence(model_in_words(view))} cannot be recommended."
        return Answer(headline, {"Why": _why_untested(evidence)})
    points = {
        "Against others": _against_others(evidence),
        "At a new site": _at_a_new_site(evidence),
        "Its risks": " ".join(_risks(evidence)),
        "For decisions": " ".join(_decisions(evidence)),
    }
    points = {label: text for label, text in points.items() if text}
    return Answer(_headline(evidence), points, _strips(evidence))


def rival_in_words(results: Tables, rival: View) -> str:
    if rival.recipe != BASELINE:
        return model_in_words(rival)
    held = {cell.status for cell in results.external_cells(rival).values()}
    return _BASELINES[held.pop()] if len(held) == 1 else "the baseline"


def _headline(evidence: Evidence) -> str:
    results, view = evidence.results, evidence.view
    name = model_in_words(view)
    if evidence.verdict == "chance":
        return f"Do not use {name}: it was not clearly better than chance at other sites."
    if evidence.outdone_by:
        return f"Do not use {name}: {rival_in_words(results, evidence.outdone_by)} did better."
    if evidence.verdict == "no benefit":
        return (
            f"Do not treat by {name} yet: it was not shown to improve decisions at "
            f"{'most other sites' if evidence.helps_at() else 'other sites'}."
        )
    is_best = results.best_for(view.split[0], view).key() == view.key()
    pooled, steps = evidence.pooled, []
    if pooled and pooled.prediction_lower > 0.5:
        choice = f"Use {name}." if is_best else f"{sentence(name)} can be used."
    else:
        choice = f"{sentence(name)} is {'the best' if is_best else 'a'} candidate."
        steps.append("validate")
    if evidence.must_recalibrate:
        steps.append("recalibrate")
    if steps:
        return f"{choice} {sentence(listed(steps))} it at each new site first."
    return choice + " Check its risks at each new site first." * (evidence.calibration != "sound")


def _why_untested(evidence: Evidence) -> str:
    results, view = evidence.results, evidence.view
    name, cells = sentence(model_in_words(view)), results.model_cells(view).values()
    if any(cell.status == "intercept_only" for cell in cells):
        return f"{name} has no predictors, so it gives everyone the same risk."
    if not results.models.size:
        return "No model has been released."
    text = f"{name} has no result at another site{' yet' * (not results.is_complete)}."
    if own := [cell for cell in cells if cell.status in MEASURED]:
        where = "the sites that fitted it" if view.developed_at == ALL_SITES else view.developed_at
        text += f" At {where}, its AUROC was {span(cell.auroc for cell in own)}."
        text += " That does not show how it would do elsewhere."
    return text


def _against_others(evidence: Evidence) -> str:
    results, view = evidence.results, evidence.view
    verdicts = [
        gap.against(rival_in_words(results, rival))
        for rival, gap in evidence.rivals()
        # The answer on the network's gain has already set it against the sites' models.
        if rival.recipe == BASELINE
        or view.origin is not Origin.NETWORK
        or rival.origin is not Origin.SITE
    ]
    return f"It ranks people {contrasted(verdicts)}." if verdicts else ""


def _at_a_new_site(evidence: Evidence) -> str:
    cells, pooled = list(evidence.cells.values()), evidence.pooled
    seen = (
        f"Its AUROC was {span(cell.auroc for cell in cells)} at {counted(len(cells), 'other site')}"
    )
    if len(cells) == 1:
        seen += f" (95% CI {span((cells[0].auroc_lower, cells[0].auroc_upper))})"
    if not pooled or pooled.sites < FEWEST_TO_PREDICT:
        return f"{seen}. That is too few sites to say what a new one should expect."
    reach = span((pooled.prediction_lower, pooled.prediction_upper))
    if pooled.prediction_lower <= 0.5:
        return f"{seen}. They are too few or too unlike to rule out chance at a new one."
    return f"Expect an AUROC of about {number(pooled.pooled, 2)}: from {reach} at 95% of sites."


def _risks(evidence: Evidence) -> Iterator[str]:
    sites = len(evidence.cells)
    if off := evidence.wrong_level:
        ratio = max(off[0].observed_expected, 0.001)
        fold = max(ratio, 1 / ratio)
        fault = (
            "the observed risk was {} what it predicted"
            if ratio > 1
            else "it predicted {} the observed risk"
        )
        worst = f"{off[0].validated_at}, {fault.format(f'{fold:,.{int(fold < 10)}f} times')}."
        yield f"They were off at {share_of(len(off), sites)}. At {worst}"
    elif off := evidence.wrong_spread:
        kinds = {"too extreme" if it.calibration_slope < 1 else "too alike": None for it in off}
        yield f"They were {' or '.join(kinds)} at {share_of(len(off), sites)}."
    elif evidence.calibration == "sound":
        yield f"They were close to the observed risks at {share_of(sites, sites)}."
    else:
        yield "No site showed them to be off, but not every interval shows them to be near enough."


def _decisions(evidence: Evidence) -> Iterator[str]:
    found, sites, helped = evidence.benefits(), len(evidence.cells), evidence.helps_at()
    cut = "about the site's average risk"
    cut = f"a risk of {100 * evidence.threshold:g}%" if evidence.threshold else cut
    claim = f"beat treating all and treating none at {share_of(helped, sites)}"
    claim = claim if helped else "was not shown to beat both treating all and treating none"
    later = evidence.helps_at(recalibrated=True)
    more = f"; once recalibrated, it did at {share_of(later, sites)}" * (later > helped)
    yield f"With a threshold at {cut}, it {claim}{more}."
    for harm in ("worse than treating all", "worse than treating none"):
        if harmed := [site for site, it in found.items() if it == harm]:
            yield f"As developed, it was {harm} at {listed(harmed, 4)}."


def _strips(evidence: Evidence) -> list[Strip]:
    every = evidence.results.model_cells(evidence.view).values()
    cells = [cell for cell in every if not cell.internal]

    def marks(read: Callable[[Any], Limits]) -> list[Mark]:
        if len(cells) > MOST_SITES_BY_NAME:
            values = [read(cell)[0] for cell in evidence.cells.values()]
            return [Mark(counted(len(values), "other site"), dots=values)]
        notes = ("" if cell.status in MEASURED else STATUSES[cell.reason].short for cell in cells)
        return [
            Mark(it.validated_at, *read(it), note=note)
            for it, note in zip(cells, notes, strict=True)
        ]

    aurocs = marks(lambda cell: (cell.auroc, cell.auroc_lower, cell.auroc_upper))
    if (pooled := evidence.pooled) and pooled.sites >= FEWEST_TO_PREDICT:
        reach = pooled.pooled, pooled.prediction_lower, pooled.prediction_upper
        aurocs.append(Mark("A new site", *reach, is_summary=True))
    strips = [Strip("How well the model ranks people (AUROC)", aurocs, 0.5)]
    if not all(math.isnan(cell.observed_expected) for cell in cells):
        strips.append(
            Strip(
                "Observed ÷ predicted risk (shaded: near enough)", marks(ratio_of), 1, is_ratio=True
            )
        )
    return strips
