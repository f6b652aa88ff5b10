"""How well a model ranks: AUROC and its intervals, AUPRC, and the part that case mix plays."""

import math
from typing import NamedTuple

import numpy as np

from ipev_agent.compiled import compiled
from ipev_agent.evaluation.scores import Floats, Scores, risk_of

Z_95 = 1.959963984540054
REPLICATES = 2000


class Estimate(NamedTuple):
    value: float
    variance: float

    @property
    def interval(self) -> tuple[float, float]:
        margin = Z_95 * math.sqrt(self.variance)
        return self.value - margin, self.value + margin

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of zero."""
        if self.variance == 0:
            return float(self.value == 0)
        return math.erfc(abs(self.value) / math.sqrt(2 * self.variance))


def _placements(scores: Floats, sorted_rivals: Floats) -> Floats:
    """The share of the other class that each row outranks. A tie counts half."""
    below = sorted_rivals.searchsorted(scores, "left")
    return (below + sorted_rivals.searchsorted(scores, "right")) / (2 * len(sorted_rivals))


def _delong(of_others: Floats, of_events: Floats) -> Estimate:
    variance = sum(part.var(ddof=1) / len(part) for part in (of_others, of_events))
    return Estimate(float(of_events.mean()), float(variance))


def auroc(scores: Scores) -> float:
    return float(_placements(scores.events, scores.others).mean())


def delong(scores: Scores) -> Estimate:
    """AUROC with DeLong's variance. Each class needs two rows."""
    return _delong(
        _placements(scores.others, scores.events), _placements(scores.events, scores.others)
    )


def paired_delong(first: Floats, second: Floats, outcome: np.ndarray) -> Estimate:
    """The first model's AUROC minus the second's, on the same rows."""

    def placed(log_odds: Floats, rows: np.ndarray) -> Floats:
        return _placements(log_odds[rows], np.sort(log_odds[~rows]))

    return _delong(*(placed(first, rows) - placed(second, rows) for rows in (~outcome, outcome)))


def bootstrap_interval(scores: Scores, seed: int) -> tuple[float, float]:
    """The 95% percentile interval of AUROC, resampling each class on its own."""
    below = scores.others.searchsorted(scores.events, "left").astype(np.uint32)
    up_to = scores.others.searchsorted(scores.events, "right").astype(np.uint32)
    streams = np.random.SeedSequence(seed).generate_state(REPLICATES, np.uint64)
    draws = np.empty(len(scores.others), np.uint8)
    running = np.zeros(len(scores.others) + 1, np.uint32)
    aurocs = [_resampled_auroc(below, up_to, stream, draws, running) for stream in streams]
    lower, upper = np.quantile(aurocs, (0.025, 0.975))
    return float(lower), float(upper)


@compiled()
def _draw(stream: np.uint64, position: int, size: int) -> np.uint64:
    """An index below `size`, from SplitMix64. NumPy's generators would take most of the time."""
    bits = stream + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32)


@compiled()
def _resampled_auroc(
    below: np.ndarray, up_to: np.ndarray, stream: np.uint64, draws: np.ndarray, running: np.ndarray
) -> float:
    """Ranks never change, so a replicate only counts how often each non-event is drawn."""
    others, events = len(draws), len(below)
    draws[:] = 0  # Bytes, to stay in the processor's cache: no row is ever drawn 256 times.
    for position in range(others):
        draws[_draw(stream, position, others)] += 1
    total = 0
    for row in range(others):
        total += draws[row]
        running[row + 1] = total
    half_wins = 0
    for position in range(others, others + events):
        event = _draw(stream, position, events)
        half_wins += int(running[below[event]]) + int(running[up_to[event]])
    return half_wins / (2 * others * events)


def auprc(scores: Scores) -> float:
    """The exact area, with false positives growing in step with true ones across tied scores."""
    other_weight, event_weight = scores.weights

    def above(sorted_scores: Floats, weight: float) -> tuple[np.ndarray, np.ndarray]:
        """The weight above each event's score, and the weight tied with it."""
        below = sorted_scores.searchsorted(scores.events, "left")
        up_to = sorted_scores.searchsorted(scores.events, "right")
        return weight * (len(sorted_scores) - up_to), weight * (up_to - below)

    true, tied_true = above(scores.events, event_weight)
    false, tied_false = above(scores.others, other_weight)
    flagged, tied = true + false, tied_true + tied_false
    share = tied_true / tied
    # At the top score nothing is flagged yet, and the logarithm's factor is zero.
    growth = np.log1p(tied / np.where(flagged > 0, flagged, 1))
    return float(np.mean(share + (true - share * flagged) * growth / tied))


def log_odds_sd(scores: Scores) -> float:
    others, events = scores.others - scores.others[0], scores.events - scores.others[0]
    mean = scores.mean(others, events)
    return math.sqrt(scores.mean((others - mean) ** 2, (events - mean) ** 2))


def model_based_c(scores: Scores) -> float:
    """The AUROC to expect in these rows if every risk were right (van Klaveren et al., 2016)."""
    log_odds, weight = scores.merge(scores.others, scores.events)
    cases = weight * risk_of(log_odds)
    controls = weight - cases
    with_itself = cases @ controls
    ties = np.flatnonzero(np.diff(log_odds, prepend=-np.inf))
    cases, controls = np.add.reduceat(cases, ties), np.add.reduceat(controls, ties)
    pairs = cases.sum() * controls.sum() - with_itself
    concordant = cases @ (controls.cumsum() - controls / 2) - with_itself / 2
    return float(concordant / pairs) if pairs > 0 else 0.5
