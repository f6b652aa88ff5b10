"""What the report's sections hold, in which order, and what is folded away."""

from collections.abc import Callable
from typing import NamedTuple

from ipev_coordinator.results.report import (
    adequacy,
    comparisons,
    decisions,
    descriptions,
    feasibility,
    featured,
    overview,
)
from ipev_coordinator.results.report.layout import Table
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View

Part = str | Callable[[Tables, View], Table]  # A figure's name, or what makes a table.


class Section(NamedTuple):
    heading: str
    shown: tuple[Part, ...] = ()
    folded: tuple[Part, ...] = ()


# The template gives the heatmap, the features, the models and the last three their own content.
SECTIONS = {
    "designs": Section(
        "Validation designs",
        ("optimism",),
        (
            *(comparisons.designs, comparisons.optimism, "optimism-by-count"),
            *("designs-auroc", "designs-auprc", "designs-e-statistic"),
        ),
    ),
    "problems": Section("Every problem", (overview.problems,), (overview.events,)),
    "sets": Section("Feature sets compared", (comparisons.feature_sets,)),
    "network": Section("The network's gain", (comparisons.network_model,)),
    "time": Section("Over time", ("over-time",)),
    "performance": Section(
        "The featured model",
        (featured.by_site, featured.rivals),
        ("forest", "roc", "precision-recall", featured.context, adequacy.sample_size),
    ),
    "calibration": Section(
        "Are its risks right?",
        ("calibration",),
        (
            *(featured.calibration, "calibration-recalibrated", featured.recalibration),
            *("calibration-subgroups", "calibration-age-sex"),
        ),
    ),
    "use": Section("Does it help decisions?", ("decision", decisions.thresholds)),
    "fairness": Section("Is it fair?", (decisions.between_groups,), (decisions.groups,)),
    "heatmap": Section("Each model at each site"),
    "comparisons": Section(
        "Models compared",
        folded=(
            *("pooled", comparisons.pooled, "calibration-best", comparisons.table2),
            *(comparisons.paired_tests, comparisons.by_group),
        ),
    ),
    "people": Section(
        "Sites and people",
        (descriptions.internal,),
        (
            *(descriptions.sites, descriptions.table1, descriptions.attrition),
            *(adequacy.data_quality, adequacy.follow_up, "follow-up", "case-mix"),
        ),
    ),
    "features": Section(
        "Features",
        folded=(
            *("upset", descriptions.supersets, descriptions.usable, descriptions.risk_factors),
            *("coefficients", "predictors"),
        ),
    ),
    "models": Section("Formula and files"),
    "missing": Section("Missing results", folded=(comparisons.missing,)),
    "methods": Section("Methods"),
    "tripod": Section("TRIPOD+AI checklist"),
    "files": Section("Signatures and data"),
}
OF_THE_FEATURED_MODEL = ("time", "performance", "calibration", "use", "fairness")
COUNTING_SECTIONS = {
    "feasibility": Section("What each site can do", (feasibility.by_site,)),
    "people": Section("Sites and people", folded=SECTIONS["people"].folded),
    "methods": SECTIONS["methods"],
    "files": SECTIONS["files"],
}

# How to read each figure. Its own title and caption say what it is of.
READINGS = {
    "over-time": "A falling AUROC, or an observed ÷ expected that leaves 1, shows a model ageing.",
    "forest": "AUROC, slope and observed ÷ expected, pooled, and with a prediction interval.",
    "pooled": "Each row is one model, pooled over the sites that it visited.",
    "roc": "The nearer a curve is to the top left, the higher its sensitivity for the same alarms.",
    "precision-recall": "The higher a curve, the better the PPV and the AUPRC.",
    "calibration": "Each point is a group of people. Above the diagonal, their risk is higher than "
    "the model says. Each site's Brier score and slope are beside its points.",
    "calibration-recalibrated": "The same people, once each site has recalibrated the model.",
    "calibration-subgroups": "A group whose line leaves the others' is given wrong risks.",
    "calibration-age-sex": "Where a circle is off its line, those people are given a wrong risk.",
    "calibration-best": "The featured model, and below it the next best of its kind.",
    "decision": "The model helps at the thresholds where its net benefit is above treating all "
    "and treating none.",
    "optimism": "The further right a box of AUROC or AUPRC, the more the internal estimate "
    "flattered the model. The E-statistic goes the other way.",
    "optimism-by-count": "The same, for outcomes with few and with many events.",
    **dict.fromkeys(
        ("designs-auroc", "designs-auprc", "designs-e-statistic"),
        "A sound internal estimate lies close to the external ones.",
    ),
    "follow-up": "The more people leave early, the less is known of the risk.",
    "case-mix": "Sites whose people differ can give one model different results.",
    "predictors": "A predictor that is rare at one site may be recorded otherwise there.",
    "coefficients": "Bars to the right raise the risk.",
    "upset": "Blue bars count what several sites chose, by chi-square or by PNF.",
}
