"""The parts of an answer, and the comparisons that its sentences may rest on."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy.special import stdtrit

from ipev_coordinator.results.tables.labels import counted, listed, number


class Mark(NamedTuple):
    """A row of the first picture: an estimate with its 95% interval, and the `dots` behind it."""

    label: str
    value: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    dots: Sequence[float] = ()
    note: str = ""
    is_summary: bool = False


class Strip(NamedTuple):
    """Rows on one scale, with a line at `reference`."""

    title: str
    marks: list[Mark]
    reference: float
    is_ratio: bool = False


class Answer(NamedTuple):
    """`points` holds a few sentences under each label."""

    headline: str
    points: dict[str, str]
    strips: Sequence[Strip] = ()


class Gap(NamedTuple):
    """Differences in AUROC, one for each site or outcome, with a paired t interval for their mean.

    `apart` is 1 or -1 if the two models' intervals are apart, the same way, at every site.
    """

    values: Sequence[float]
    apart: int = 0
    level: float = 0.95

    @staticmethod
    def between(first: dict[str, Any], second: dict[str, Any]) -> "Gap | None":
        """Two models' cells, at the sites that both visited."""
        pairs = [(cell, second[site]) for site, cell in first.items() if site in second]
        above = all(one.auroc_lower > other.auroc_upper for one, other in pairs)
        below = all(one.auroc_upper < other.auroc_lower for one, other in pairs)
        values = [one.auroc - other.auroc for one, other in pairs]
        return Gap(values, above - below) if pairs else None

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def limits(self) -> tuple[float, float]:
        # Differences that are all the same are so by rounding, and show no precision.
        if (count := len(self.values)) < 2 or (spread := stdev(self.values)) < 1e-9:
            return math.nan, math.nan
        margin = float(stdtrit(count - 1, (1 + self.level) / 2)) * spread / math.sqrt(count)
        return self.mean - margin, self.mean + margin

    @property
    def sign(self) -> int:
        """1 or -1 where the interval leaves out no difference, and otherwise 0."""
        lower, upper = self.limits
        return (lower > 0) - (upper < 0)

    @property
    def is_ahead(self) -> bool:
        return (self.sign or self.apart) > 0

    @property
    def is_behind(self) -> bool:
        return (self.sign or self.apart) < 0

    def against(self, rival: str) -> str:
        """Such as "better than RIVAL". Intervals that are only apart say nothing of other sites."""
        if not (self.sign or self.apart):
            return f"not clearly {'better' if self.mean >= 0 else 'worse'} than {rival}"
        count = len(self.values)
        where = "" if self.sign else f" at {share_of(count, count)}"
        return f"{'better' if self.is_ahead else 'worse'} than {rival}{where}"

    def text(self) -> str:
        mean = number(self.mean, signed=True)
        if math.isnan(self.limits[0]):
            return mean
        # A limit that rounded to zero would hide which side it is on.
        lower, upper = (number(it, 3 + (abs(it) < 0.0005), signed=True) for it in self.limits)
        return f"{mean} (95% CI {lower} to {upper})"

    def mark(self, label: str) -> Mark:
        return Mark(label, self.mean, *self.limits, self.values, is_summary=True)


def contrasted(verdicts: list[str]) -> str:
    """Joins the words of `Gap.against`, the gains first."""
    gains = [each for each in verdicts if each.startswith("better")]
    rest = [each for each in verdicts if each not in gains]
    return ", but ".join(listed(each, 4) for each in (gains, rest) if each)


def span(values: Iterable[float]) -> str:
    """From the least to the most, to the two decimals that a first look needs."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(number(each, 2) for each in (ordered[0], ordered[-1])))


def share_of(some: int, every: int) -> str:
    if some == every:
        return {1: "the one site", 2: "both sites"}.get(every, f"all {every} sites")
    return f"{some} of {counted(every, 'site')}"


def sentence(words: str) -> str:
    return words[0].upper() + words[1:]
