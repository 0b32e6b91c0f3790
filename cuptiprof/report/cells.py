"""Values as they appear in tables."""

from __future__ import annotations

from collections.abc import Callable

from cuptiprof.result import Point, Range, Samples, Value
from cuptiprof.units import format_bandwidth, format_bytes, format_number, format_time

MISSING = "n/a"
_LEAST_POINTS = 0.05  # less would be shown as 0.0
Format = Callable[[float], str]


def number(value: float | None, form: Format = format_number) -> str:
    return MISSING if value is None else form(value)


def mean_count(count: float) -> str:
    """A mean over steps need not be whole."""
    return f"{count:,.0f}" if abs(count) >= 10 else f"{count:.2g}"


def percent(value: float) -> str:
    return f"{value:.1f}%"


def rate(samples: Samples, uncertainty: float = 0) -> str:
    """A hit or miss rate. One that is uncertain, or that a repeat put outside 0 to 100%, says by how much."""
    if samples.median is None:
        return MISSING
    excess = max(abs(value - 50) - 50 for value in samples.values)
    points = max(abs(uncertainty), excess)
    text = percent(samples.median if points >= _LEAST_POINTS else abs(samples.median))  # never -0.0%
    return f"{text} +-{points:.1f}" if points >= _LEAST_POINTS else text


def with_prefix(value: float) -> str:
    """Three digits and an SI prefix, ready for a unit: "61.2 T"."""
    prefixes = ["", "k", "M", "G", "T", "P"]
    while abs(value) >= 999.5 and len(prefixes) > 1:
        value /= 1000
        del prefixes[0]
    return f"{value:.3g} {prefixes[0]}".rstrip()


def format_for(unit: str) -> Format:
    """A short form that carries its unit."""
    return {"byte": format_bytes, "percent": percent, "nanosecond": format_time, "byte/second": format_bandwidth}.get(
        unit, format_number
    )


def short(value: Value | None) -> str:
    if value is None or value.median is None:
        return MISSING
    return ("~" if value.kind == "estimate" else "") + format_for(value.unit)(value.median)


def spread(samples: Samples, form: Format = format_number) -> str:
    """The least and the greatest sample; nothing where there is only one."""
    values = samples.values
    if len(values) < 2:
        return ""
    low, high = form(min(values)), form(max(values))
    return "same" if min(values) == max(values) else f"{low} .. {high}"


def point_value(name: str, value: int | float | str) -> str:
    if isinstance(value, str):
        return value
    return format_bytes(value) if is_size(name) else format_number(value)


def is_size(sweep: str) -> bool:
    return sweep.rpartition(".")[2] == "size"


def point_text(point: Point) -> str:
    return ", ".join(f"{name}={point_value(name, value)}" for name, value in point.items())


def occurrence(each: Range) -> str:
    return f" #{each.occurrence + 1}" if each.occurrence else ""


def title(each: Range) -> str:
    """A range's key, in words."""
    point = f" [{point_text(each.point)}]" if each.point else ""
    rank = "" if each.rank is None else f" (rank {each.rank})"
    return "/".join(each.path or (each.name,)) + occurrence(each) + point + rank


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def plural(count: object, word: str) -> str:
    return f"{count} {word}" + ("" if count == 1 else "es" if word.endswith(("s", "ch")) else "s")


def counted(count: int, word: str) -> str:
    """The same for a number that may run to thousands."""
    return plural(count if count < 1000 else f"{count:,}", word)
