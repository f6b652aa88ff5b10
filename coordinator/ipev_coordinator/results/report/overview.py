"""The report's table of a study's problems."""

from urllib.parse import urlencode

from ipev_coordinator.results.answers.claims import share_of
from ipev_coordinator.results.answers.evidence import Evidence
from ipev_coordinator.results.answers.overview import VERDICTS, each_problem
from ipev_coordinator.results.report.layout import Table, banded
from ipev_coordinator.results.tables.labels import interval, model_label, problem_title
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View
from ipev_protocol.study.problems import Problem

_RECALIBRATE = {"off": "yes", "sound": "no", "unknown": "unknown"}


def problems(results: Tables, view: View) -> Table:
    study = results.study
    every = each_problem(results, view) if len(study.problems) > 1 else []
    header = ["Problem", "Best model", "Verdict", "Recalibrate", "Sites", "Pooled AUROC (95% CI)"]
    note = (
        "Helped: it beat chance, pooled or at most other sites one by one. It also beat treating "
        "all and treating none at most other sites, as developed or once recalibrated. Choose a "
        "problem to see its heatmap."
    )
    rows = [[problem_title(study, each.view), *_findings(each)] for each in every]
    chosen = study.naming([*Problem.columns(), "model", "feature_set"])
    links = [
        f"?{urlencode({it: getattr(each.view, it) for it in chosen})}#heatmap" for each in every
    ]
    return Table("Each problem's best model", header, rows, note, 4, links, len(rows))


def _findings(evidence: Evidence) -> list[str]:
    if not (evidence.cells and (pooled := evidence.pooled)):
        return ["–", VERDICTS[evidence.verdict], "–", str(len(evidence.cells)), "–"]
    verdict = VERDICTS[evidence.verdict]
    if evidence.beats_chance and pooled.lower <= 0.5:
        where = share_of(evidence.sites_above_chance, len(evidence.cells))
        verdict += f" (above chance at {where}, though not when pooled)"
    return [
        model_label(evidence.view),
        verdict,
        "yes" if evidence.must_recalibrate else _RECALIBRATE[evidence.calibration],
        str(len(evidence.cells)),
        interval(pooled.pooled, pooled.lower, pooled.upper),
    ]


def events(results: Tables, view: View) -> Table:
    study, floors = results.study, results.network.floors
    people = results.people[results.people["item"] == "events"]
    found = {
        (Problem.of(it), it.site): banded(it.count, floors[it.site]) for it in people.itertuples()
    }
    rows = [
        [problem_title(study, problem), *(found.get((problem, site), "–") for site in study.sites)]
        for problem in study.problems * (len(study.problems) > 1)
    ]
    return Table("Each problem's events at each site", ["Problem", *study.sites], rows)
