"""How the ranks of one job differ in the time of the same ranges."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from cuptiprof.result import Result


@dataclass(frozen=True)
class RankTimes:
    """One range's median time in each rank that measured it."""

    path: tuple[str, ...]
    nanoseconds: Mapping[int, float]  # by rank
    occurrences: int = 1  # the most in any rank

    @property
    def median(self) -> float:
        return statistics.median(self.nanoseconds.values())

    @property
    def slowest(self) -> int:
        return max(self.nanoseconds, key=self.nanoseconds.__getitem__)


def rank_times(result: Result) -> list[RankTimes]:
    """For each range that two ranks or more have, those that take most time in all first."""
    found: dict[tuple[str, ...], dict[int, list[float]]] = {}
    for each in result.ranges:
        if each.process and each.process.rank is not None and each.time_ns.median is not None:
            found.setdefault(each.path, {}).setdefault(each.process.rank, []).append(each.time_ns.median)
    shared = [
        RankTimes(
            path, {rank: statistics.median(times) for rank, times in ranks.items()}, max(map(len, ranks.values()))
        )
        for path, ranks in found.items()
        if len(ranks) > 1
    ]
    return sorted(shared, key=lambda each: -each.median * each.occurrences)


def overall(times: list[RankTimes]) -> RankTimes | None:
    """The sum over the outermost ranges that all ranks have. Medians keep a rank that missed some from looking fast."""
    ranks = {rank for each in times for rank in each.nanoseconds}
    common = {each.path: each for each in times if each.nanoseconds.keys() == ranks}
    outermost = [each for path, each in common.items() if not any(path[:end] in common for end in range(1, len(path)))]
    totals = {rank: sum(each.nanoseconds[rank] * each.occurrences for each in outermost) for rank in sorted(ranks)}
    return RankTimes((), totals) if outermost else None
