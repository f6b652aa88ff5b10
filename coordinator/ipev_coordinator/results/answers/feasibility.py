"""The answer of a study that only counts: where each problem can be developed and validated."""

import pandas as pd

from ipev_coordinator.results.answers.claims import Answer, Mark, Strip
from ipev_coordinator.results.tables.feasibility import ASSUMED_AUROC, ENOUGH_EVENTS
from ipev_coordinator.results.tables.labels import counted, listed, problem_title
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_protocol.study.problems import Problem

MOST_IN_THE_PICTURE = 16
_MET = f"At least {ENOUGH_EVENTS} events"


def feasibility_answer(results: Tables) -> Answer:
    table = results.feasibility
    problems = {Problem(*problem): own for problem, own in table.groupby(Problem.columns())}
    # A site that can develop can also validate, and a model needs another to validate it.
    able = [
        f"“{problem_title(results.study, problem)}”"
        for problem, own in problems.items()
        if (own["can_develop"] == "yes").any() and (own["can_validate"] == "yes").sum() > 1
    ]
    if len(problems) > 1:
        subject = f"For {len(able) or 'none'} of {len(problems)} problems, the sites have"
    else:
        subject = "The sites have" if able else "The sites have not shown"
    headline = f"{subject} the minimum of events to develop a model and to validate it elsewhere."
    points = {"Feasible": f"{listed(able, 4)}."} if able and len(problems) > 1 else {}
    develop, validate = (_where(table, it, len(problems)) for it in ("can_develop", "can_validate"))
    if develop == validate:
        points["To develop or validate"] = develop
    else:
        points |= {"To develop": develop, "To validate": validate}
    if len(margins := table["auroc_margin"].dropna()):
        points["Precision"] = (
            f"A validation would typically give an AUROC of {ASSUMED_AUROC} to within "
            f"±{margins.median():.3f}. Precise calibration needs far more than the minimum."
        )
        points["To go on"] = "Add models to the study, and post it again. Sites keep their people."
    return Answer(headline, points, [_strip(results, problems)] if table["events"].any() else [])


def _where(table: pd.DataFrame, column: str, problems: int) -> str:
    able, barely = (table[table[column] == verdict] for verdict in ("yes", "barely"))
    if problems == 1:
        named = {_MET: [*able["site"]], "Barely possible": [*barely["site"]]}
        lines = [f"{words} at {listed(sites)}." for words, sites in named.items() if sites]
    else:
        counts = able["site"].value_counts(sort=False).sort_values(ascending=False, kind="stable")
        sites = [f"{counted(count, 'problem')} at {site}" for site, count in counts.items()]
        lines = [f"{_MET} for {listed(sites, 4)}."] * bool(sites)
        sure, either = (
            len(it.groupby(Problem.columns())) for it in (able, pd.concat([able, barely]))
        )
        lines += [f"For {counted(either - sure, 'problem')}, it is barely possible."] * (
            either > sure
        )
    return " ".join(lines) or "No site has shown enough people."


def _strip(results: Tables, problems: dict[Problem, pd.DataFrame]) -> Strip:
    if len(problems) > 1:
        marks = [
            Mark(problem_title(results.study, problem), dots=own["events"].dropna().tolist())
            for problem, own in problems.items()
        ]
    else:
        marks = [
            Mark(
                row.site,
                dots=[row.events] * pd.notna(row.events),
                note=STATUSES[row.status].short * (row.status != "ok"),
            )
            for row in results.feasibility.itertuples()
        ]
    marks = [it if it.dots or it.note else it._replace(note="too few") for it in marks]
    marks.sort(key=lambda mark: -sum(mark.dots))
    title = f"Events at each site (minimum: {ENOUGH_EVENTS})"
    title += f": the first {MOST_IN_THE_PICTURE}" * (len(marks) > MOST_IN_THE_PICTURE)
    return Strip(title, marks[:MOST_IN_THE_PICTURE], ENOUGH_EVENTS, is_ratio=True)
