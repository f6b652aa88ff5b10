"""Cleveland's lowess of outcome on risk, with R's settings and no robustness passes."""

import numpy as np

from ipev_agent.compiled import compiled
from ipev_agent.evaluation.scores import Floats, Scores

ANCHOR_SPACING = 0.01  # Of the range of risks.


def lowess(scores: Scores) -> tuple[Floats, Floats]:
    """Anchor risks and the smoothed outcome rate at each. The curve is straight between them."""
    risks = scores.all_risks
    anchors, radii = _anchors(risks)
    others, events = (
        weight
        * _tricube_sums(
            part,
            anchors,
            radii,
            part.searchsorted(anchors - 0.999 * radii, "left"),
            part.searchsorted(anchors + 0.999 * radii, "right"),
        )
        for part, weight in zip(scores.risks, scores.weights, strict=True)
    )
    total, distance, squared = others + events
    rate, centre = events[0] / total, distance / total
    variance = squared / total - centre**2
    # Where the neighbours hardly differ in risk, their mean stands in for a line.
    has_line = variance > (0.001 * (risks[-1] - risks[0])) ** 2
    slope = (events[1] / total - rate * centre) / np.where(has_line, variance, np.inf)
    return anchors, rate - slope * centre


@compiled()
def _anchors(risks: Floats) -> tuple[Floats, Floats]:
    """Each anchor, and the distance that reaches its nearest two thirds of the rows."""
    size = len(risks)
    nearest = max(2, 2 * size // 3)
    spacing = ANCHOR_SPACING * (risks[-1] - risks[0])
    anchors, radii = np.empty(size), np.empty(size)
    count = row = left = 0
    while True:
        anchor = risks[row]
        while left + nearest < size and anchor - risks[left] > risks[left + nearest] - anchor:
            left += 1
        anchors[count] = anchor
        radii[count] = max(anchor - risks[left], risks[left + nearest - 1] - anchor)
        count += 1
        if anchor == risks[-1]:
            return anchors[:count], radii[:count]
        while row + 1 < size and (risks[row] == anchor or risks[row + 1] <= anchor + spacing):
            row += 1


@compiled(fastmath={"reassoc", "contract"})
def _tricube_sums(
    risks: Floats, anchors: Floats, radii: Floats, starts: np.ndarray, stops: np.ndarray
) -> Floats:
    """For each anchor, the sums of weight, weight × distance and weight × distance²."""
    sums = np.empty((3, len(anchors)))
    for index in range(len(anchors)):
        anchor, near = anchors[index], risks[starts[index] : stops[index]]
        scale = 1 / max(radii[index], 1e-300)
        total = first = second = 0.0
        for row in range(len(near)):
            distance = near[row] - anchor
            reach = abs(distance * scale)
            closeness = 1 - reach * reach * reach
            weight = closeness * closeness * closeness
            total += weight
            first += weight * distance
            second += weight * distance * distance
        sums[0, index], sums[1, index], sums[2, index] = total, first, second
    return sums
