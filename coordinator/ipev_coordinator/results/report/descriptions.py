"""The report's tables about sites, people and features."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ipev_coordinator.results.report.layout import Table, banded, lacking
from ipev_coordinator.results.tables.features import SETS, proposals
from ipev_coordinator.results.tables.heatmap import block_label, blocks_of
from ipev_coordinator.results.tables.labels import FEATURE_SETS, number, problem_title
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, in_split, in_view, of_problem
from ipev_protocol.study.definition import IMPORTED, SELECTED_SETS, SUPERSETS
from ipev_protocol.study.questions import TARGET

BANDS = "Percentages come from banded counts. A count with ≤ may be zero."
DESCRIBED = (
    "Age, sex and the rest describe people before the rules on prior outcome and time at risk, "
    "except at a site on ipev 0.1."
)


def _notes(results: Tables, view: View) -> str:
    corrected = " The risk is corrected for those who left, who are not among the patients."
    is_corrected = results.study.populations[view.risk_window].correct_drop_out
    return f"{DESCRIBED} {BANDS}{corrected * is_corrected}"


def sites(results: Tables, view: View) -> Table:
    study, rows = results.study, []
    for site in results.sites.itertuples():
        remarks = ["simulated"] * site.simulated
        if study.selects_features and not site.proposed:
            remarks.append("has not proposed features")
        if study.leave_one_out and not site.contributor:
            remarks.append("not in the averaged models")
        if site.derived_tables:
            remarks.append(f"derived its {site.derived_tables.replace(' ', ' and ')}")
        roles, version = site.roles.replace(" ", ", "), site.vocabulary_version or "–"
        width = number(results.network.floors.get(site.site, site.k), 0)
        rows.append([site.site, roles, version, "; ".join(remarks), width])
    versions = set(results.sites["vocabulary_version"]) - {""}
    note = "Vocabularies differ, so one concept set may find other codes at another site."
    header = ["Site", "Roles", "Vocabulary", "Remarks", "Band width"]
    return Table("The sites", header, rows, note * (len(versions) > 1), labels=4)


def _characteristic(row: Any, k: int, is_corrected: bool) -> str:
    if row is None:
        return "–"
    if row.status != "ok":
        return STATUSES[row.status].short
    if row.item in ("age", "prior_observation"):
        return "–" if pd.isna(row.mean) else f"{row.mean:,.1f} ({row.sd:,.1f})"
    share = f"{'risk ' * (is_corrected and row.item == 'events')}{row.percent:.1f}%"
    return banded(row.count, k) + ("" if pd.isna(row.percent) else f" ({share})")


def _people(results: Tables, view: View) -> dict[str, list[str]]:
    """Each item of Table 1, with a text for each site."""
    found = {(row.item, row.site): row for row in of_problem(results.people, view).itertuples()}
    floors = results.network.floors
    is_corrected = results.study.populations[view.risk_window].correct_drop_out
    return {
        item: [
            _characteristic(found.get((item, s)), floors.get(s, 0), is_corrected)
            for s in results.study.sites
        ]
        for item, _ in found
    }


def table1(results: Tables, view: View) -> Table:
    rows, current, texts = [], "Size", _people(results, view)
    for line in of_problem(results.people, view).drop_duplicates("item").itertuples():
        if line.section != current:
            rows.append([current := line.section])
        rows.append([line.characteristic, *texts[line.item]])
    title = f"The study population for {problem_title(results.study, view)}"
    return Table(title, ["Characteristic", *results.study.sites], rows, _notes(results, view))


def internal(results: Tables, view: View) -> Table:
    people, blank = _people(results, view), ["–"] * len(results.study.sites)
    cells = in_view(results.cells, replace(view, group=TARGET, recalibrated=False))
    aurocs = {
        (cell.model, cell.feature_set, cell.validated_at): number(cell.auroc, cell.decimals)
        + lacking(cell.status)
        for cell in cells[cells["internal"]].itertuples()
    }
    items = ("patients", "events", "described", "age", "female")
    recipes = [each for each in blocks_of(results.study, view) if aurocs and each[1] != IMPORTED]
    rows = [
        [
            site,
            *(people.get(item, blank)[column] for item in items),
            *(aurocs.get((*recipe, site), "–") for recipe in recipes),
        ]
        for column, site in enumerate(results.study.sites)
    ]
    header = [
        "Site",
        "Patients",
        "With the outcome",
        "Described",
        "Age in years, mean (SD)",
        "Female",
    ]
    header += [f"AUROC: {block_label(results.network, view, recipe)}" for recipe in recipes]
    title = (
        f"Patients and internal validation at each site, for {problem_title(results.study, view)}"
    )
    return Table(title, header, rows, _notes(results, view))


def attrition(results: Tables, view: View) -> Table:
    table = of_problem(results.attrition, view)
    floors, found = results.network.floors, {}
    for row in table.itertuples():
        text = banded(row.patients, floors[row.site])
        if row.stage == "Population":
            text += f" ({banded(row.events, floors[row.site])})"
        found[row.step, row.site] = text
    rows = [
        [step, *(found.get((step, site), "–") for site in results.study.sites)]
        for step in table["step"].unique()
    ]
    problem = problem_title(results.study, view)
    title = f"People remaining after each step (with the outcome), for {problem}"
    note = "A step may show the next one's events, so that a few who left cannot be counted."
    return Table(title, ["Step", *results.study.sites], rows, f"{BANDS} {note}")


def supersets(results: Tables, view: View) -> Table:
    lists = proposals(results.network).get(view.split)
    merged = lists.supersets if lists else None
    rows = [[label, f"{len(getattr(merged, name)):,}"] for name, label in SETS.items() if merged]
    note = f"Features are counted by {results.study.selection.by}."
    return Table("Sizes of the merged sets", ["Set", "Features"], rows, note)


def usable(results: Tables, view: View) -> Table:
    lists = proposals(results.network).get(view.split)
    counts = in_split(results.models, view).groupby(["developed_at", "feature_set"])
    found = counts["usable_features"].max().dropna().to_dict()
    names = [name for name in results.study.feature_sets if name in SELECTED_SETS]

    def text(site: str, name: str) -> str:
        if (site, name) not in found:
            return "–"
        size = (
            len(lists.supersets.named(name))
            if name in SUPERSETS and lists and lists.supersets
            else 0
        )
        return f"{found[site, name]:,}" + (f" ({found[site, name] / size:.0%})" if size else "")

    rows = []
    for site in results.study.sites if lists else ():
        own = lists.by_site.get(site) if lists else None
        sizes = [f"{len(own.chi_square):,}", f"{len(own.pnf):,}"] if own else ["not proposed"] * 2
        rows.append([site, *sizes, *(text(site, name) for name in names)])
    header = ["Site", "By chi-square", "By PNF", *(f"Usable: {FEATURE_SETS[n]}" for n in names)]
    note = "A developing site can use a feature only if it passes its own disclosure gate."
    return Table("Features that each site proposed, and could use", header, rows, note)


def risk_factors(results: Tables, view: View) -> Table:
    common = in_split(results.features[results.features["common_risk_factors"].fillna(False)], view)
    rows = [
        [row.name, str(row.feature_id), *(each.replace(" ", ", ") for each in sites)]
        for row in common.itertuples()
        for sites in [(row.chi_square_sites, row.pnf_sites)]
    ]
    rows.sort(key=lambda row: (-row[2].count(",") - row[3].count(","), row[0]))
    header = ["Feature", "Id", "By chi-square at", "By PNF at"]
    return Table(
        "Common risk factors: chosen by two or more sites on both scores", header, rows, labels=4
    )
