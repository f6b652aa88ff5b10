"""One row for each cell that the plan expects, whether or not its release has arrived."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ipev_coordinator.results.tables.intervals import LIMITS, calibration_limits
from ipev_coordinator.results.tables.metrics import COLUMNS, read_metrics
from ipev_coordinator.results.tables.network import Network, release_of
from ipev_coordinator.results.tables.statuses import LARGE_UNRECORDED_WEIGHT, baseline_status
from ipev_protocol.errors import Code
from ipev_protocol.planning.model_key import ModelKey, Origin
from ipev_protocol.planning.step import Step
from ipev_protocol.releases.kinds import Comparison, Proposal, Summary, WithModel
from ipev_protocol.releases.quality import Flaw
from ipev_protocol.study.definition import AGE_SEX_SET, ALL_SITES
from ipev_protocol.study.problems import Problem
from ipev_protocol.study.questions import TARGET

MODEL = ModelKey.columns()
CELL = [*MODEL, "validated_at", "group", "rows", "recalibrated"]
COUNTS = ["patients", "events"]
NOTES = [
    *("held_out_difference_status", "interval", "internal", "optimistic", "unrecorded_flag"),
    *("covariates", "proposed", "k", "cause"),
]
# These come last, so that a program that counts columns finds the others where they were.
_LAST = ["target", "risk_window", "drop_out_weight", "observed_log_odds_se", *LIMITS]
_FIRST = [name for name in (*CELL, "status", *COUNTS, *COLUMNS, *NOTES) if name not in _LAST]
METRICS_COLUMNS = [*_FIRST, *_LAST]
CURVE_TABLES = ["risk_table", "age_sex_table"]


def cell_table(network: Network) -> pd.DataFrame:
    """The columns of metrics.csv, each cell's tables for curves, and how to show it.

    `reason` is the status, or a closer one for readers. `decimals` are those of its AUROC.
    """
    proposers = {
        (step.site, step.problem, step.design and step.design.name, step.repeat)
        for step, _ in network.finished("propose", Proposal)
    }
    comparisons = {(step.model, step.site): step for step in network.steps("compare")}
    # Each model's predictors are listed once, though every site's cells ask for them.
    bodies = (body for body in network.bodies.values() if isinstance(body, WithModel))
    predictors = {id(body): body.model.covariate_ids for body in bodies}
    records: list[dict[str, Any]] = []
    for step in network.steps("develop", "validate"):
        assert step.model
        used = _predictors(network, step, predictors)
        shared = vars(step.model) | {
            "validated_at": step.site,
            "internal": step.kind == "develop" or _is_fitted_here(step),
            "covariates": None if used is None else len(used),
            "k": network.band_widths.get(step.site),
        }
        if network.study.selects_features and step.design:
            split = (step.site, step.problem, step.design.name, step.repeat)
            shared["proposed"] = split in proposers
        paired = _paired(network, comparisons.get((step.model, step.site)))
        is_baseline = step.model.feature_set == AGE_SEX_SET
        status = (
            baseline_status(used) if used and is_baseline else "ok" if used else "intercept_only"
        )
        for cell in _cells(network, step):
            cell |= {"status": status} if cell["status"] == "ok" else {}
            records.append(shared | cell | (paired if cell["group"] == TARGET else {}))

    types = dict.fromkeys(COLUMNS, "float64") | dict.fromkeys([*COUNTS, "covariates", "k"], "Int64")
    types |= {"repeat": "int64", "recalibrated": "bool", "internal": "bool", "proposed": "boolean"}
    types |= dict.fromkeys(["cause", "interval", "held_out_difference_status"], "object")
    columns = [*METRICS_COLUMNS, *CURVE_TABLES, "at_thresholds"]
    table = pd.DataFrame(records, columns=columns).astype(types)
    table[LIMITS] = calibration_limits(table).reindex(table.index)
    table["optimistic"] = table["rows"] == "train"
    table["unrecorded_flag"] = table["unrecorded_weight"] >= LARGE_UNRECORDED_WEIGHT
    _mark_small_models(table, network.study.is_grid)
    table["reason"] = table["status"].mask(_is_unrecorded(network, table), "not_recorded")
    table["decimals"] = np.where(_is_coarse(table), 2, 3)
    return table.sort_values(CELL, ignore_index=True)


def _is_fitted_here(step: Step) -> bool:
    """The network's model meets only held-out rows at a site whose others are in it."""
    is_joint = step.model and step.model.developed_at == ALL_SITES
    return bool(is_joint) and all(rows == "test" for _, rows in step.evaluations)


