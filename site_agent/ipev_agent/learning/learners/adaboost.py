"""scikit-learn's AdaBoost on stumps. The score is the weighted sum of votes of −1 and 1."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

from ipev_agent.evaluation.ensembles import Ensemble, Nodes
from ipev_agent.learning.task import Fitted, Task
from ipev_agent.learning.tree_search import Sample, Settings, fit_trees, sklearn_nodes
from ipev_protocol.study.models import LEAF


def fit(task: Task) -> Fitted:
    return fit_trees(task, grow)


def library_fit(sample: Sample, settings: Settings) -> AdaBoostClassifier:
    # Unweighted, the first stump's weight is often the exact odds of the outcome.
    return AdaBoostClassifier(
        n_estimators=int(settings["trees"]),
        learning_rate=settings["rate"],
        random_state=sample.seed,
    ).fit(sample.by_column, sample.outcome, sample.weight)


def grow(sample: Sample, points: list[Settings]) -> Iterator[Ensemble]:
    for settings in points:
        fitted = library_fit(sample, settings)
        trees = [_votes(stump) for stump in fitted.estimators_]
        yield Ensemble(trees, fitted.estimator_weights_[: len(trees)], 0, "log_odds")


def _votes(stump: DecisionTreeClassifier) -> Nodes:
    vote = 2.0 * stump.tree_.value[:, 0].argmax(axis=1) - 1
    # If the split is removed, most rows keep their vote.
    vote[0] = vote[-2:][stump.tree_.n_node_samples[-2:].argmax()]
    nodes = sklearn_nodes(stump, vote)
    if (vote == vote[0]).all():  # The split changes no score, so it need not be shown.
        return nodes._replace(left=np.full_like(nodes.left, LEAF))
    return nodes
