"""The medians that findings and tables reason about, under whichever name a range has them."""

from __future__ import annotations

from dataclasses import dataclass

from cuptiprof.formulas import L2_SECTORS, PORTABLE, spellings
from cuptiprof.result import Range, Result
from cuptiprof.units import SECTOR_BYTES


@dataclass(frozen=True)
class Traffic:
    result: Result
    range: Range

    def __getitem__(self, name: str) -> float | None:
        """None where the metric was not collected, or has no value."""
        found = (self.range.get(each) for each in spellings(name))
        return next((value.median for value in found if value), None)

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
    def kernel_ns(self) -> float | None:
        """The time in which kernels ran: one grid's busy time, or the span of several."""
        grids = self.range.grids
        return grids[0].duration_ns.median if len(grids) == 1 else self.range.span_ns.median

    @property
    def contended(self) -> bool:
        return self.result.command == "contend"