def _cells(network: Network, step: Step) -> Iterator[dict[str, Any]]:
    status, cause = network.status(step)
    missing = {"status": "not_released" if status == "ok" else status, "cause": cause}
    measured = network.measurements.get(release_of(step), {}) if status == "ok" else {}
    # A model is recalibrated where it visits, never at home.
    recalibrates = network.study.recalibration and step.kind == "validate"
    for group, rows in step.evaluations:
        for recalibrated in (False, True) if recalibrates else (False,):
            place = {"group": group, "rows": rows, "recalibrated": recalibrated}
            yield place | measured.get((group, rows, recalibrated), missing)


def _predictors(network: Network, step: Step, known: dict[int, set[int]]) -> set[int] | None:
    """An average has all that its members have between them."""
    if step.model and step.model.origin is Origin.IMPORTED:
        return network.study.comparators[step.model.model].model.covariate_ids
    used = [known[id(body)] for body in network.members(step)]
    return set().union(*used) if used else None


def _mark_small_models(table: pd.DataFrame, is_grid: bool) -> None:
    """A group that is too like another is withheld for every model. A lone target never is."""
    split = [
        table[name].astype(str).where(table["rows"] != "all", "") for name in ("design", "repeat")
    ]
    place = [table[name] for name in (*Problem.columns(), "validated_at", "group", "rows")]
    is_open = table["auroc"].notna().groupby([*place, *split], sort=False).transform("any")
    is_own = (table["group"] == TARGET) & (not is_grid)
    small = (table["status"] == "revealing") & (is_open | is_own)
    table.loc[small, "status"] = "few_risks"
    # A site gives another group's counts in place of a twin's.
    table.loc[table["status"] == "revealing", COUNTS] = pd.NA


def _is_unrecorded(network: Network, table: pd.DataFrame) -> pd.Series:
    """Groups by race or ethnicity, where the site says that it lacks one and all are empty."""
    summaries = network.finished("describe", Summary)
    sites = {step.site for step, it in summaries if Flaw.NO_RACE_OR_ETHNICITY in it.quality}
    found = pd.Series(False, table.index)
    for attribute in ("race", "ethnicity"):
        names = [name for name, it in network.study.subgroups.items() if getattr(it, attribute, ())]
        is_group = table["group"].isin(names)
        counted = table.loc[is_group & table["patients"].notna(), "validated_at"]
        found |= is_group & table["validated_at"].isin(sites - set(counted))
    return found & (table["status"] == Code.TOO_FEW_PATIENTS)


def _is_coarse(table: pd.DataFrame) -> pd.Series:
    """A site gives an AUROC two decimals if it may rest on under 1,000 pairs of people."""
    patients, events, k = (table[name].astype(float) for name in (*COUNTS, "k"))
    aurocs = table[["auroc", "auroc_lower", "auroc_upper"]]
    is_few = (events - k / 2) * (patients - events - 2 * k) < 1000
    return is_few & (aurocs.round(2) == aurocs).all(axis=1)


def _paired(network: Network, step: Step | None) -> dict[str, Any]:
    if step is None:
        return {}
    status, _ = network.status(step)
    if step.state == "failed" and status == Code.TOO_FEW_PATIENTS:
        # Where the test rows themselves pass the gate, one of the two models is too small.
        own = network.measurements.get(step.inputs["own_model"][0].digest, {})
        if own.get((TARGET, "test", False), {}).get("status") != status:
            status = "few_risks"
    comparison = network.body(step, Comparison) if status == "ok" else None
    return {"held_out_difference_status": status} | read_metrics(comparison=comparison)
