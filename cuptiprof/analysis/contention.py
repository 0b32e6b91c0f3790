"""A `contend` result, taken point by point."""

from __future__ import annotations

from dataclasses import dataclass

from cuptiprof.result import Grid, Range, Result, Samples


@dataclass(frozen=True)
class ContentionPoint:
    victim: Range
    enemy: Range
    contended: Range  # `together`, or `after`

    @property
    def word(self) -> str:
        return "after" if self.contended.name == "after" else "contended"

    def own(self, metric: str) -> tuple[Samples, Samples]:
        """The victim's own figure, alone and contended."""
        alone, contended = (grid.metrics.get(metric, Samples()) for grid in self._grids)
        return alone, contended

    @property
    def times(self) -> tuple[Samples, Samples]:
        alone, contended = self._grids
        return alone.duration_ns, contended.duration_ns

    @property
    def slowdown(self) -> float | None:
        alone, contended = (each.median for each in self.times)
        return contended / alone if alone and contended else None

    @property
    def _grids(self) -> list[Grid]:
        return [each.grids[0] if each.grids else Grid("victim") for each in (self.victim, self.contended)]


def contention_points(result: Result) -> list[ContentionPoint]:
    ranges = result.ranges if result.command == "contend" else ()
    return [ContentionPoint(*ranges[at : at + 3]) for at in range(0, len(ranges) - 2, 3)]
