"""A site's feature lists: the identifiers of eligible, selected features, and nothing more."""

from collections.abc import Iterable

import numpy as np

from ipev_agent.disclosure.eligibility import eligible_columns
from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.feature_scores import selected_columns
from ipev_agent.rows.counts import count_columns
from ipev_agent.rows.covariates import Covariates
from ipev_agent.rows.splits import Split
from ipev_protocol.study.definition import Selection


def propose(
    covariates: Covariates,
    person: np.ndarray,
    outcome: np.ndarray,
    split: Split,
    selection: Selection,
    gate: Gate,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The chi-square list and the PNF list."""
    # Training rows only: selecting on test rows would inflate the AUROC.
    train = split.train
    gate.require(person[train], outcome[train], "training rows")
    counts = count_columns(covariates.values, outcome, split)
    eligible = eligible_columns(covariates.values, person, outcome, split, counts, gate)[-1]
    by_chi_square, by_pnf = selected_columns(counts.carriers[-1], counts.rows[-1], selection)
    return (
        listed_ids(covariates, by_chi_square & eligible, selection),
        listed_ids(covariates, by_pnf & eligible, selection),
    )


def listed_ids(
    covariates: Covariates, columns: np.ndarray, selection: Selection
) -> tuple[int, ...]:
    """The columns' covariate or concept ids, sorted so that they show no rank."""
    ids = _identifiers(covariates, selection)[columns]
    return tuple(np.unique(ids[ids > 0]).tolist())


def listed_under(covariates: Covariates, ids: Iterable[int], selection: Selection) -> np.ndarray:
    """Mark the columns that a list names."""
    return np.isin(_identifiers(covariates, selection), np.fromiter(ids, np.int64))


def _identifiers(covariates: Covariates, selection: Selection) -> np.ndarray:
    return covariates.concepts if selection.by == "concept" else covariates.ids
