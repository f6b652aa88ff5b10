"""What is missing from a study's results, and what is doubtful in them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from math import log

import pandas as pd

from ipev_coordinator.results.answers.evidence import Evidence
from ipev_coordinator.results.tables.feasibility import ENOUGH_EVENTS
from ipev_coordinator.results.tables.labels import listed, model_label, percent, problem_title
from ipev_coordinator.results.tables.statuses import STATUSES
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, in_view
from ipev_protocol.errors import Code
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.releases.follow_up import TOO_FEW_FOLLOWED
from ipev_protocol.releases.quality import NOTABLE_SHARE, OF_THE_SITE, Flaw
from ipev_protocol.study.definition import Study
from ipev_protocol.study.leakage import day_zero_notes
from ipev_protocol.study.problems import Problem
from ipev_protocol.study.questions import TARGET

MOST_DAY_ZERO_NOTES = 3  # The methods have them all.
# Mended, or true of most sound CDMs.
HARMLESS = [
    *(Flaw.OVERLAPPING_PERIODS, Flaw.REPEATED_ROWS, Flaw.DERIVED_ERAS),
    *(Flaw.NO_RACE_OR_ETHNICITY, Flaw.EMPTY_COLUMN, Flaw.NO_DEVICES, Flaw.UNMAPPED_RECORDS),
]
_TOO_SMALL = [Code.TOO_FEW_PATIENTS, "few_risks", "revealing"]


def warnings(results: Tables) -> Iterator[str]:
    """What a reader must know before any answer."""
    study = results.study
    if simulated := results.simulated_sites:
        where = "every site" if len(simulated) == len(study.sites) else listed(simulated)
        yield f"Simulated data at {where}. These results say nothing about real patients."
    if study.withdrawn:
        early = ", before every result had arrived" * (not results.is_complete)
        yield f"The lead has withdrawn this study{early}."
    elif not results.is_complete:
        yield "The study is not finished, and every answer may change if it goes on."


def doubts(results: Tables, view: View) -> list[str]:
    """The gravest first: what is missing, what makes numbers wrong, and what makes them weak."""
    study = results.study
    return [
        *_missing(results, view),
        *study.comparator_warnings(),
        *_drop_out_notices(results),
        *(f"On {note}" for note in islice(day_zero_notes(study), MOST_DAY_ZERO_NOTES)),
        *_quality_notices(results),
        *_network_notices(results),
        *(() if study.only_counts else _weaknesses(results, view)),
    ]


def _missing(results: Tables, view: View) -> Iterator[str]:
    study, cells = results.study, results.cells
    if study.only_counts:
        table = results.feasibility.rename(columns={"site": "validated_at", "status": "reason"})
        answered = table["patients"].notna() | (table["reason"] == "ok")
    else:
        table, answered = cells, cells["auroc"].notna()
    silent = table[~table["validated_at"].isin(table.loc[answered, "validated_at"])]
    by_reason = defaultdict(list)
    for site, own in silent.groupby("validated_at"):
        # A site's own failure comes before those of the models that never reached it.
        is_own = own.get("cause", own["validated_at"]) == site
        by_reason[own.loc[is_own if is_own.any() else own.index, "reason"].mode()[0]].append(site)
    for reason, sites in by_reason.items():
        yield f"No result from {listed(sites)}. {STATUSES[reason].reason}"
    named, by_reason = set(silent["validated_at"]), defaultdict(list)
    for site, cell in results.model_cells(Evidence(results, view).view).items():
        if site not in named and pd.isna(cell.auroc) and cell.cause not in named:
            by_reason[cell.reason].append(site)
    for reason, sites in by_reason.items():
        yield f"The featured model has no result at {listed(sites)}. {STATUSES[reason].reason}"
    failures = [name for name, status in STATUSES.items() if status.look == "failed"]
    if failed := sorted(set(cells.loc[cells["status"].isin(failures), "cause"].dropna()) - named):
        yield f"Some work failed at {listed(failed)}. “Missing results” gives the reasons."
    alike = results.feasibility[results.feasibility["status"] == "described_before"]
    if len(alike):
        yield (
            f"Withheld as too alike, at {_sites_of(alike)}: {_problems_of(study, alike)}. Hardly "
            "anyone tells such a problem's people, or its cases, from those of an earlier one."
        )


def _weaknesses(results: Tables, view: View) -> Iterator[str]:
    shown = in_view(results.cells_of(view), view)
    empty = map(ModelKey.of, shown[shown["status"] == "intercept_only"].itertuples())
    if names := [model_label(key) for key in dict.fromkeys(empty) if key != view.key()]:
        yield f"These models have no predictors, and give everyone one risk: {listed(names, 3)}."
    cells = Evidence(results, view).cells.values()
    if sites := [cell.validated_at for cell in cells if cell.unrecorded_flag]:
        yield f"The featured model leans on features that are unrecorded at {listed(sites, 4)}."
    if sites := [cell.validated_at for cell in cells if cell.events < ENOUGH_EVENTS]:
        yield (
            f"The featured model was tested on under {ENOUGH_EVENTS} people with the outcome at "
            f"{listed(sites, 4)}, so its results there are rough."
        )
    own = results.cells[results.cells["group"] != TARGET]
    if groups := [*own.loc[own["auroc"].isna() & own["status"].isin(_TOO_SMALL), "group"].unique()]:
        yield f"Some groups were too small for every result to be released: {listed(groups, 4)}."


def _network_notices(results: Tables) -> Iterator[str]:
    """Sites that the network's model lacks, and noise that earlier rosters have raised."""
    study, network = results.study, results.network
    # A problem's feature sets all have the same sites and noise.
    for key in {Problem.of(key): key for key in network.fitted_at}.values():
        name = f"The network's model of {problem_title(study, key)}"
        if lost := [site for site in study.federation if site not in network.fitted_at[key]]:
            yield f"{name} was fitted without {listed(lost)}, which declined, failed or refused."
        if (noise := network.developments[key].tuning.get("noise", 0)) > 3:
            yield (
                f"{name} has noise of SD {noise:g} people, not the usual 3, since these people "
                "are in further sums or wider bands. It is less accurate for that."
            )


