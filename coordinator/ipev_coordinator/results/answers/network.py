"""What the network's model gains over the sites' own."""

from dataclasses import replace
from typing import NamedTuple

from ipev_coordinator.results.answers.claims import Answer, Gap, Strip, contrasted
from ipev_coordinator.results.tables.labels import model_in_words
from ipev_coordinator.results.tables.statuses import MEASURED, STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import BASELINE, View, recipes_of
from ipev_protocol.study.definition import ALL_SITES, IMPORTED, OTHER_SITES, SUPERSETS
from ipev_protocol.study.learners import FEDERATED

LABEL = "The network's gain"


class Rivals(NamedTuple):
    """`average` is the best of the averages. `best` is None until a site's model has travelled."""

    all_sites: View
    other_sites: View
    average: View
    best: View | None


def rivals_of(results: Tables, view: View, rows: str) -> Rivals:
    study = results.study
    name = view.feature_set if view.feature_set in study.federated_sets else study.federated_sets[0]
    # The first of the study's learners stands in where it has no LASSO.
    own = [each.name for each in study.models if each.name != FEDERATED]
    learner = "lasso" if "lasso" in own or not own else own[0]
    rows = "test" if name in SUPERSETS else rows
    joint = replace(view, model=FEDERATED, feature_set=name, rows=rows, recalibrated=False)
    joint = replace(joint, design=study.design.name, developed_at=OTHER_SITES)
    ranked = results.ranked(joint)[["model", "feature_set", "developed_at"]].head(1)
    best = next((replace(joint, **each) for each in ranked.to_dict("records")), None)
    recipes = [it for it in recipes_of(study, view) if it[0] != FEDERATED and it != BASELINE]
    averages = [
        replace(joint, model=model, feature_set=features)
        for model, features in [(learner, name), *recipes]
        if features != IMPORTED
    ]

    def standing(average: View) -> tuple[int, float]:
        cells = results.external_cells(average).values()
        return len(cells), sum(cell.auroc for cell in cells)

    average = max(averages, key=standing)
    return Rivals(replace(joint, developed_at=ALL_SITES), joint, average, best)


def network_answer(results: Tables, view: View) -> Answer | None:
    if not results.study.federates:
        return None
    rivals, how = rivals_of(results, view, "all"), "Fitted without the site that tested it"
    if not (cells := results.external_cells(rivals.other_sites)):
        rivals, how = rivals_of(results, view, "test"), "At sites that helped to fit it"
        every = results.model_cells(rivals.all_sites)
        cells = {site: cell for site, cell in every.items() if cell.status in MEASURED}
        if not cells:
            reasons = {STATUSES[cell.reason].reason: None for cell in every.values()}
            return Answer("The network's model has no result.", {LABEL: " ".join(reasons)})
    if not (rivals.best and (gap := Gap.between(cells, results.external_cells(rivals.best)))):
        text = "No single site's model has results at the same sites."
        return Answer(
            "The gain from fitting one model across the network is unknown.", {LABEL: text}
        )
    verdicts, marks = [gap.against("the best single site's")], [gap.mark("Best single site")]
    text = f"{how}, it gained {gap.text()} in AUROC over {model_in_words(rivals.best)}"
    if average := Gap.between(cells, results.external_cells(rivals.average)):
        verdicts.append(average.against("the best average of the sites' models"))
        text += f", and {average.text()} over {model_in_words(rivals.average)}"
        marks.append(average.mark("Sites' average"))
    headline = f"One model fitted across the network was {contrasted(verdicts)}."
    strip = Strip("The network's gain in AUROC over", marks, 0)
    return Answer(headline, {LABEL: f"{text}."}, [strip])
