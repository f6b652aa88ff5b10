"""Logistic fits of the outcome on a model's log odds: the calibration line, and its use."""

import math
from typing import NamedTuple

import numpy as np

from ipev_agent.compiled import compiled
from ipev_agent.evaluation.groups import Group
from ipev_agent.evaluation.scores import ClassSizes, Floats
from ipev_agent.rows.people import first_rows

CROSS_FITS = 5
MOST_PASSES = 200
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
    return _fit(others, events, sizes, start, free_slope=True)


def in_the_large(others: Floats, events: Floats, sizes: ClassSizes) -> float | None:
    """The intercept with the slope held at 1."""
    start = math.log(sizes[1] / sizes[0]) - float(others.mean() + events.mean()) / 2
    line = _fit(others, events, sizes, CalibrationLine(start, 1.0), free_slope=False)
    return line.intercept if line else None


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


def _fit(
    others: Floats, events: Floats, sizes: ClassSizes, start: CalibrationLine, *, free_slope: bool
) -> CalibrationLine | None:
    """Newton's method, halving any step that does not lower the loss."""
    centre = float(events.mean())  # Keeps the two parameters from being collinear.
    other_weight, event_weight = sizes[0] / len(others), sizes[1] / len(events)
    level, slope = start.intercept + start.slope * centre, start.slope
    best, level_step, slope_step = math.inf, 0.0, 0.0
    for _ in range(MOST_PASSES):
        trial = (centre, level + level_step, slope + slope_step)
        sums = other_weight * _loss_sums(others, -1.0, *trial)
        sums += event_weight * _loss_sums(events, 1.0, *trial)
        loss, by_level, by_slope, level_level, level_slope, slope_slope = sums.tolist()
        if loss > best * (1 + 1e-12):
            level_step, slope_step = level_step / 2, slope_step / 2
            continue
        best, (_, level, slope) = loss, trial
        level_level += 1e-12  # Risks of 0 and 1 have no curvature.
        slope_variance = 0.0
        if free_slope:
            slope_variance = 1 / max(slope_slope - level_slope**2 / level_level, 1e-300)
        slope_step = (by_slope - by_level * level_slope / level_level) * slope_variance
        level_step = (by_level - level_slope * slope_step) / level_level
        if by_level * level_step + by_slope * slope_step < 1e-7:
            slope += slope_step
            line = CalibrationLine(
                level + level_step - slope * centre, slope, math.sqrt(slope_variance)
            )
            return line if all(abs(number) < LARGEST for number in line) else None
    return None


@compiled()
def _loss_sums(log_odds: Floats, sign: float, centre: float, level: float, slope: float) -> Floats:
    """One class's log loss, its two descent directions and its three second derivatives."""
    loss = by_level = by_slope = level_level = level_slope = slope_slope = 0.0
    product = 1.0  # One logarithm for many rows.
    for row in range(len(log_odds)):
        value = log_odds[row] - centre
        margin = sign * (level + slope * value)
        small = math.exp(-abs(margin))
        loss += max(-margin, 0.0)
        product *= 1 + small
        if product > 1e300:
            loss += math.log(product)
            product = 1.0
        likelier = 1 / (1 + small)
        residual = sign * likelier * (small if margin > 0 else 1.0)
        curvature = small * likelier * likelier
        by_level += residual
        by_slope += residual * value
        level_level += curvature
        level_slope += curvature * value
        slope_slope += curvature * value * value
    sums = np.empty(6)
    sums[0], sums[1], sums[2] = loss + math.log(product), by_level, by_slope
    sums[3], sums[4], sums[5] = level_level, level_slope, slope_slope
    return sums
