"""The answers of studies that compare: validation designs, and sets of features."""

from dataclasses import replace

import pandas as pd

from ipev_coordinator.results.answers.claims import Answer, Gap, Mark, Strip, sentence, span
from ipev_coordinator.results.tables.labels import counted, design_label, feature_set_label, listed
from ipev_coordinator.results.tables.statuses import MEASURED
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, in_view, of_model
from ipev_protocol.study.definition import ALL_SITES, OTHER_SITES, SUPERSETS
from ipev_protocol.study.problems import Problem

SLIGHT_GAIN = 0.01  # In AUROC.


def designs_answer(results: Tables, view: View) -> Answer | None:
    """Sites and repeats share a model's people, so each problem gives one value to an interval."""
    if not (compared := results.study.compare_designs):
        return None
    table = of_model(results.optimism, view)
    excess = table.pivot_table("auroc_difference", Problem.columns(), "design").dropna()
    names = [design.name for design in compared.designs if design.name in excess]
    if len(names) < 2 or excess.empty:
        text = "No outcome has results, at home and at another site, in each of the designs."
        return Answer("The designs cannot be compared.", {"The designs": text})
    sound, points, verdicts = [name for name in names if name != "none"], {}, []
    over = f"over {counted(len(excess), 'problem')}"
    if "none" in names:
        gap = Gap((excess["none"] - excess[sound].mean(axis=1)).tolist())
        flatters = "flattered the model" if gap.sign > 0 else "was not shown to flatter the model"
        verdicts.append(f"Going without validation {flatters}.")
        points["No validation"] = f"It added {gap.text()} to the AUROC claimed at home, {over}."
    if len(sound) > 1:
        level = 1 - 0.05 / len(sound)  # Each design is set against the rest.
        rest = {name: excess[sound].drop(columns=name).mean(axis=1) for name in sound}
        gaps = {name: Gap((excess[name] - rest[name]).tolist(), level=level) for name in sound}
        apart = [design_label(name) for name, gap in gaps.items() if gap.sign]
        among = f"Of the {len(sound)} designs with validation"
        verdicts.append(f"{among}, {listed(apart, 3) or 'none clearly'} stood apart.")
    if len(excess) == 1:
        verdicts = ["One problem is too few to show which design flatters a model least."]
    elsewhere = table.pivot_table("auroc_external", Problem.columns(), "design").dropna().mean()
    points["At other sites"] = f"The designs' models had a mean AUROC of {span(elsewhere)}."
    marks = [Gap(excess[name].tolist()).mark(design_label(name)) for name in names]
    strip = Strip("AUROC claimed at home, minus that at other sites", marks, 0)
    return Answer(" ".join(verdicts), points, [strip])


def aurocs_by_feature_set(results: Tables, view: View) -> pd.DataFrame:
    """A row for each visit of a site's learner to another site, and a column for each set."""
    rows = "test" if results.study.selects_features else view.rows
    cells = in_view(results.cells_of(view), replace(view, rows=rows, recalibrated=False))
    is_visit = ~cells["internal"] & ~cells["developed_at"].isin([ALL_SITES, OTHER_SITES])
    cells = cells[is_visit & cells["status"].isin(MEASURED)]
    place = ["validated_at", "model", "developed_at"]
    aurocs = cells.pivot(index=place, columns="feature_set", values="auroc")
    return aurocs.reindex(columns=list(results.study.feature_sets))


def feature_sets_answer(results: Tables, view: View) -> Answer | None:
    """Each validating site gives one value: its mean over the learners and the developing sites."""
    study = results.study
    if len(study.feature_sets) < 2 or not study.models:
        return None
    first = "local" if "local" in study.feature_sets else study.feature_sets[0]
    aurocs = aurocs_by_feature_set(results, view)
    points, marks, ahead = {}, [], {}
    for name in (each for each in study.feature_sets if each != first):
        label = sentence(feature_set_label(name))
        values = (aurocs[name] - aurocs[first]).dropna().groupby("validated_at").mean().tolist()
        if not values:
            points[label] = "No site has results of both kinds of model."
            marks.append(Mark(label, note="no result"))
            continue
        gap = Gap(values)
        points[label] = f"AUROC changed by {gap.text()} at {counted(len(values), 'site')}."
        marks.append(gap.mark(label))
        if gap.sign > 0:
            ahead["the " * (name in SUPERSETS) + feature_set_label(name)] = gap.mean
    usual = "each site's own features" if first == "local" else feature_set_label(first)
    if not any(mark.dots for mark in marks):
        return Answer("The sets of features cannot be compared.", points)
    if ahead:
        better = "only slightly " * (max(ahead.values()) < SLIGHT_GAIN) + "better"
        headline = f"Models travelled {better} with {listed(list(ahead), 3)} than with {usual}."
    else:
        kind = "superset" if study.has_supersets else "other set of features"
        headline = f"No {kind} was shown to travel better than {usual}."
    return Answer(headline, points, [Strip(f"Gain in AUROC over {usual}", marks, 0)])
