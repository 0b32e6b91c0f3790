"""The time in which a program left its GPU without a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cuptiprof.result import Process, Range, Result

LONG_GAP_NS = 10_000_000  # far beyond the cost of a launch


@dataclass(frozen=True)
class Idleness:
    """One process on one GPU, in a run at its own pace."""

    process: Process | None
    idle_ns: int
    wall_ns: int
    long_gaps: Sequence[int]


def idleness(result: Result) -> list[Idleness]:
    """Only from the evidence of such a run. The gaps between serialized launches are the profiler's own."""
    launches = defaultdict(list)
    for each in result.ranges:
        if "idle_ns" in each.evidence or "busy_ns" in each.evidence:
            launches[each.process].append(each)
    found = (_of_process(process, own) for process, own in launches.items())
    return [each for each in found if each.wall_ns > 0]


def _of_process(process: Process | None, launches: Sequence[Range]) -> Idleness:
    gaps = [each.evidence.get("idle_ns", 0) for each in launches]
    busy_ns = sum(each.evidence.get("busy_ns", 0) for each in launches)
    return Idleness(process, sum(gaps), sum(gaps) + busy_ns, [gap for gap in gaps if gap > LONG_GAP_NS])
