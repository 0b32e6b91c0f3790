"""How the ranks of one job differ in the time of the same ranges."""

from __future__ import annotations

import statistics
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from cuptiprof.result import Result
from cuptiprof.result.groups import Group, groups


@dataclass(frozen=True)
class RankTimes:
    """One range's median time in each rank that measured it."""

    path: tuple[str, ...]
    nanoseconds: Mapping[int, float]  # by rank
    totals: Mapping[int, float]  # of all its occurrences, as if each rank had measured as many as any did

    @property
    def median(self) -> float:
        return statistics.median(self.nanoseconds.values())

    @property
    def slowest(self) -> int:
        return max(self.nanoseconds, key=self.nanoseconds.__getitem__)


def rank_times(result: Result) -> list[RankTimes]:
    """For each range that two ranks or more have, those that take most time in all first."""
    found: dict[tuple[str, ...], dict[int, list[float]]] = {}
    for group in _by_path(result):
        if group.first.rank is not None and (times := group.times):
            found.setdefault(group.first.path, {}).setdefault(group.first.rank, []).extend(times)
    shared = [_across_ranks(path, ranks) for path, ranks in found.items() if len(ranks) > 1]
    return sorted(shared, key=lambda each: -statistics.median(each.totals.values()))


def _across_ranks(path: tuple[str, ...], times: Mapping[int, Sequence[float]]) -> RankTimes:
    occurrences = max(map(len, times.values()))
    medians = {rank: statistics.median(own) for rank, own in times.items()}
    return RankTimes(path, medians, {rank: occurrences * statistics.fmean(own) for rank, own in times.items()})


def overall(result: Result) -> RankTimes | None:
    """Each rank's time in all. Where some work went unmeasured, only the ranges that every rank has can be compared."""
    totals: dict[int, float] = {}
    if result.omissions:
        times = rank_times(result)
        ranks = {rank for each in times for rank in each.nanoseconds}
        common = {each.path: each for each in times if each.nanoseconds.keys() == ranks}
        for each in (each for path, each in common.items() if is_outermost(path, common)):
            for rank, nanoseconds in each.totals.items():
                totals[rank] = totals.get(rank, 0) + nanoseconds
    else:
        found = _by_path(result)
        paths = {group.first.path for group in found}
        for group in found:
            if group.first.rank is not None and is_outermost(group.first.path, paths):
                totals[group.first.rank] = totals.get(group.first.rank, 0) + sum(group.times)
    return RankTimes((), totals, totals) if len(totals) > 1 else None


def _by_path(result: Result) -> list[Group]:
    has_ranks = any(each.process and each.process.rank is not None for each in result.origins)
    return groups(result, by_name=True, by_scope=True) if has_ranks else []


def is_outermost(path: tuple[str, ...], paths: Container[tuple[str, ...]]) -> bool:
    return not any(path[:end] in paths for end in range(1, len(path)))
