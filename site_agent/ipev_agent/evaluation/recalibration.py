"""Logistic fits of the outcome on a model's log odds: the calibration line, and its use."""

import math
from typing import NamedTuple

import numpy as np

from ipev_agent.evaluation.groups import Group
from ipev_agent.evaluation.logistic import newton
from ipev_agent.evaluation.scores import ClassSizes, Floats
from ipev_agent.rows.people import first_rows

CROSS_FITS = 5
LEAST_CURVATURE = 1e-12  # Risks of 0 and 1 have none.
# A slope this steep comes only from rounding noise in predictions that are all the same.
LARGEST = 1e6


class CalibrationLine(NamedTuple):
    intercept: float
    slope: float
    slope_se: float = 0.0


def calibration_line(
    others: Floats, events: Floats, sizes: ClassSizes, start: CalibrationLine | None = None
) -> CalibrationLine | None:
    """None if the classes do not overlap, as with constant predictions: no best line exists."""
    if not (len(others) and len(events)):
        return None
    if events.min() >= others.max() or events.max() <= others.min():
        return None
    if start is None:
        # Linear discriminant analysis is close to the answer, whatever the scale of the log odds.
        low, high = float(others.mean()), float(events.mean())
        slope = (high - low) / max(float(others.var()), float(events.var()), (high - low) ** 2 / 4)
        start = CalibrationLine(math.log(sizes[1] / sizes[0]) - slope * (high + low) / 2, slope)
    centre = float(events.mean())  # Keeps the two parameters from being collinear.
    centred = np.concatenate((others, events)) - centre
    first = np.array([start.intercept + start.slope * centre, start.slope])
    if not (found := newton([centred], _signed_weights(others, events, sizes), 0, first, 0.0)):
        return None
    level, slope = found.coefficients.tolist()
    variance = np.linalg.inv(found.curvature)[1, 1]
    line = CalibrationLine(level - slope * centre, slope, math.sqrt(abs(variance)))
    return line if variance > 0 and all(abs(number) < LARGEST for number in line) else None


def in_the_large(others: Floats, events: Floats, sizes: ClassSizes) -> float | None:
    """The intercept with the slope held at 1."""
    start = math.log(sizes[1] / sizes[0]) - float(others.mean() + events.mean()) / 2
    weights, log_odds = _signed_weights(others, events, sizes), np.concatenate((others, events))
    found = newton([], weights, log_odds, np.array([start]), LEAST_CURVATURE)
    return found.coefficients.item() if found and abs(found.coefficients[0]) < LARGEST else None


def cross_fitted(
    group: Group, log_odds: Floats, sizes: ClassSizes, start: CalibrationLine
) -> Floats | None:
    """Each row's log odds, recalibrated by a line that never saw its person."""
    fold = _deal_people(group)
    classes = [(log_odds[rows], fold[rows]) for rows in (~group.outcome, group.outcome)]
    lines = []
    for held_out in range(CROSS_FITS):
        others, events = (values[folds != held_out] for values, folds in classes)
        line = calibration_line(others, events, sizes, start)
        if line is None:
            return None
        lines.append(line)
    intercepts, slopes, _ = np.array(lines).T
    return intercepts[fold] + slopes[fold] * log_odds


def _deal_people(group: Group) -> np.ndarray:
    """Deal people to folds in turn, those with the outcome apart from those without."""
    starts = first_rows(group.person)
    has_event = np.logical_or.reduceat(group.outcome, starts)
    events_so_far = has_event.cumsum()
    turn = np.where(has_event, events_so_far, np.arange(len(starts)) - events_so_far)
    return np.repeat(turn % CROSS_FITS, np.diff(starts, append=len(group.person)))


def _signed_weights(others: Floats, events: Floats, sizes: ClassSizes) -> Floats:
    weights = -sizes[0] / len(others), sizes[1] / len(events)
    return np.repeat(weights, (len(others), len(events)))
