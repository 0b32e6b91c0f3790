"""The time in which a program left its GPU without a kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cuptiprof.result import Process, Result
from cuptiprof.result.groups import groups

LONG_GAP_NS = 10_000_000  # far beyond the cost of a launch


@dataclass(frozen=True)
class Idleness:
    """One process on one GPU, in a run at its own pace."""

    process: Process | None
    idle_ns: int
    wall_ns: int
    long_gaps: Sequence[int]


def idleness(result: Result) -> list[Idleness]:
    """Returns each process's, if it ran at its own pace. The gaps between serialized launches are the profiler's."""
    gaps: dict[Process | None, list[int]] = defaultdict(list)
    busy_ns: Counter[Process | None] = Counter()
    for group in groups(result):
        gaps[group.first.process] += group.evidence("idle_ns")
        busy_ns[group.first.process] += sum(group.evidence("busy_ns"))
    found = (
        Idleness(process, sum(own), sum(own) + busy_ns[process], [gap for gap in own if gap > LONG_GAP_NS])
        for process, own in gaps.items()
    )
    return [each for each in found if each.wall_ns > 0]
