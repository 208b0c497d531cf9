"""A page of a journal's width, on which things are placed in points from the top left."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal
from warnings import catch_warnings, filterwarnings

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from trefed.errors import printable

ONE_COLUMN, TWO_COLUMNS = 252.0, 516.0
MARGIN, LINE = 3.0, 10.0
INK, GREY, FAINT = "#1c2430", "#6b7583", "#e4e8ed"
# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#8c6d31")
MARKERS = "osD^vPX*"

_SIZE = 8
_MOST_LINES, _MOST_AT_AN_END = 5, 500
_SWATCH = 18
# Journals ask for Arial or Helvetica. A letter that one font lacks comes from a later one.
_FONTS = ("Arial", "Liberation Sans", "DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS")
_STYLE = {
    "font.size": _SIZE,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "trefed",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "lines.markeredgewidth": 0,
    **dict.fromkeys(["text.color", "axes.edgecolor", "xtick.color", "ytick.color"], INK),
}
# Without dates, the same results give the same bytes.
_METADATA: dict[str, dict[str, Any]] = {
    "svg": dict.fromkeys(["Creator", "Date", "Format", "Type"]),
    "pdf": {"CreationDate": None},
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw in one style, whatever settings a user's own plots have."""
    installed = set(fontManager.get_font_names())
    fonts = [name for name in _FONTS if name in installed]
    settings: Any = {**mpl.rcParamsDefault, **_STYLE, "font.family": [*fonts, "sans-serif"]}
    with mpl.rc_context(settings), catch_warnings():
        # An SVG keeps such text, for the reader's own fonts.
        filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def colour(index: int) -> str:
    """Return the colour of a series."""
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    """Return the marker of a series, which tells it apart in black and white too."""
    return MARKERS[index % len(MARKERS)]


@lru_cache(maxsize=4096)
def width_of(text: str, bold: bool = False) -> float:
    """Return the width of a line of text."""
    font = FontProperties(size=_SIZE, weight="bold" if bold else "normal")
    return float(text_to_path.get_text_width_height_descent(text, font, False)[0]) if text else 0.0


def wrapped(text: str, width: float, bold: bool = False) -> list[str]:
    """Break text into lines that fit, between words if it can. Long text loses its middle."""
    rest, lines = printable(text).strip(), list[str]()
    if len(rest) > 2 * _MOST_AT_AN_END:
        rest = rest[:_MOST_AT_AN_END] + rest[-_MOST_AT_AN_END:]
    while width_of(rest, bold) > width and len(rest) > 1:
        fits = max(int(len(rest) * width / width_of(rest, bold)), 1)
        while fits > 1 and width_of(rest[:fits], bold) > width:
            fits -= 1
        if len(lines) == _MOST_LINES - 1:
            while len(rest) > 1 and width_of("…" + rest, bold) > width:
                rest = rest[max(len(rest) - fits, 1) :]
            return [*lines, "…" + rest]
        space = rest.rfind(" ", 0, fits + 1)
        end = space if space > 0 else fits
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return [*lines, rest]


def widest(lines: Sequence[str], bold: bool = False) -> float:
    """Return the width of a block of text."""
    return max((width_of(line, bold) for line in lines), default=0.0)


class Sheet:
    """One figure."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self.figure = Figure((width / 72, height / 72))
        from_top_left = Affine2D().translate(0, -height).scale(1 / 72, -1 / 72)
        self.points = from_top_left + self.figure.dpi_scale_trans

    def axes(self, left: float, top: float, right: float, bottom: float) -> Axes:
        """Add a plotting area."""
        across, up = self.width, self.height
        box = (left / across, 1 - bottom / up, (right - left) / across, (bottom - top) / up)
        return self.figure.add_axes(box)

    def write(
        self,
        x: float,
        y: float,
        lines: Sequence[str],
        side: Literal["left", "center", "right"] = "left",
        *,
        bold: bool = False,
        ink: str = INK,
        upwards: bool = False,
    ) -> None:
        """Place lines of text, centred on `y`, or on `x` if they run `upwards`."""
        for place, line in enumerate(lines):
            shift = LINE * (place - (len(lines) - 1) / 2) + 0.35 * _SIZE
            self.figure.text(
                x + shift if upwards else x,
                y if upwards else y + shift,
                line,
                transform=self.points,
                ha=side,
                color=ink,
                weight="bold" if bold else "normal",
                rotation=90 if upwards else 0,
                rotation_mode="anchor",
            )

    def rule(self, x: Sequence[float], y: Sequence[float], ink: str = INK) -> Line2D:
        """Join points with a thin line."""
        line = Line2D(x, y, transform=self.points, color=ink, linewidth=0.6)
        self.figure.add_artist(line)
        return line

    def swatch(self, x: float, y: float, index: int, *, marked: bool) -> None:
        """Show a series' colour, and its marker if it has one."""
        line = self.rule([x, x + 7, x + 14], [y] * 3, colour(index))
        line.set(linewidth=1.4, marker=marker(index) if marked else "", markevery=[1], markersize=4)

    def stamp(self, text: str) -> None:
        """Write faintly across the middle, where cropping cannot lose it."""
        size = min(self.width / len(text), self.height / 2)
        self.figure.text(
            0.5, 0.5, text, ha="center", va="center", size=size, weight="bold", alpha=0.15
        )

    def saved(self, file_format: str) -> bytes:
        """Return the figure as an "svg", "pdf" or "png" file."""
        file = io.BytesIO()
        self.figure.savefig(file, format=file_format, dpi=600, metadata=_METADATA.get(file_format))
        return file.getvalue()


class Legend:
    """The labelled series, in rows. Its `height` is known before the sheet is made."""

    def __init__(self, labels: Sequence[str], width: float) -> None:
        self._entries: list[tuple[int, float, float, list[str]]] = []
        x = top = self.height = 0.0
        for index, label in enumerate(labels):
            if label:
                lines = wrapped(label, width - _SWATCH)
                if x + _SWATCH + widest(lines) > width:
                    x, top = 0.0, self.height
                self._entries.append((index, x, top, lines))
                x += _SWATCH + widest(lines) + 10
                self.height = max(self.height, top + LINE * len(lines) + 2)

    def draw(self, sheet: Sheet, left: float, top: float, marked: Sequence[bool]) -> None:
        """Put it on a sheet. `marked` tells which series have markers."""
        for index, x, y, lines in self._entries:
            sheet.swatch(left + x, top + y + LINE / 2, index, marked=marked[index])
            sheet.write(left + x + _SWATCH, top + y + LINE * len(lines) / 2, lines)
