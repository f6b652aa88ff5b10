"""How much of a model rests on each of its features."""

from collections import defaultdict
from collections.abc import Mapping

from ipev_protocol.study.models import LEAF, AverageModel, LinearModel, Model, TreeModel


def weight_shares(model: Model, typical: Mapping[int, float]) -> dict[int, float]:
    """Shares that add up to 1, or none for a model without features.

    A coefficient weighs what it adds to the log odds at its feature's typical value, 1 by default.
    So a year of age is not set against a whole diagnosis.
    """
    weights: dict[int, float] = defaultdict(float)
    if isinstance(model, LinearModel):
        for covariate, coefficient in model.coefficients.items():
            weights[covariate] = abs(coefficient) * typical.get(covariate, 1.0)
    elif isinstance(model, AverageModel):
        for member, member_weight in zip(model.members, model.weights, strict=True):
            for covariate, share in weight_shares(member, typical).items():
                weights[covariate] += member_weight * share
    else:
        weights = _split_weights(model)
    total = sum(weights.values())
    return {covariate: weight / total for covariate, weight in weights.items() if weight}


def _split_weights(model: TreeModel) -> dict[int, float]:
    """A split weighs the gap between its sides. Trees hold no counts, so each side gets half."""
    weights: dict[int, float] = defaultdict(float)
    for tree in model.trees:
        splits = [
            (node, left, right)
            for node, (left, right) in enumerate(zip(tree.left, tree.right, strict=True))
            if left != LEAF
        ]
        reach = [abs(tree.weight)] * len(tree.left)
        for node, left, right in splits:
            reach[left] = reach[right] = reach[node] / 2
        value = list(tree.value)
        for node, left, right in reversed(splits):
            value[node] = (value[left] + value[right]) / 2
            weights[tree.feature[node]] += reach[node] * abs(value[left] - value[right])
    return weights
