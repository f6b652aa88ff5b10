"""scikit-learn's random forest. Its leaves are replaced by banded counts of the training rows."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from ipev_agent.evaluation.ensembles import Ensemble
from ipev_agent.learning.task import Fitted, Task
from ipev_agent.learning.tree_search import Sample, Settings, fit_trees, sklearn_nodes


def fit(task: Task) -> Fitted:
    return fit_trees(task, grow)


def library_fit(sample: Sample, settings: Settings) -> RandomForestClassifier:
    return RandomForestClassifier(
        n_estimators=int(settings["trees"]),
        criterion=settings["criterion"],
        max_depth=int(settings["depth"]),
        min_samples_split=int(settings["min_split"]),
        min_samples_leaf=int(settings["min_leaf"]),
        max_features=settings["features"],
        max_samples=settings["samples"],
        random_state=sample.seed,
        n_jobs=sample.threads,
    ).fit(sample.by_column, sample.outcome)


def grow(sample: Sample, points: list[Settings]) -> Iterator[Ensemble]:
    for settings in points:
        members = library_fit(sample, settings).estimators_
        trees = [sklearn_nodes(member, member.tree_.value[:, 0, 1]) for member in members]
        yield Ensemble(trees, np.full(len(trees), 1 / len(trees)), 0, "probability")
