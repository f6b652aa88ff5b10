"""One row for each cell that the plan expects, whether or not its release has arrived."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ipev_coordinator.results.tables.network import Network, release_of
from ipev_coordinator.results.tables.statuses import LARGE_UNRECORDED_WEIGHT, step_status
from ipev_protocol.planning.plan import ModelKey, Step
from ipev_protocol.releases.release import Comparison, Development, Proposal
from ipev_protocol.study.definition import TARGET, Study
from ipev_protocol.study.designs import Design

MODEL = list(ModelKey._fields)
CELL = [*MODEL, "validated_at", "group", "rows", "recalibrated"]
COUNTS = ["patients", "events"]
NUMBERS = [
    *("auroc", "auroc_lower", "auroc_upper", "auprc", "brier", "e_avg"),
    *("calibration_intercept", "calibration_slope", "calibration_slope_se"),
    *("calibration_in_the_large", "observed_expected", "observed_risk", "mean_risk", "e_90"),
    *("auroc_fold_sd", "auprc_fold_sd", "brier_fold_sd", "e_avg_fold_sd"),
    *("log_odds_sd", "model_based_c", "unrecorded_weight"),
    *("held_out_difference", "held_out_difference_lower", "held_out_difference_upper"),
    "held_out_difference_p",
]
NOTES = [
    *("held_out_difference_status", "interval", "internal", "optimistic", "unrecorded_flag"),
    *("covariates", "proposed", "k", "cause"),
]
METRICS_COLUMNS = [*CELL, "status", *COUNTS, *NUMBERS, *NOTES]
CURVE_TABLES = ["risk_table", "age_sex_table"]


def cell_table(network: Network) -> pd.DataFrame:
    """The columns of metrics.csv, and each cell's tables for curves."""
    proposers = {
        (step.site, step.outcome, step.design and step.design.name, step.repeat)
        for step, _ in network.finished("propose", Proposal)
    }
    comparisons = {(step.model, step.site): step for step in network.steps("compare")}
    predictors = {
        release_of(step): body.model.covariate_ids
        for step, body in network.finished("develop", Development)
    }
    records: list[dict[str, Any]] = []
    for step in network.steps("develop", "validate"):
        assert step.model
        shared = step.model._asdict() | {
            "validated_at": step.site,
            "internal": step.kind == "develop",
            "covariates": _covariates(network, step, predictors),
            "k": network.band_widths.get(step.site),
        }
        if network.study.selects_features and step.design:
            split = (step.site, step.outcome, step.design.name, step.repeat)
            shared["proposed"] = split in proposers
        paired = _paired(network, comparisons.get((step.model, step.site)))
        for cell in _cells(network, step):
            records.append(shared | cell | (paired if cell["group"] == TARGET else {}))

    types = dict.fromkeys(NUMBERS, "float64") | dict.fromkeys([*COUNTS, "covariates", "k"], "Int64")
    types |= {"repeat": "int64", "recalibrated": "bool", "internal": "bool", "proposed": "boolean"}
    types |= dict.fromkeys(["cause", "interval", "held_out_difference_status"], "object")
    table = pd.DataFrame(records, columns=[*METRICS_COLUMNS, *CURVE_TABLES]).astype(types)
    table["optimistic"] = table["rows"] == "train"
    table["unrecorded_flag"] = table["unrecorded_weight"] >= LARGE_UNRECORDED_WEIGHT
    constant = (table["status"] == "ok") & (table["covariates"] == 0).fillna(False)
    table.loc[constant, "status"] = "intercept_only"
    return table.sort_values(CELL, ignore_index=True)


def internal_rows(design: Design) -> str:
    return "test" if design.test else "cv" if design.folds else "train"


def _planned(study: Study, step: Step) -> list[tuple[str, str]]:
    """The group and rows of each evaluation in a step."""
    groups = [TARGET, *study.subgroups]
    if step.kind == "validate" or step.design is None:
        every = [*groups, *study.validation_targets]
        return [(group, rows) for group in every for rows in step.rows]
    kinds = dict.fromkeys([internal_rows(step.design), *(["train"] if study.subgroups else [])])
    own = [(group, rows) for rows in kinds for group in groups]
    return own + [(group, "test") for group in study.validation_targets]


def _cells(network: Network, step: Step) -> Iterator[dict[str, Any]]:
    status, cause = step_status(step)
    missing = {"status": "not_released" if status == "ok" else status, "cause": cause}
    measured = network.measurements.get(release_of(step), {})
    # A model is recalibrated where it visits, never at home.
    recalibrates = network.study.recalibration and step.kind == "validate"
    for group, rows in _planned(network.study, step):
        for recalibrated in (False, True) if recalibrates else (False,):
            place = {"group": group, "rows": rows, "recalibrated": recalibrated}
            yield place | measured.get((group, rows, recalibrated), missing)


def _covariates(network: Network, step: Step, predictors: dict[str, set[int]]) -> int | None:
    """The number of predictors. An average has as many as its members have between them."""
    if step.design is None and step.model:
        return len(network.study.comparators[step.model.model].model.coefficients)
    digests = (
        [release_of(step)] if step.kind == "develop" else [each.digest for each in step.inputs]
    )
    used = [predictors[digest] for digest in digests if digest in predictors]
    return len(set().union(*used)) if used else None


def _paired(network: Network, step: Step | None) -> dict[str, Any]:
    if step is None:
        return {}
    values: dict[str, Any] = {"held_out_difference_status": step_status(step)[0]}
    if comparison := network.body(step, Comparison):
        values |= {
            "held_out_difference": comparison.difference,
            "held_out_difference_lower": comparison.lower,
            "held_out_difference_upper": comparison.upper,
            "held_out_difference_p": comparison.p_value,
        }
    return values
