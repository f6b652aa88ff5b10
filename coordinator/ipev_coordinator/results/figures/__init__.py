"""Every figure, by the name that its file, its address and `Results.figure` share."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ipev_coordinator.results.answers import answers
from ipev_coordinator.results.figures import (
    answer,
    curves,
    designs,
    features,
    follow_up,
    forests,
    heatmaps,
    periods,
)
from ipev_coordinator.results.figures.canvas import VERMILION, Canvas, house_style
from ipev_coordinator.results.tables.features import coefficients, prevalence, proposals
from ipev_coordinator.results.tables.periods import over_time
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, of_model, of_problem, pooled_in_view
from ipev_protocol.errors import IpevError
from ipev_protocol.planning.model_key import Origin


class FigureKind(NamedTuple):
    """`needs` lists what there must be for the figure to have anything in it."""

    title: str
    draw: Callable[[Tables, View], Canvas]
    needs: str = ""


FIGURES = {
    "answer": FigureKind("The estimates behind the answer", answer.estimates, "estimates"),
    "heatmap": FigureKind("Each model at each site", heatmaps.models, "models"),
    "heatmap-difference": FigureKind(
        "Difference from the site's own model", partial(heatmaps.models, difference=True), "own"
    ),
    "forest": FigureKind("Forest plots of AUROC and calibration", forests.by_site, "external"),
    "pooled": FigureKind("Pooled external performance of each model", forests.by_model, "pooled"),
    "over-time": FigureKind("Performance over time", periods.performance, "periods"),
    "calibration": FigureKind("Calibration", curves.calibration, "curves"),
    "calibration-recalibrated": FigureKind(
        "Calibration after recalibration", curves.recalibrated, "curves external recalibration"
    ),
    "calibration-best": FigureKind(
        "Calibration of the best models", curves.calibration_of_the_best, "curves rivals"
    ),
    "calibration-subgroups": FigureKind(
        "Calibration in subgroups", curves.calibration_by_group, "curves subgroups"
    ),
    "calibration-age-sex": FigureKind("Calibration by age and sex", curves.age_and_sex, "ages"),
    "roc": FigureKind("ROC curves", curves.roc, "curves"),
    "precision-recall": FigureKind("Precision-recall curves", curves.precision_recall, "curves"),
    "decision": FigureKind("Decision curves", curves.decision, "curves"),
    "follow-up": FigureKind("Follow-up", follow_up.running_totals, "leavers"),
    "case-mix": FigureKind("Case mix", features.case_mix, "people"),
    "predictors": FigureKind("Prevalence of the main predictors", heatmaps.predictors, "carriers"),
    "coefficients": FigureKind("The largest coefficients", features.coefficients, "coefficients"),
    "upset": FigureKind("Features that the sites proposed", features.upset, "proposals"),
    **{
        f"designs-{name}": FigureKind(
            f"{label} by design", partial(designs.estimates, metric=metric), "designs"
        )
        for name, metric, label in (
            ("auroc", "auroc", "AUROC"),
            ("auprc", "auprc", "AUPRC"),
            ("e-statistic", "e_avg", "E-statistic"),
        )
    },
    "optimism": FigureKind("Internal minus external performance", designs.optimism, "designs"),
    "optimism-by-count": FigureKind(
        "Internal minus external performance, by outcome count", designs.optimism_by_count, "strata"
    ),
}


def available(results: Tables, view: View) -> list[str]:
    """The figures that this view has something to show in."""
    study, network = results.study, results.network
    cells = [cell for cell in results.model_cells(view).values() if cell.auroc >= 0]
    lists = proposals(network).get(view.split)
    compared = results.optimism if study.compare_designs else results.cells.iloc[:0]
    compared = of_model(compared, view)
    linear = results.linear_view(view).released
    has = {
        "estimates": bool(answers(results, view).strips),
        "own": network.meets_own_models,
        "external": any(not cell.internal for cell in cells),
        "pooled": len(pooled_in_view(results.pooled, view)) > 1,
        "curves": any(isinstance(cell.risk_table, np.ndarray) for cell in cells),
        "ages": any(isinstance(cell.age_sex_table, np.ndarray) for cell in cells),
        "recalibration": study.recalibration and not view.recalibrated,
        "periods": over_time(results, view)["auroc"].notna().any(),
        "models": not study.only_counts,
        "rivals": view.origin is Origin.SITE and len(results.origins_by_rank(view)) > 1,
        "subgroups": bool(study.subgroups),
        "people": (of_problem(results.people, view)["count"] > 0).any(),
        "leavers": of_problem(results.follow_up, view)[["left", "died"]].notna().any(axis=None),
        "carriers": len(prevalence(network, linear)) > 0,
        "coefficients": len(coefficients(network, linear)) > 0,
        "proposals": bool(lists and lists.by_site),
        "designs": len(compared) > 0,
        "strata": len(compared) > 0 and compared["outcome_count"].nunique() > 1,
    }
    return [name for name, each in FIGURES.items() if all(map(has.get, each.needs.split()))]


def draw(name: str, results: Tables, view: View) -> Canvas:
    if name not in (names := available(results, view)):
        raise IpevError(f"These results have no figure {name!r}. Use one of: {', '.join(names)}.")
    return draw_available(name, results, view)


def draw_available(name: str, results: Tables, view: View) -> Canvas:
    with house_style():
        canvas = FIGURES[name].draw(results, view)
        if results.simulated_sites:
            # A figure travels without its report, so it carries the warning itself.
            top = (canvas.inches.inverted().transform((0, canvas.bbox.height)))[1] + 0.07
            canvas.write(canvas.width, top, "SIMULATED DATA", ha="right", size=6, color=VERMILION)
    return canvas