def _drop_out_notices(results: Tables) -> Iterator[str]:
    risks = results.risks
    if len(differing := risks[risks["differs"]]):
        worst = max(differing.itertuples(), key=lambda row: abs(log(row.plain / row.corrected)))
        yield (
            f"Drop-out makes this study's risks wrong at {_sites_of(differing)}. For "
            f"{problem_title(results.study, worst)} at {worst.site}, OHDSI's rules give "
            f"{percent(worst.plain)}, and the corrected risk is {percent(worst.corrected)}. "
            "Calibration does not show this, since predictions are wrong alike."
        )
    windows = [name for name, it in results.study.populations.items() if it.correct_drop_out]
    corrected = risks[risks["risk_window"].isin(windows)]
    if len(deathless := corrected[~corrected["records_deaths"]]):
        yield (
            f"No deaths are recorded at {_sites_of(deathless)}, so those who die count as leaving. "
            "If many do, the risks there are too high."
        )
    if len(uneven := corrected[corrected["uneven_by"] != ""]):
        causes = listed(sorted({it for each in uneven["uneven_by"] for it in each.split(" and ")}))
        yield (
            f"At {_sites_of(uneven)}, leaving depends on {causes}, and the correction takes it "
            "to be even. Models then set the risks of those who leave most too high, and AUROC "
            "can mislead. Validate them within such groups, as `fairness: true` does, or use a "
            "shorter window."
        )
    if len(short := risks[risks["status"] == TOO_FEW_FOLLOWED]):
        yield (
            f"At {_sites_of(short)}, too few people are followed to the end of the risk window "
            f"for the risk of {_problems_of(results.study, short)} to be known."
        )


def _quality_notices(results: Tables) -> Iterator[str]:
    """Flaws that were not mended, and that touch many. The table has the rest."""
    flaws = results.data_quality
    # A count of the whole site has no share here, so the site has a code for a large one.
    can_warn = (flaws["flaw"] == Flaw.MANY_MISSED) | ~flaws["flaw"].isin(OF_THE_SITE)
    many = (flaws["people"] > NOTABLE_SHARE * flaws["of_people"]).fillna(True) & can_warn
    for flaw, own in flaws[many & ~flaws["flaw"].isin(HARMLESS)].groupby("flaw", sort=False):
        yield f"At {_sites_of(own)}, for many people: {Flaw(flaw).sentence}"


def _sites_of(rows: pd.DataFrame) -> str:
    return listed(list(dict.fromkeys(rows["site"])))


def _problems_of(study: Study, rows: pd.DataFrame) -> str:
    return listed(list({f"“{problem_title(study, it)}”": None for it in rows.itertuples()}), 4)
