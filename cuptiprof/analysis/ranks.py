"""How the ranks of one job differ in the time of the same ranges."""

from __future__ import annotations

import statistics
from collections.abc import Container, Mapping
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
        if each.rank is not None and each.time_ns.median is not None:
            found.setdefault(each.path, {}).setdefault(each.rank, []).append(each.time_ns.median)
    shared = [
        RankTimes(
            path, {rank: statistics.median(times) for rank, times in ranks.items()}, max(map(len, ranks.values()))
        )
        for path, ranks in found.items()
        if len(ranks) > 1
    ]
    return sorted(shared, key=lambda each: -each.median * each.occurrences)


def overall(result: Result) -> RankTimes | None:
    """Each rank's time in all. Where some work went unmeasured, only the ranges that every rank has can be compared."""
    totals: dict[int, float] = {}
    if result.omissions:
        times = rank_times(result)
        ranks = {rank for each in times for rank in each.nanoseconds}
        common = {each.path: each for each in times if each.nanoseconds.keys() == ranks}
        for each in (each for path, each in common.items() if is_outermost(path, common)):
            for rank, nanoseconds in each.nanoseconds.items():
                totals[rank] = totals.get(rank, 0) + nanoseconds * each.occurrences
    else:
        paths = {each.path for each in result.ranges}
        for measured in result.ranges:
            if measured.rank is not None and is_outermost(measured.path, paths):
                totals[measured.rank] = totals.get(measured.rank, 0) + (measured.time_ns.median or 0)
    return RankTimes((), totals) if len(totals) > 1 else None


def is_outermost(path: tuple[str, ...], paths: Container[tuple[str, ...]]) -> bool:
    return not any(path[:end] in paths for end in range(1, len(path)))
