"""Charts as plain data with their axes worked out, for the page and the plot to draw alike."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cuptiprof.report import cells
from cuptiprof.result import Samples

_MOST_LOG_TICKS = 5


@dataclass(frozen=True)
class Axis:
    """A span of values with its labelled ticks."""

    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False

    def place(self, value: float) -> float:
        """From 0 at `low` to 1 at `high`."""
        low, high, at = (math.log2(each) if self.log else each for each in (self.low, self.high, value))
        return (at - low) / (high - low)


@dataclass(frozen=True)
class Dot:
    """A median, with the least and the greatest sample."""

    x: float
    y: float
    low: float
    high: float


@dataclass(frozen=True)
class Series:
    """One curve."""

    name: str
    dots: Sequence[Dot]


@dataclass(frozen=True)
class Curves:
    """A sweep, with spread; or with `filled`, a signal over time."""

    title: str
    unit: str
    series: Sequence[Series]
    x_name: str
    x_unit: str
    marks: Sequence[tuple[float, str]] = ()
    filled: bool = False

    @cached_property
    def x(self) -> Axis:
        values = [dot.x for each in self.series for dot in each.dots]
        ends = [*values, *(at for at, _ in self.marks)]
        if self.x_unit == "factor":
            return _log_axis([1, 2, *ends], self.x_unit)
        if not self.filled and min(ends) > 0 and max(values) >= 16 * min(values) and not _evenly_spaced(values):
            return _log_axis(ends, self.x_unit)
        return _linear_axis(min(ends), max(ends), self.x_unit, tight=True)

    @cached_property
    def y(self) -> Axis:
        return _value_axis((end for each in self.series for dot in each.dots for end in (dot.low, dot.high)), self.unit)


@dataclass(frozen=True)
class Row:
    """One bar, or one track of bars."""

    name: str
    spans: Sequence[tuple[float, float]]
    text: str = ""
    spread: tuple[float, float] | None = None
    colour: int = 0


@dataclass(frozen=True)
class Rows:
    """Horizontal bars: values from zero, or stretches of time within `window`."""

    title: str
    unit: str
    rows: Sequence[Row]
    window: tuple[float, float] | None = None

    @cached_property
    def x(self) -> Axis:
        if self.window:
            return _linear_axis(*self.window, self.unit, tight=True)
        return _value_axis(
            (end for row in self.rows for span in (*row.spans, row.spread or ()) for end in span), self.unit
        )


def median_bar(name: str, samples: Samples, unit: str, colour: int) -> Row:
    """Returns a bar from zero to the median, with whiskers at the least and the greatest sample."""
    text = cells.number(samples.median, cells.format_for(unit))
    return Row(name, [(0, samples.median or 0)], text, (samples.min or 0, samples.max or 0), colour)


def _evenly_spaced(values: Sequence[float]) -> bool:
    distinct = sorted(set(values))
    return len(distinct) > 2 and math.isclose(distinct[1] - distinct[0], distinct[-1] - distinct[-2], rel_tol=0.05)


def _value_axis(values: Iterable[float], unit: str) -> Axis:
    ends = [0, *values, *([100] if unit == "percent" else [])]
    barely_over = unit == "percent" and max(ends) < 102  # no reason for an axis up to 150%
    return _linear_axis(min(ends), max(ends), unit, tight=barely_over or min(ends) < 0)


def _linear_axis(low: float, high: float, unit: str, *, tight: bool) -> Axis:
    """Up to five round ticks. Unless `tight`, the axis goes on to the next one."""
    high = max(high, low + max(abs(low) * 1e-6, 1e-9)) if high > low else low + max(abs(low), 1)
    least = (high - low) / 4.5
    if unit == "byte":
        step = 2.0 ** max(math.ceil(math.log2(least)), 0)
    else:
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * each for each in (1, 2, 2.5, 5, 10, 20) if power * each >= least)
    high = high if tight else math.ceil(high / step) * step
    ticks = (index * step for index in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1))
    return Axis(low, high, [(tick, _label(tick, unit)) for tick in ticks])


def _log_axis(values: Sequence[float], unit: str) -> Axis:
    powers = range(math.ceil(math.log2(min(values))), math.floor(math.log2(max(values))) + 1)
    ticks = [2.0**power for power in powers[:: -(-len(powers) // _MOST_LOG_TICKS)]]
    return Axis(min(values), max(values), [(tick, _label(tick, unit)) for tick in ticks], log=True)


def _label(value: float, unit: str) -> str:
    if unit == "percent":
        return f"{value:g}%"
    if unit == "factor":
        return f"{value:g}x"
    if not value or unit in ("byte", "byte/second", "nanosecond"):
        return cells.format_for(unit)(value) if value else "0"
    power = min(max(int(math.log10(abs(value)) // 3), 0), 4) if abs(value) >= 10_000 else 0
    return f"{value / 1000**power:.4g}{('', 'k', 'M', 'G', 'T')[power]}"
