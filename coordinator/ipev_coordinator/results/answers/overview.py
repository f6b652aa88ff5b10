"""A study of many problems at a glance: each problem's best model, and what is known of it."""

from functools import lru_cache

from ipev_coordinator.results.answers.claims import Answer, Mark, Strip, span
from ipev_coordinator.results.answers.evidence import Evidence
from ipev_coordinator.results.tables.labels import counted, listed, problem_title
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, recipes_of

MOST_IN_THE_PICTURE = 16
VERDICTS = {
    "useful": "helped",
    "no benefit": "no benefit shown",
    "outdone": "a simpler model did better",
    "chance": "not clearly above chance",
    "untested": "no result at another site",
}


@lru_cache(maxsize=1)
def each_problem(results: Tables, view: View) -> list[Evidence]:
    """Of each problem that has a model. The answer, its picture and its table all ask."""
    problems = (each for each in results.study.problems if recipes_of(results.study, each))
    return [Evidence(results, results.best_for(problem, view)) for problem in problems]


def overview_answer(results: Tables, view: View) -> Answer | None:
    study = results.study
    if len(study.problems) < 2:
        return None
    every = each_problem(results, view)
    useful = [each for each in every if each.verdict == "useful"]
    headline = (
        f"For {len(useful) or 'none'} of {counted(len(every), 'problem')}, the best model was "
        "shown to beat chance and to improve decisions at most other sites."
    )
    points = {}
    if pooled := [each for each in every if each.pooled]:
        reach = span(each.pooled.pooled for each in pooled)
        points["At other sites"] = f"The best models' pooled AUROCs ran from {reach}."
    if useful:
        off = sum(each.must_recalibrate for each in useful)
        unknown = sum(it.calibration == "unknown" and not it.must_recalibrate for it in useful)
        points["Their risks"] = (
            f"Recalibration is needed first for {off or 'none'} of the {len(useful)}."
            + f" For {unknown}, the intervals leave it open." * bool(unknown)
        )
    for verdict, words in list(VERDICTS.items())[1:]:
        if names := [f"“{problem_title(study, it.view)}”" for it in every if it.verdict == verdict]:
            points[words.capitalize()] = f"{listed(names, 3)}."
    return Answer(headline, points, [_strip(results, pooled)] if pooled else [])


def _strip(results: Tables, every: list[Evidence]) -> Strip:
    every, half = sorted(every, key=lambda each: -each.pooled.pooled), MOST_IN_THE_PICTURE // 2
    title = "AUROC of each problem's best model"
    if len(every) > MOST_IN_THE_PICTURE:
        title, every = (
            f"AUROC of the {half} best and {half} worst problems",
            every[:half] + every[-half:],
        )
    marks = [
        Mark(
            problem_title(results.study, each.view),
            *(each.pooled.pooled, each.pooled.lower, each.pooled.upper),
            dots=[cell.auroc for cell in each.cells.values()],
            is_summary=True,
        )
        for each in every
    ]
    return Strip(title, marks, 0.5)
