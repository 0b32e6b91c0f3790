"""The medians that findings and tables reason about, under whichever name a range has them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cuptiprof.formulas import L2_SECTORS, PORTABLE, spellings
from cuptiprof.result import Range, RangeSettings, Result, Value
from cuptiprof.units import SECTOR_BYTES


def values_of(each: Range) -> Iterator[tuple[str | None, str, Value]]:
    """Every metric and time of a range and of its grids, each with its grid's name, if any, and its own."""
    yield from ((None, name, value) for name, value in each.metrics.items())
    yield None, "span_ns", Value(each.span_ns.samples, "nanosecond")
    for grid in each.grids:
        yield from ((grid.name, name, value) for name, value in grid.metrics.items())
        yield grid.name, "duration_ns", Value(grid.duration_ns.samples, "nanosecond")


@dataclass(frozen=True)
class Traffic:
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
        (counter,) = PORTABLE[f"dram.{direction}_bytes"].counters
        if (sectors := self[counter.replace("bytes", "sectors")]) is not None:
            return sectors * SECTOR_BYTES
        return self[counter]

    def floor(self, name: str = L2_SECTORS) -> float | None:
        """What a full grid that does nothing is charged on this GPU."""
        floors = self.result.environment.get("noise_floor") or {}
        return next((float(floors[each]) for each in spellings(name) if each in floors), None)

    @property
    def settings(self) -> RangeSettings:
        return self.range.settings

    @property
    def kernel_ns(self) -> float | None:
        """The time in which kernels ran: one grid's busy time, or the span of several."""
        grids = self.range.grids
        return grids[0].duration_ns.median if len(grids) == 1 else self.range.span_ns.median

    @property
    def contended(self) -> bool:
        return self.result.command == "contend"
