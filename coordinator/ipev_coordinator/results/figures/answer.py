"""The picture on the report's first screen: the estimates behind its sentences."""

import math

import numpy as np

from ipev_coordinator.results.answers import answers
from ipev_coordinator.results.answers.claims import Mark, Strip
from ipev_coordinator.results.answers.evidence import SOUND, Evidence
from ipev_coordinator.results.answers.periods import view_for_advice
from ipev_coordinator.results.figures.canvas import BLUE, GREY, INK, Canvas
from ipev_coordinator.results.figures.panel import Panel, limits_of, ratio_ticks
from ipev_coordinator.results.figures.words import SMALL, printable, widest
from ipev_coordinator.results.tables.labels import model_label, problem_label
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View
from ipev_protocol.study.questions import TARGET

WIDTH, ROW, ABOVE, BELOW = 3.7, 0.15, 0.2, 0.3
WIDEST_AUROCS = (-0.25, 1.0)  # An interval beyond these is cut at the edge.


def estimates(results: Tables, view: View) -> Canvas:
    found, study = answers(results, view), results.study
    has_dots = any(mark.dots for strip in found.strips for mark in strip.marks)
    caption = "Bars are 95% intervals." + " Small dots are single sites, or problems." * has_dots
    if study.only_counts:
        caption = "From banded counts."
    elif len(found.first) > 1 or len(study.problems) == 1:
        advised = Evidence(results, view_for_advice(results, view)).view
        group = f" · each site's results are in {advised.group}" * (advised.group != TARGET)
        model = model_label(advised)
        caption = f"{problem_label(study, advised)} · model: {model}{group}. {caption}"
    labels = [_label(mark) for strip in found.strips for mark in strip.marks]
    left, y = widest(labels, SMALL) + 0.1, 0.0
    height = sum(ABOVE + ROW * len(strip.marks) + BELOW for strip in found.strips)
    canvas = Canvas(WIDTH, height - 0.1, "", "", [caption], least_width=WIDTH)
    for strip in found.strips:
        canvas.write(0, y + 0.06, printable(strip.title, 58), weight="bold", size=SMALL + 0.5)
        canvas.write_column(left - 0.08, y + ABOVE, ROW, map(_label, strip.marks))
        _draw(Panel(canvas, left, y + ABOVE, WIDTH - left - 0.1, ROW * len(strip.marks)), strip)
        y += ABOVE + ROW * len(strip.marks) + BELOW
    return canvas


def _label(mark: Mark) -> str:
    return printable(mark.label + f" ({mark.note})" * bool(mark.note), 34)


def _draw(panel: Panel, strip: Strip) -> None:
    def placed(values: object) -> np.ndarray:
        numbers = np.array(values, float)
        return np.log2(numbers.clip(1e-3)) if strip.is_ratio else numbers

    reference, every = float(placed(strip.reference)), []
    for row, mark in enumerate(strip.marks):
        (value, *ends), dots = placed(mark[1:4]), placed(mark.dots)
        colour = BLUE if mark.is_summary else INK
        panel.dots(
            dots, [row] * len(dots), GREY if mark.is_summary else INK, ms=2.6, mew=0, zorder=3
        )
        if not math.isnan(value):
            panel.line(ends, [row] * 2, colour, lw=1.2, solid_capstyle="butt")
            panel.dots([value], [row], colour, "D" if mark.is_summary else "s", ms=3.6)
        every += [value, *dots, *(ends if strip.is_ratio else np.clip(ends, *WIDEST_AUROCS))]
    panel.rule("x", reference, GREY, linestyle="--")
    if not strip.is_ratio:
        panel.scale_rows(limits_of([reference, *every]), len(strip.marks))
        return
    limits = limits_of([reference - 1, reference + 1, *every])
    ticks = ratio_ticks(*limits)
    if strip.reference == 1:
        panel.boxes(np.log2(SOUND).tolist(), (-1, len(strip.marks)), "#e8f1f8", zorder=0)
    else:
        counts = (digit * 10**power for power in range(9) for digit in (1, 3))
        ticks = {math.log2(n): f"{n:,}" for n in counts if limits[0] <= math.log2(n) <= limits[1]}
    panel.scale_rows(limits, len(strip.marks), ticks)
