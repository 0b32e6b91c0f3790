"""A result as ncu's pages have it: who launched what, and each metric's name, unit and value."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cuptiprof.launch_metrics import LAUNCH_METRICS, launch_value
from cuptiprof.report import cells
from cuptiprof.result import GRAPH, Range, Result

BY_NAME = "Command line profiler metrics"  # the section of those that are in no other
SPREAD = ("Minimum", "Maximum", "Average")  # the columns of a summary
_UNITS = {"percent": "%", "nanosecond": "ns", "cycle/second": "hz"}
_SCALED = {"ns": ("ns", "us", "ms", "s")} | {
    unit: tuple(prefix + unit for prefix in ("", "K", "M", "G", "T")) for unit in ("byte", "byte/s", "byte/block", "hz")
}
_PER_LAUNCH = ("Context", "Stream")
_DEVICE = {"multiprocessor_count": "sm_count", "l2_cache_size": "l2_bytes", "display_name": "gpu"}


@dataclass(frozen=True)
class Style:
    """ncu's options for printing."""

    raw: bool = False
    parts: str = "header"  # of each section: header, body or all
    names: str = "label"  # label, name or label-name
    scaled: bool = False
    fractions: bool = False  # for whole numbers too
    summary: str | None = None
    nvtx: bool = False
    spell: Callable[[str], str] = str  # a kernel's name from its symbol


class Reading(NamedTuple):
    """One metric of one launch or range, in base units."""

    section: str
    name: str
    unit: str
    value: float | str | None


class Line(NamedTuple):
    """One metric as it is printed: its value, or its minimum, maximum and average."""

    section: str
    name: str
    unit: str
    texts: Sequence[str]


def launch_facts(each: Range) -> Mapping[str, Any]:
    return each.grids[0].facts if each.grids else {}


def identity(result: Result, each: Range, style: Style) -> dict[str, str]:
    """By ncu's column. A range of several kernels has no shape."""
    facts, process = launch_facts(each), each.process
    by_kernel = each.settings.per_kernel
    shapes = {
        f"{key.capitalize()} Size": str(tuple(facts[key])) if key in facts else "n/a" for key in ("block", "grid")
    }
    return {
        "Process ID": str(process.pid) if process else "n/a",
        "Process Name": process.executable if process else "n/a",
        "Host Name": process.host if process else result.environment.get("host", "n/a"),
        "Kernel Name": _name(each, style),
        "Context": str(facts.get("context", "n/a")),
        "Stream": str(facts.get("stream", "n/a")),
        **(shapes if by_kernel else {}),
        "Device": str(process.device if process else result.environment.get("device", "n/a")),
        "CC": result.environment.get("capability", "n/a"),
    }


def _name(each: Range, style: Style) -> str:
    if "symbol" in (facts := launch_facts(each)):
        return style.spell(facts["symbol"])
    if each.settings.per_kernel:
        return "graph" if each.name == GRAPH else each.name
    return "range" if each.process else cells.title(each)


def readings(result: Result, each: Range, style: Style) -> list[Reading]:
    return sorted(_raw(result, each), key=lambda one: one.name) if style.raw else list(_details(each, style))


def lines_of(result: Result, each: Range, style: Style) -> Iterator[Line]:
    """Yields a launch's or range's readings as they are printed."""
    for section, name, unit, value in readings(result, each, style):
        yield Line(section, name, *written(unit, [value], style))


def _raw(result: Result, each: Range) -> Iterator[Reading]:
    yield from (_reading(each, "", name, name) for name in each.metrics)
    for name, metric in LAUNCH_METRICS.items() if each.settings.per_kernel else ():
        if name not in each.metrics:
            yield Reading("", name, _unit(metric.unit), launch_value(name, launch_facts(each)))
    for name, key in _DEVICE.items():
        yield Reading("", f"device__attribute_{name}", "", result.environment.get(key))


def _details(each: Range, style: Style) -> Iterator[Reading]:
    sections = each.settings.sections or {}
    grouped = {name for section in sections.values() for name in (*section["header"], *section["body"])}
    listed = each.settings.listed or ()
    for name in sorted(name for name in each.metrics if name not in grouped or name in listed):
        yield _reading(each, BY_NAME, name, name)
    for title, section in sections.items():
        header, body = section["header"], section["body"]
        for name, label in {"header": header, "body": body, "all": {**header, **body}}[style.parts].items():
            shown = {"label": label, "name": name, "label-name": label and f"{label} ({name})"}[style.names]
            yield _reading(each, title, name, shown or name)


def _reading(each: Range, section: str, metric: str, shown: str) -> Reading:
    value = each.get(metric)
    return Reading(section, shown, _unit(value.unit), value.median) if value else Reading(section, shown, "", None)


def _unit(ours: str) -> str:
    return _UNITS.get(ours) or ours.replace("instruction", "inst").replace("/second", "/s")


def summaries(result: Result, style: Style) -> Iterator[tuple[dict[str, str], list[Line]]]:
    """For each kernel and shape in each process, and on each GPU."""
    groups: dict[tuple[tuple[str, str], ...], list[Range]] = {}
    for each in result.ranges:
        who = {column: text for column, text in identity(result, each, style).items() if column not in _PER_LAUNCH}
        groups.setdefault(tuple(who.items()), []).append(each)
    for columns, ranges in groups.items():
        found: dict[tuple[str, str, str], list[float]] = {}
        for reading in (reading for each in ranges for reading in readings(result, each, style)):
            if not isinstance(reading.value, str):
                found.setdefault(reading[:3], []).extend([] if reading.value is None else [reading.value])
        lines = [
            Line(section, name, *written(unit, _spread(own), style)) for (section, name, unit), own in found.items()
        ]
        yield {**dict(columns), "Invocations": str(len(ranges))}, lines


def _spread(values: Sequence[float]) -> list[float | None]:
    return [min(values), max(values), statistics.fmean(values)] if values else [None] * 3


def written(unit: str, values: Sequence[float | str | None], style: Style) -> tuple[str, list[str]]:
    """Values that share a unit, which is scaled to the largest if the style says so."""
    largest = max((abs(value) for value in values if isinstance(value, int | float)), default=0)
    names = _SCALED.get(unit, (unit,)) if style.scaled else (unit,)
    power = min(int(math.log10(largest) // 3), len(names) - 1) if largest >= 1 else 0

    def text(value: float | str | None) -> str:
        if value is None or isinstance(value, str):
            return value or "n/a"
        number = value / 1000**power if power else value
        return f"{number:.0f}" if number == int(number) and not style.fractions else f"{number:.2f}"

    return names[power], list(map(text, values))
