"""Text on a figure, placed here since matplotlib's layout costs more than the rest of a figure."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

SIZE = 8
SMALL = 7
# An en dash, as in many journals, since the standard PDF fonts have no minus sign.
MINUS = "–"
_BEFORE = {"left": 0, "center": 0.5, "right": 1}
_HALF_HEIGHT = 0.36  # Of a digit, in ems.


def printable(text: str, longest: int = 500) -> str:
    """Control characters in a concept's name would make an SVG file unreadable."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else " " for each in text)
    # The middle goes, because a covariate's name ends with its time window.
    return text if len(text) <= longest else f"{text[: longest - 23]}…{text[-22:]}"


@cache
def _ems(letter: str, weight: Any) -> float:
    font = FontProperties(size=100, weight=weight)
    measure = text_to_path.get_text_width_height_descent
    return (measure(f"|{letter}|", font, False)[0] - measure("||", font, False)[0]) / 100


def widest(texts: Iterable[str], size: float = SIZE, bold: bool = False) -> float:
    """In inches."""
    weight = "bold" if bold else "normal"
    ems = (sum(_ems(letter, weight) for letter in text) for text in texts)
    return max(ems, default=0) * size / 72


class Words(Text):
    """One line, centred in height on its position."""

    def draw(self, renderer: Any) -> None:
        if not (self.get_visible() and (text := self.get_text())):
            return
        font, angle = self.get_fontproperties(), self.get_rotation()
        along = _BEFORE[self.get_horizontalalignment()]
        em = renderer.points_to_pixels(font.get_size())
        # A PDF has a narrower font, whose widths are quick to look up.
        if along and not renderer.flipy():
            along *= renderer.get_text_width_height_descent(text, font, False)[0]
        elif along:
            along *= em * sum(_ems(letter, font.get_weight()) for letter in text)
        x, y = self.get_transform().transform(self.get_position())
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        x, y = x - along * cos + _HALF_HEIGHT * em * sin, y - along * sin - _HALF_HEIGHT * em * cos
        if renderer.flipy():
            y = renderer.get_canvas_width_height()[1] - y
        pen = renderer.new_gc()
        pen.set_foreground(self.get_color())
        renderer.draw_text(pen, x, y, text, font, angle, ismath=False, mtext=self)
        pen.restore()
