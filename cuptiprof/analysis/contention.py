"""A `contend` result, taken point by point."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cuptiprof.result import Grid, Range, Result, Samples

# The names of the ranges. The first two also name the grids in each.
VICTIM, ENEMY, TOGETHER, AFTER = "victim", "enemy", "together", "after"
SIDES = (VICTIM, ENEMY)


@dataclass(frozen=True)
class ContentionPoint:
    """The ranges of one sweep point, by name."""

    ranges: Mapping[str, Range]

    @property
    def victim(self) -> Range:
        return self.ranges[VICTIM]

    @property
    def enemy(self) -> Range:
        return self.ranges[ENEMY]

    @property
    def after(self) -> bool:
        """Whether the victim ran after the enemy, and not beside it."""
        return AFTER in self.ranges

    @property
    def contended(self) -> Range:
        return self.ranges[AFTER if self.after else TOGETHER]

    @property
    def word(self) -> str:
        return "after" if self.after else "contended"

    def own(self, metric: str) -> tuple[Samples, Samples]:
        """The victim's own figure, alone and contended."""
        alone, contended = (grid.metrics.get(metric, Samples()) for grid in self.victims)
        return alone, contended

    @property
    def times(self) -> tuple[Samples, Samples]:
        alone, contended = self.victims
        return alone.time_ns, contended.time_ns

    def on_whole_gpu(self, name: str) -> Samples:
        """A metric or a time of the victim alone on all SMs. It is empty if the victim had them anyway."""
        return Samples(tuple(self.victim.evidence.get("whole_gpu", {}).get(name, {}).get("samples", ())))

    @property
    def whole_gpu_time(self) -> Samples:
        time = self.on_whole_gpu("latency_ns")
        return time if time.values else self.times[0]

    @property
    def slowdown(self) -> float | None:
        alone, contended = (each.median for each in self.times)
        return contended / alone if alone and contended else None

    @property
    def victims(self) -> tuple[Grid, Grid]:
        """The victim's grid, alone and contended."""
        return grid_named(self.victim, VICTIM), grid_named(self.contended, VICTIM)


def contention_points(result: Result) -> list[ContentionPoint]:
    """Groups a `contend` result by sweep point. A point that lacks one of its ranges is left out."""
    if result.command != "contend":
        return []
    by_point: dict[object, dict[str, Range]] = {}
    for each in result.ranges:
        _, occurrence, point = each.key
        by_point.setdefault((occurrence, point), {})[each.name] = each
    whole = (ranges for ranges in by_point.values() if {*SIDES} <= {*ranges} and {TOGETHER, AFTER} & {*ranges})
    return [ContentionPoint(ranges) for ranges in whole]


def grid_named(each: Range, name: str) -> Grid:
    """An empty one where that side launched nothing."""
    return next((grid for grid in each.grids if grid.name == name), Grid(name))


def common_sms(together: Range) -> int | None:
    """How many SMs the victim and the enemy both had. None unless the SMs of both are known."""
    victim, enemy = (grid_named(together, side).sm_ids for side in SIDES)
    return len(set(victim) & set(enemy)) if victim and enemy else None
