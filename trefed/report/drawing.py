"""Axes and shapes, from which a template makes inline SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Self

from trefed.errors import printable

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#8c6d31")
CHARACTER_WIDTH = 6.8

_LARGEST = 1e300

Point = tuple[float, float]


def colour(index: int) -> str:
    """Return the colour of a series."""
    return COLOURS[index % len(COLOURS)]


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    log: bool = False

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float, log: bool = False) -> Self:
        """Return an axis that holds some values, with a little room at each end."""
        places = [math.log10(value) if log else value for value in values] or [0.0]
        low, high = min(places), max(places)
        spread = high - low
        room = 0.04 * spread if spread > 1e-9 * abs(high) else 0.1 * abs(high) or 0.5
        if log:
            return cls(10 ** max(low - room, -300), 10 ** min(high + room, 300), start, end, log)
        return cls(0.0 if low == 0 < high else low - room, high + room, start, end)

    def __call__(self, value: float) -> float:
        """Return a value's pixel. One beyond the axis is put at its end."""
        ends = [self.low, self.high, min(max(value, self.low), self.high)]
        low, high, place = map(math.log, ends) if self.log else ends
        return self.start + (self.end - self.start) * (place - low) / (high - low)

    def ticks(self, most: int = 7, whole: bool = False) -> list[float]:
        """Return at most about `most` round values on the axis."""
        if self.log and self.high / self.low > 4:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            for stride in count(1):
                for digits in ((1, 2, 5), (1, 3), (1,)):
                    values = [d * 10.0**p for p in powers if p % stride == 0 for d in digits]
                    if len(inside := [v for v in values if self.low <= v <= self.high]) <= most:
                        return inside
        least = max((self.high - self.low) / most, whole)
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(digit * unit for digit in (1, 2, 5, 10) if digit * unit >= least)
        return [k * step for k in range(math.ceil(self.low / step), int(self.high // step) + 1)]


def tick_label(value: float) -> str:
    """Write a round value without the noise of binary fractions."""
    return f"{value:,.10g}".replace("-", "−") if abs(value) < 1e9 else f"{value:.6g}"


def drawable(value: float | None, log: bool = False) -> bool:
    """Tell whether a value has a place on an axis."""
    return value is not None and (1 / _LARGEST if log else -_LARGEST) < value < _LARGEST


@dataclass(frozen=True)
class Mark:
    """One SVG element."""

    tag: str
    attributes: dict[str, str]
    text: str = ""


@dataclass
class Figure:
    """A drawing. `kind` says what it shows, and a `minor` one is folded away at first."""

    kind: str
    caption: str
    width: float
    height: float
    marks: list[Mark] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)
    minor: bool = False

    def line(self, points: Sequence[Point], style: str, stroke: str = "") -> None:
        """Join points. `style` is a class of the report's style sheet."""
        self._add("polyline", style, points=_points(points), stroke=stroke)

    def area(self, points: Sequence[Point], style: str, fill: str) -> None:
        """Fill a polygon."""
        self._add("polygon", style, points=_points(points), fill=fill)

    def dot(self, x: float, y: float, fill: str, radius: float = 3) -> None:
        """Mark a point."""
        self._add("circle", "dot", cx=f"{x:.1f}", cy=f"{y:.1f}", r=f"{radius:g}", fill=fill)

    def write(self, x: float, y: float, text: str, style: str = "middle", fill: str = "") -> None:
        """Place text, centred on `y`."""
        self._add("text", style, text, x=f"{x:.1f}", y=f"{y:.1f}", dy="0.35em", fill=fill)

    def write_upwards(self, x: float, y: float, text: str) -> None:
        """Place the title of a vertical axis."""
        self._add("text", "middle title", text, transform=f"translate({x:g} {y:g}) rotate(-90)")

    def _add(self, tag: str, style: str, text: str = "", **attributes: str) -> None:
        given = {name: value for name, value in attributes.items() if value}
        self.marks.append(Mark(tag, {"class": style, **given}, printable(text)))


def shortened(text: str, most: int) -> str:
    """Fit a label into a number of characters, keeping both of its ends."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def _points(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
