"""What the intervals show of one model at other sites. The first screen and overview word it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from ipev_coordinator.results.answers.claims import Gap
from ipev_coordinator.results.tables.benefit import Benefit, benefit
from ipev_coordinator.results.tables.intervals import Z_95
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import (
    BASELINE,
    View,
    of_model,
    pooled_in_view,
    recipes_of,
)
from ipev_protocol.study.definition import ALL_SITES, IMPORTED, OTHER_SITES

# Observed ÷ expected and the calibration slope are taken to be sound within these.
SOUND = (0.8, 1.25)
Limits = tuple[float, float, float]


def ratio_of(cell: Any) -> Limits:
    return cell.observed_expected, cell.observed_expected_lower, cell.observed_expected_upper


def slope_of(cell: Any) -> Limits:
    slope, margin = cell.calibration_slope, Z_95 * cell.calibration_slope_se
    return slope, slope - margin, slope + margin


def _is_off(value: float, lower: float, upper: float) -> bool:
    """Far enough from 1 to matter, and surely on that side of it."""
    return (value < SOUND[0] and upper < 1) or (value > SOUND[1] and lower > 1)


class Evidence:
    """Always of the model as developed. `cells` are its results at other sites."""

    def __init__(self, results: Tables, view: View) -> None:
        view = replace(view, recalibrated=False)
        if view.developed_at == ALL_SITES and OTHER_SITES in results.network.origins[view.recipe]:
            view = replace(view, developed_at=OTHER_SITES)  # Only that shows how it travels.
        self.results, self.view, self.cells = results, view, results.external_cells(view)

    @cached_property
    def pooled(self) -> Any:
        """Its AUROC. The network's own model is pooled over its home sites too, so it has none."""
        rows = of_model(pooled_in_view(self.results.pooled_of(self.view), self.view), self.view)
        return None if self.view.developed_at == ALL_SITES else next(rows.itertuples(), None)

    @property
    def sites_above_chance(self) -> int:
        return sum(cell.auroc_lower > 0.5 for cell in self.cells.values())

    @property
    def beats_chance(self) -> bool:
        at_most_sites = self.sites_above_chance > len(self.cells) / 2
        return bool(self.pooled and self.pooled.lower > 0.5) or at_most_sites

    @cached_property
    def wrong_level(self) -> list[Any]:
        """The cells whose risks are too high or too low on the whole, worst first."""
        off = [cell for cell in self.cells.values() if _is_off(*ratio_of(cell))]
        return sorted(off, key=lambda cell: -abs(math.log(max(cell.observed_expected, 1e-9))))

    @cached_property
    def wrong_spread(self) -> list[Any]:
        return [cell for cell in self.cells.values() if _is_off(*slope_of(cell))]

    @property
    def calibration(self) -> Literal["off", "sound", "unknown"]:
        if self.wrong_level or self.wrong_spread:
            return "off"
        every = [read(cell) for cell in self.cells.values() for read in (ratio_of, slope_of)]
        is_sound = all(SOUND[0] <= lower and upper <= SOUND[1] for _, lower, upper in every)
        return "sound" if is_sound else "unknown"

    @cached_property
    def threshold(self) -> float | None:
        """The first that the study lists, which is its most important, among those released."""
        listed = self.results.study.thresholds
        return next((t for t in listed if any(benefit(it, t) for it in self.cells.values())), None)

    def benefits(self, recalibrated: bool = False) -> dict[str, Benefit | None]:
        cells = self.results.external_cells(replace(self.view, recalibrated=recalibrated))
        return {site: benefit(cell, self.threshold) for site, cell in cells.items()}

    def helps_at(self, recalibrated: bool = False) -> int:
        return list(self.benefits(recalibrated).values()).count("better")

    def rivals(self) -> Iterator[tuple[View, Gap]]:
        """The best other model of a site, each existing model, and the baseline."""
        view, results = self.view, self.results
        ranked = results.ranked(view)[["model", "feature_set", "developed_at"]].head(2)
        others = [replace(view, **each) for each in ranked.to_dict("records")]
        others = [each for each in others if each != view][:1]
        for model, name in recipes_of(results.study, view):
            if name == IMPORTED:
                others.append(replace(view, model=model, feature_set=name, developed_at=name))
        for other in (it for it in (*others, view.baseline) if it != view):
            # An existing model meets only whole populations.
            rows = "all" if other.feature_set == IMPORTED else view.rows
            pair = (results.external_cells(replace(it, rows=rows)) for it in (view, other))
            if gap := Gap.between(*pair):
                yield other, gap

    @cached_property
    def outdone_by(self) -> View | None:
        """A model that needs no development, and is clearly better."""
        simple = (
            it for it in self.rivals() if it[0].recipe == BASELINE or IMPORTED in it[0].recipe
        )
        return next((other for other, gap in simple if gap.is_behind), None)

    @cached_property
    def verdict(self) -> Literal["untested", "chance", "outdone", "no benefit", "useful"]:
        if not self.cells:
            return "untested"
        if not self.beats_chance:
            return "chance"
        if self.outdone_by:
            return "outdone"
        helps = max(self.helps_at(), self.helps_at(recalibrated=True)) > len(self.cells) / 2
        return "useful" if helps else "no benefit"

    @property
    def must_recalibrate(self) -> bool:
        """It is off, or helps at most sites only once it is recalibrated."""
        only_then = self.verdict == "useful" and self.helps_at() <= len(self.cells) / 2
        return self.calibration == "off" or only_then
