"""The medians that findings and tables reason about, under whichever name a range has them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from cuptiprof.chips import Family, family_of, family_with
from cuptiprof.formulas import L2_SECTORS, PORTABLE, spellings
from cuptiprof.result import Range, RangeSettings, Result, Samples, Value
from cuptiprof.units import SECTOR_BYTES

SPAN, LATENCY, BUSY = TIMES = "span_ns", "latency_ns", "duration_ns"


def values_of(each: Range) -> Iterator[tuple[str | None, str, Value]]:
    """Every metric and time of a range and of its grids, each with its grid's name, if any, and its own."""
    yield from ((None, name, value) for name, value in each.metrics.items())
    yield None, SPAN, Value(each.span_ns.samples, "nanosecond")
    for grid in each.grids:
        yield from ((grid.name, name, value) for name, value in grid.metrics.items())
        if grid.latency_ns.values:
            yield grid.name, LATENCY, Value(grid.latency_ns.samples, "nanosecond")
        yield grid.name, BUSY, Value(grid.duration_ns.samples, "nanosecond")


def distinct_values_of(each: Range) -> Iterator[tuple[str | None, str, Value]]:
    """The same, less what a range's only grid has in common with it."""
    for grid, name, value in values_of(each):
        is_own = name == BUSY or (name == LATENCY and value.samples != each.span_ns.samples)
        if not grid or len(each.grids) > 1 or is_own:
            yield grid, name, value


def called(each: Range, metric: str) -> str:
    """A value's name in tables and limits. "time" is always what a stopwatch gives."""
    if metric == SPAN:
        return "time" if each.time_ns == each.span_ns else "span"
    return {LATENCY: "time", BUSY: "busy"}.get(metric, metric)


def kernel_time(each: Range) -> Samples:
    """The time in which kernels ran: one grid's or graph's busy time, or the span of several."""
    is_one = len(each.grids) == 1 or any("kernel" in grid.facts for grid in each.grids[1:2])
    return each.grids[0].duration_ns if is_one else each.span_ns


def family_in(result: Result) -> Family:
    """That of its GPU. A result that does not say is taken as Hopper's."""
    digits = str(result.environment.get("capability", "")).replace(".", "")
    return family_with(int(digits)) if digits.isdecimal() and len(digits) < 5 else family_of("GH100")


@functools.cache
def dram_sources(direction: str) -> tuple[tuple[str, int], ...]:
    """Every name that DRAM's reads or writes go by, each with the bytes in one of its units."""
    portable = f"dram.{direction}_bytes"
    (counter,) = PORTABLE[portable].counters
    sizes = {counter.replace("bytes", "sectors"): SECTOR_BYTES, counter: 1, portable: 1}
    return tuple((spelling, size) for name, size in sizes.items() for spelling in spellings(name))


@dataclass(frozen=True)
class RangeView:
    """One range, with the result that it belongs to."""

    result: Result
    range: Range

    def __getitem__(self, name: str) -> float | None:
        """None where the metric was not collected, or has no value."""
        for each in spellings(name):
            if value := self.range.get(each):
                return value.median
        return None

    def dram_bytes(self, direction: str) -> float | None:
        for name, size in dram_sources(direction):
            if (count := self[name]) is not None:
                return count * size
        return None

    def floor(self, name: str = L2_SECTORS) -> float | None:
        """What a full grid that does nothing is charged on this GPU."""
        floors = self.result.environment.get("noise_floor") or {}
        return next((float(floors[each]) for each in spellings(name) if each in floors), None)

    @property
    def family(self) -> Family:
        return family_in(self.result)

    @property
    def settings(self) -> RangeSettings:
        return self.range.settings

    @property
    def kernel_ns(self) -> float | None:
        return kernel_time(self.range).median

    @property
    def contended(self) -> bool:
        return self.result.command == "contend"
