"""A model as a formula that a reader can work out by hand."""

from typing import Any

from ipev_coordinator.results.tables.exports import Export
from ipev_coordinator.results.tables.features import predictor_names
from ipev_coordinator.results.tables.network import Network
from ipev_protocol.study.models import LinearModel, PointsModel


def formula(network: Network, export: Export) -> dict[str, Any]:
    """Of the model as developed: a sentence, the `terms` of its score, and any table of `risks`."""
    model = export.model
    if not isinstance(model, LinearModel):
        kind = "an average of models" if model.kind == "average" else "made of trees"
        return {
            "rule": f"It is {kind}, so only its file can give a risk.",
            "terms": [],
            "risks": [],
        }
    names = predictor_names(network, export.key, model)
    ordered = sorted(model.coefficients.items(), key=lambda term: -abs(term[1]))
    risks = sorted(model.risks.items()) if isinstance(model, PointsModel) else []
    rule = "The risk is looked up from the score." if risks else "Risk = 1 / (1 + exp(−score))."
    return {
        "rule": f"{rule} The score is the sum of these terms. A yes-or-no predictor is 1 or 0, and "
        "one that is not recorded is 0.",
        "terms": [
            (_signed(model.intercept), "(intercept)"),
            *((_signed(value), f"× {names[covariate]}") for covariate, value in ordered),
        ],
        "risks": [(f"{points:g}", f"{risk:g}") for points, risk in risks],
    }


def recalibration_step(export: Export) -> str:
    if not (line := export.recalibration):
        return ""
    return (
        f"Then recalibrate it for {export.recalibrated_at}: new risk = 1 / (1 + exp(−x)), where "
        f"x = {_signed(line.intercept)} {_signed(line.slope)} × ln(risk / (1 − risk))."
    )


def _signed(value: float) -> str:
    """With every digit that the file has."""
    return f"{'−' if value < 0 else '+'}{abs(value)!r}".removesuffix(".0")
