"""Develops one learner's models on one feature set. No fit gives its test rows any weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from ipev_agent.disclosure.eligibility import eligible_columns
from ipev_agent.disclosure.gate import Gate
from ipev_agent.disclosure.models import release_tuning
from ipev_agent.disclosure.proposals import listed_ids, listed_under
from ipev_agent.evaluation.feature_scores import selected_columns
from ipev_agent.learning.baseline import fit_baseline
from ipev_agent.learning.task import Fitted, Task
from ipev_agent.rows.counts import Counts, count_columns
from ipev_agent.rows.covariates import Covariates
from ipev_agent.rows.splits import Split
from ipev_protocol.errors import Code, StepError
from ipev_protocol.study.definition import (
    AGE_SEX_SET,
    PARSIMONIOUS_SET,
    SELECTED_SETS,
    SUPERSETS,
    StudyDraft,
)
from ipev_protocol.study.features import AGE, FEMALE
from ipev_protocol.study.learners import Learner
from ipev_protocol.study.models import LinearModel, TreeModel

SHARE_PASSES = ("lasso",)  # These learners fit several splits at once, with `fit_all`.


@dataclass(frozen=True, eq=False)
class Developed:
    """With a list of features, `usable_features` counts the listed ids that pass the gate."""

    model: LinearModel | TreeModel
    tuning: dict[str, float]
    usable_features: int
    held_out_log_odds: np.ndarray


def develop_models(
    covariates: Covariates,
    person: np.ndarray,
    outcome: np.ndarray,
    splits: Sequence[Split],
    *,
    study: StudyDraft,
    learner: Learner,
    feature_set: str,
    superset: frozenset[int] | None,
    gate: Gate,
    threads: int,
    drop_out_weight: float = 1,
) -> list[Developed]:
    """Return a model for each split, ready to release. Rows must be in order of person."""
    for split in splits:
        _require_enough(person, outcome, split, gate)
    tasks, usable = [], []
    for split in splits:
        counts = count_columns(covariates.values, outcome, split)
        eligible = eligible_columns(covariates.values, person, outcome, split, counts, gate)
        offered, features = _offered(covariates, counts, eligible, study, superset, feature_set)
        _require_features(features, feature_set, gate)
        usable.append(features)
        tasks.append(
            Task(
                covariates=covariates,
                person=person,
                outcome=outcome,
                split=split,
                counts=counts,
                offered=offered,
                eligible=eligible,
                study=study,
                features=study.features_of(feature_set),
                learner=learner,
                gate=gate,
                threads=threads,
                drop_out_weight=drop_out_weight,
                most_variables=study.parsimonious if feature_set == PARSIMONIOUS_SET else None,
            )
        )
    return [
        Developed(fitted.model, release_tuning(fitted.tuning), features, fitted.held_out_log_odds)
        for fitted, features in zip(_fit(tasks, feature_set), usable, strict=True)
    ]


def _offered(
    covariates: Covariates,
    counts: Counts,
    eligible: np.ndarray,
    study: StudyDraft,
    superset: frozenset[int] | None,
    feature_set: str,
) -> tuple[np.ndarray, int]:
    """The feature set's columns in each fit, and how many of its features the final fit can use."""
    if feature_set in SELECTED_SETS:
        listed = _listed_columns(covariates, counts, eligible, study, superset, feature_set)
        usable = len(listed_ids(covariates, listed[-1] & eligible[-1], study.selection))
        return listed | (covariates.concepts == 0), usable
    wanted = np.isin(covariates.ids, (AGE, FEMALE)) | (feature_set != AGE_SEX_SET)
    return np.broadcast_to(wanted, eligible.shape), int((wanted & eligible[-1]).sum())


def _require_features(usable: int, feature_set: str, gate: Gate) -> None:
    if usable:
        return
    if feature_set in SELECTED_SETS:  # What is left is demographics under another name.
        raise StepError(
            Code.EMPTY_FEATURE_SET,
            f"The feature set {feature_set} has no feature that this site can use. "
            "Relax the study's selection thresholds, or use the feature set all.",
        )
    raise StepError(
        Code.TOO_FEW_PATIENTS,
        f"No feature has more than {gate.k} people with and without the outcome among "
        "both its carriers and the rest. Use a wider cohort or a commoner outcome.",
    )


def _require_enough(person: np.ndarray, outcome: np.ndarray, split: Split, gate: Gate) -> None:
    train = split.train
    gate.require(person[train], outcome[train], "training rows")
    held_out = split.fold >= 0
    cells = 2 * split.fold[held_out] + outcome[held_out]
    if not np.bincount(cells, minlength=2 * split.folds).all():
        raise StepError(
            Code.TOO_FEW_PATIENTS,
            "Every fold or validation set needs people with the outcome and people without. "
            "Use fewer folds or a larger validation share.",
        )


def _listed_columns(
    covariates: Covariates,
    counts: Counts,
    eligible: np.ndarray,
    study: StudyDraft,
    superset: frozenset[int] | None,
    feature_set: str,
) -> np.ndarray:
    """(fits, columns). A local list is made again inside each fold, since it reads the outcome."""
    selection = study.selection
    if feature_set in SUPERSETS:
        listed = listed_under(covariates, superset or (), selection)
        return np.broadcast_to(listed, eligible.shape)
    lists = [
        listed_ids(covariates, passes & selected_columns(carriers, rows, selection)[0], selection)
        for carriers, rows, passes in zip(counts.carriers, counts.rows, eligible, strict=True)
    ]
    return np.array([listed_under(covariates, ids, selection) for ids in lists])


def _fit(tasks: list[Task], feature_set: str) -> list[Fitted]:
    name = tasks[0].learner.name
    try:
        if feature_set == AGE_SEX_SET:
            return [*map(fit_baseline, tasks)]
        learner = import_module(f"ipev_agent.learning.learners.{name}")
        return learner.fit_all(tasks) if name in SHARE_PASSES else [*map(learner.fit, tasks)]
    except (ValueError, ArithmeticError, ImportError) as error:
        # A library's message may quote a patient's value, so only its kind is kept.
        raise StepError(
            Code.LEARNER_FAILED,
            f"The learner {name} failed with {type(error).__name__}. Check that its library is "
            "installed and that the features hold no extreme values, or try other settings.",
        ) from None
