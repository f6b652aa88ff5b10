"""A figure laid out by hand in inches, since matplotlib's layout engines take seconds."""

import io
import logging
import textwrap
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import Affine2D

from ipev_coordinator.results.figures.words import MINUS, SIZE, SMALL, Words, printable, widest

# Okabe and Ito's colours, which stay distinct with any colour vision.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
COLOURS = (BLUE, VERMILION, GREEN, "#cc79a7", ORANGE, "#56b4e9", "#000000")
INK, GREY, FAINT = "#1a1a1a", "#666666", "#d0d0d0"
MARGIN = 0.15
LINE = 0.145
_SAVING: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": {"compress_level": 1}},
}

_STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial", "Helvetica"],
    "font.size": SIZE,
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "hatch.linewidth": 0.6,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "ipev",
    "text.hinting": "no_hinting",
}
# Matplotlib's settings and font cache are shared by all of a web server's threads.
_DRAWING = threading.RLock()
# Helvetica calls its normal weight medium, which matplotlib would remark on for every size.
logging.getLogger("matplotlib.font_manager").addFilter(
    lambda record: "weight normal for Helvetica" not in record.getMessage()
)


@contextmanager
def house_style() -> Iterator[None]:
    with _DRAWING, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def site_colours(sites: Sequence[str]) -> dict[str, str]:
    """Too many to tell apart are all grey."""
    if len(sites) > len(COLOURS):
        return dict.fromkeys(sites, GREY)
    return dict(zip(sites, COLOURS, strict=False))


class Canvas(Figure):
    """Positions are inches from the top left corner of the space between heading and notes."""

    def __init__(
        self,
        width: float,
        height: float,
        title: str,
        caption: str,
        notes: Sequence[str] = (),
        least_width: float = 5.4,
    ) -> None:
        width = max(width, least_width, widest([title], 10, bold=True))
        per_line = int(width * 18.7)
        heading = textwrap.wrap(caption, per_line)
        footing = [line for note in notes for line in textwrap.wrap(note, per_line)]
        top = MARGIN + 0.3 * bool(title) + LINE * len(heading)
        bottom = MARGIN + LINE * len(footing) + (0.08 if footing else 0)
        super().__init__(figsize=(width + 2 * MARGIN, top + height + bottom))
        self.set_layout_engine("none")
        self.width = width
        flipped = Affine2D().scale(1, -1).translate(MARGIN, height + bottom)
        self.inches = flipped + self.dpi_scale_trans
        self.write(0, MARGIN - top + 0.08, title, size=10, weight="bold")
        for row, line in enumerate(heading):
            self.write(0, MARGIN - top + 0.28 + LINE * row, line, size=SMALL, color=GREY)
        for row, line in enumerate(footing):
            self.write(0, height + 0.14 + LINE * row, line, size=SMALL, color=GREY)

    def write(self, x: float, y: float, text: str, **style: Any) -> None:
        text, style = printable(text).replace("−", MINUS), style | {"rotation_mode": "anchor"}
        if text:
            self.add_artist(Words(x, y, text, transform=self.inches, va="center", **style))

    def write_sideways(self, x: float, y: float, text: str, turn: int = 90, **style: Any) -> None:
        self.write(x, y, text, ha="center", rotation=turn, **style)

    def write_column(self, right: float, top: float, step: float, texts: Iterable[str]) -> None:
        for row, text in enumerate(texts):
            self.write(right, top + step * (row + 0.5), text, ha="right", size=SMALL)

    def shapes(self, corners: Sequence[Sequence[tuple[float, float]]], **style: Any) -> None:
        self.add_artist(PolyCollection(corners, transform=self.inches, **style))

    def key(self, y: float, handles: Sequence[Line2D | Patch], columns: int = 0) -> None:
        """Each handle becomes the sample beside its label."""
        x, columns = 0.0, columns or len(handles)
        for column in range(columns):
            labels = [str(each.get_label()) for each in handles[column::columns]]
            for row, (handle, label) in enumerate(
                zip(handles[column::columns], labels, strict=True)
            ):
                self._sample(handle, x, middle := y + 0.06 + 0.15 * row)
                self.write(x + 0.27, middle, label, size=SMALL)
            x += widest(labels, SMALL) + 0.42

    def _sample(self, handle: Line2D | Patch, x: float, y: float) -> None:
        if isinstance(handle, Line2D):
            handle.set(data=([x, x + 0.1, x + 0.2], [y] * 3), markevery=[1], transform=self.inches)
            self.add_artist(handle)
            return
        self.shapes(
            [[(x, y - 0.045), (x + 0.2, y - 0.045), (x + 0.2, y + 0.045), (x, y + 0.045)]],
            facecolors=[handle.get_facecolor()],
            edgecolors=[handle.get_edgecolor()],
            linewidths=handle.get_linewidth(),
            hatch=handle.get_hatch(),
        )

    def site_key(self, y: float, colours: dict[str, str]) -> None:
        if len(colours) <= len(COLOURS):
            lines = [
                Line2D([], [], color=it, marker="o", label=site) for site, it in colours.items()
            ]
            self.key(y, lines, columns=4)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with house_style():
            super().savefig(*args, **kwargs)

    def render(self, extension: str) -> bytes:
        """The same results give the same bytes. A poster-sized PNG gets fewer dots an inch."""
        dots = min(170.0, 4500 / self.get_size_inches().max())
        file = io.BytesIO()
        # Embedding a font takes longer than drawing, so a PDF names Helvetica if that will do.
        standard = extension == "pdf" and self._is_western()
        with house_style(), matplotlib.rc_context({"pdf.use14corefonts": standard}):
            super().savefig(file, format=extension, dpi=dots, **_SAVING[extension])
        return file.getvalue()

    def _is_western(self) -> bool:
        words = "".join(each.get_text() for each in self.artists if isinstance(each, Words))
        return words.encode("cp1252", "replace").decode("cp1252") == words

    def _repr_png_(self) -> bytes:
        """Notebooks show this with no need for pyplot."""
        return self.render("png")
