"""A plot on a canvas. Matplotlib's axes take ten times as long to make and to draw."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, Bbox, TransformedBbox

from ipev_coordinator.results.figures.canvas import FAINT, INK, Canvas
from ipev_coordinator.results.figures.words import SMALL

Limits = tuple[float, float]
# Labels by value; or True for round numbers, False for a bare axis, and None for no axis.
Ticks = Mapping[float, str] | bool | None
_TICK = 0.035


def limits_of(values: Any, margin: float = 0.05) -> Limits:
    known = np.asarray(values, float)
    known = known[np.isfinite(known)]
    low, high = (known.min(), known.max()) if len(known) else (0, 1)
    room = margin * (high - low) or 0.01
    return float(low - room), float(high + room)


def ratio_ticks(low: float, high: float) -> dict[float, str]:
    """For a scale of base-2 logarithms."""
    step = int(np.ceil((high - low) / 6))
    powers = (it for it in range(int(np.ceil(low)), int(np.floor(high)) + 1) if it % step == 0)
    return {it: f"{2**it:,}" if it >= 0 else f"1/{2**-it:,}" for it in powers}


class Panel:
    """Marks are given in the data's units, and find their place when `scale` is called."""

    def __init__(self, canvas: Canvas, x: float, y: float, width: float, height: float) -> None:
        self.canvas, self.left, self.top, self.width, self.height = canvas, x, y, width, height
        self.lines: list[Line2D] = []
        self._to_inches = Affine2D()
        self._to_figure = self._to_inches + canvas.inches
        self._clip = TransformedBbox(Bbox.from_bounds(x, y, width, height), canvas.inches)
        self._rules: list[tuple[int, float, dict[str, Any]]] = []

    def _add(self, artist: Artist) -> None:
        artist.set_transform(self._to_figure)
        artist.set_clip_box(self._clip)
        self.canvas.add_artist(artist)

    def line(self, x: Any, y: Any, color: str, **style: Any) -> None:
        if len(x):
            self.lines.append(Line2D(*np.array([x, y], float), color=color, **style))
            self._add(self.lines[-1])

    def dots(self, x: Any, y: Any, color: str, marker: str = "o", **style: Any) -> None:
        self.line(x, y, color, marker=marker, linestyle="", **style)

    def across(self, y: Any, left: Any, right: Any, color: str, **style: Any) -> None:
        self.line(_pairs(left, right, y), _pairs(y, y, y), color, solid_capstyle="butt", **style)

    def upright(self, x: Any, low: Any, high: Any, color: str, **style: Any) -> None:
        self.line(_pairs(x, x, x), _pairs(low, high, x), color, solid_capstyle="butt", **style)

    def rule(self, axis: str, value: float, color: str = FAINT, **style: Any) -> None:
        """From edge to edge, at one value of "x" or of "y"."""
        self._rules.append(
            ("xy".index(axis), value, {"color": color, "lw": 0.8, "zorder": 0.5} | style)
        )

    def shapes(self, corners: Sequence[Any], color: Any, zorder: float = 1) -> None:
        self._add(PolyCollection(corners, facecolors=color, linewidths=0, zorder=zorder))

    def boxes(self, x: Sequence[Any], y: Sequence[Any], color: Any, zorder: float = 1) -> None:
        """`x` and `y` each hold two edges, for one box or for many."""
        left, right, low, high = np.broadcast_arrays(*map(np.atleast_1d, (*x, *y)))
        corners = np.array([(left, low), (right, low), (right, high), (left, high)], float)
        self.shapes(list(corners.transpose(2, 0, 1)), color, zorder)

    def shade(self, color: str) -> None:
        right, bottom = self.left + self.width, self.top + self.height
        corners = [(self.left, self.top), (right, self.top), (right, bottom), (self.left, bottom)]
        self.canvas.shapes([corners], facecolors=color, linewidths=0, zorder=0)

    def write(self, across: float, up: float, text: str, **style: Any) -> None:
        """At shares of its width and height."""
        x, y = self.left + across * self.width, self.top + (1 - up) * self.height
        self.canvas.write(x, y, text, **style)

    def scale(self, x: Limits, y: Limits, x_ticks: Ticks = True, y_ticks: Ticks = True) -> None:
        left, bottom = self.left, self.top + self.height
        self._to_inches.translate(-x[0], -y[0])
        self._to_inches.scale(self.width / (x[1] - x[0]), -self.height / (y[1] - y[0]))
        self._to_inches.translate(left, bottom)
        for axis, value, style in self._rules:
            self.line(*((x, [value] * 2) if axis else ([value] * 2, y)), **style)
        strokes = [[(left, bottom), (left + self.width, bottom)]] * (x_ticks is not None)
        strokes += [[(left, bottom), (left, self.top)]] * (y_ticks is not None)
        for value, label in _ticks(x_ticks, x, 4 if self.width < 1.6 else 5).items():
            at = self._to_inches.transform((value, 0))[0]
            strokes.append([(at, bottom), (at, bottom + _TICK)])
            self.canvas.write(at, bottom + 0.11, label, ha="center", size=SMALL)
        for value, label in _ticks(y_ticks, y, 5).items():
            at = self._to_inches.transform((0, value))[1]
            strokes.append([(left, at), (left - _TICK, at)])
            self.canvas.write(left - 0.06, at, label, ha="right", size=SMALL)
        if strokes:
            points = np.array([(*stroke, (np.nan, np.nan)) for stroke in strokes]).reshape(-1, 2)
            self.canvas.add_artist(
                Line2D(*points.T, color=INK, lw=0.6, transform=self.canvas.inches)
            )

    def scale_rows(self, x: Limits, rows: int, x_ticks: Ticks = True) -> None:
        """Row 0 is at the top."""
        self.scale(x, (rows - 0.5, -0.5), x_ticks, None)


def _pairs(first: Any, second: Any, like: Any) -> np.ndarray:
    """The ends of many strokes as one line with gaps."""
    ends = np.broadcast_arrays(*(np.asarray(it, float) for it in (first, second, np.nan, like)))
    return np.stack(ends[:3], axis=-1).ravel()


def _ticks(ticks: Ticks, limits: Limits, most: int) -> Mapping[float, str]:
    if ticks is not True:
        return ticks or {}
    low, high = sorted(limits)
    values = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high)
    return {it: f"{round(it, 9) + 0.0:g}".replace("-", "−") for it in values if low <= it <= high}
