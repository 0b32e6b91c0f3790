"""The arithmetic of `split`: each side's pace beside the other, and the choice among plans."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cuptiprof.result import SharingPlan

_LEAST_PROGRESS = 0.01  # of what a side would have done alone. Less cannot be told from none


def time_per_call(calls: int, end_ns: float, others_end_ns: float, alone_ns: float) -> float | None:
    """While both sides ran, from a common start. None if the side was starved.

    What a side did once the other had ended, it did at its pace alone, `alone_ns` a call.
    """
    together_ns = min(end_ns, others_end_ns)
    done = calls - (end_ns - together_ns) / alone_ns
    return together_ns / done if done > _LEAST_PROGRESS * together_ns / alone_ns else None


def meets(plan: SharingPlan, limit: float | None) -> bool:
    return not limit or (plan.victim_slowdown or math.inf) <= limit


def best(plans: Sequence[SharingPlan], limit: float | None) -> SharingPlan:
    """The fastest enemy within the limit, or with no limit the shortest makespan. If none meets it, the nearest."""
    if not limit:
        return min(plans, key=lambda plan: plan.makespan_ns.median or math.inf)
    if within := [plan for plan in plans if meets(plan, limit)]:
        return min(within, key=lambda plan: plan.enemy_slowdown or math.inf)
    return min(plans, key=lambda plan: plan.victim_slowdown or math.inf)
