"""One row for each cell that the plan expects, whether or not its release has arrived."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ipev_coordinator.results.tables.metrics import COLUMNS, read_metrics
from ipev_coordinator.results.tables.network import Network, release_of
from ipev_coordinator.results.tables.statuses import LARGE_UNRECORDED_WEIGHT, step_status
from ipev_protocol.planning.model_key import ModelKey, Origin
from ipev_protocol.planning.plan import Step
from ipev_protocol.releases.kinds import Comparison, Development, Proposal
from ipev_protocol.study.definition import TARGET

MODEL = ModelKey.columns()
CELL = [*MODEL, "validated_at", "group", "rows", "recalibrated"]
COUNTS = ["patients", "events"]
NOTES = [
    *("held_out_difference_status", "interval", "internal", "optimistic", "unrecorded_flag"),
    *("covariates", "proposed", "k", "cause"),
]
METRICS_COLUMNS = [*CELL, "status", *COUNTS, *COLUMNS, *NOTES]
CURVE_TABLES = ["risk_table", "age_sex_table"]


def cell_table(network: Network) -> pd.DataFrame:
    """The columns of metrics.csv, and each cell's tables for curves."""
    proposers = {
        (step.site, step.problem, step.design and step.design.name, step.repeat)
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
        shared = vars(step.model) | {
            "validated_at": step.site,
            "internal": step.kind == "develop",
            "covariates": _covariates(network, step, predictors),
            "k": network.band_widths.get(step.site),
        }
        if network.study.selects_features and step.design:
            split = (step.site, step.problem, step.design.name, step.repeat)
            shared["proposed"] = split in proposers
        paired = _paired(network, comparisons.get((step.model, step.site)))
        for cell in _cells(network, step):
            records.append(shared | cell | (paired if cell["group"] == TARGET else {}))

    types = dict.fromkeys(COLUMNS, "float64") | dict.fromkeys([*COUNTS, "covariates", "k"], "Int64")
    types |= {"repeat": "int64", "recalibrated": "bool", "internal": "bool", "proposed": "boolean"}
    types |= dict.fromkeys(["cause", "interval", "held_out_difference_status"], "object")
    table = pd.DataFrame(records, columns=[*METRICS_COLUMNS, *CURVE_TABLES]).astype(types)
    table["optimistic"] = table["rows"] == "train"
    table["unrecorded_flag"] = table["unrecorded_weight"] >= LARGE_UNRECORDED_WEIGHT
    constant = (table["status"] == "ok") & (table["covariates"] == 0).fillna(False)
    table.loc[constant, "status"] = "intercept_only"
    return table.sort_values(CELL, ignore_index=True)


def _cells(network: Network, step: Step) -> Iterator[dict[str, Any]]:
    status, cause = step_status(step)
    missing = {"status": "not_released" if status == "ok" else status, "cause": cause}
    measured = network.measurements.get(release_of(step), {})
    # A model is recalibrated where it visits, never at home.
    recalibrates = network.study.recalibration and step.kind == "validate"
    for group, rows in step.evaluations:
        for recalibrated in (False, True) if recalibrates else (False,):
            place = {"group": group, "rows": rows, "recalibrated": recalibrated}
            yield place | measured.get((group, rows, recalibrated), missing)


def _covariates(network: Network, step: Step, predictors: dict[str, set[int]]) -> int | None:
    """The number of predictors. An average has as many as its members have between them."""
    if step.model and step.model.origin is Origin.IMPORTED:
        return len(network.study.comparators[step.model.model].model.coefficients)
    digests = [each.digest for each in step.inputs.get("models", ())] or [release_of(step)]
    used = [predictors[digest] for digest in digests if digest in predictors]
    return len(set().union(*used)) if used else None


def _paired(network: Network, step: Step | None) -> dict[str, Any]:
    if step is None:
        return {}
    status = {"held_out_difference_status": step_status(step)[0]}
    return status | read_metrics(comparison=network.body(step, Comparison))
