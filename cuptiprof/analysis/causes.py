"""Splits a victim's slowdown into causes, each the difference between two experiments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cuptiprof.analysis.columns import combine
from cuptiprof.analysis.contention import ContentionPoint
from cuptiprof.result import Cause, Samples

# In the order in which they are added.
FEWER_SMS, WAITING, SM_SHARING, CLOCK = "fewer-sms", "waiting", "sm-sharing", "clock"
L2_BANDWIDTH, DRAM_BANDWIDTH, L2_CAPACITY = "l2-bandwidth", "dram-bandwidth", "l2-capacity"
UNEXPLAINED = "unexplained"
LEAST_CLOCK_DROP = 0.02  # the clock differs by up to 1% from one kind of work to another
_LEAST_SLOWDOWN = 0.05


@dataclass(frozen=True)
class Trial:
    """The victim beside one stand-in, or alone."""

    busy_ns: Samples
    clock_hz: float | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)


def clock_drop(before_hz: float | None, now_hz: float | None) -> float:
    """By how much a cycle has lengthened, as a share."""
    return before_hz / now_hz - 1 if before_hz and now_hz else 0


def added(cause: str, before: Trial, now: Trial) -> Cause:
    evidence = {"before_ns": before.busy_ns.median, "with_ns": now.busy_ns.median, **now.evidence}
    return Cause(cause, _less(now.busy_ns, before.busy_ns.median), evidence)


def by_clock(before: Trial, lowered: Trial | None, alone_hz: float | None, contended_hz: float | None) -> Cause:
    """What a stand-in that lowers the clock adds, in proportion to how far the real enemy lowers it.

    Time spent waiting for DRAM does not follow the SMs' clock, so the drop alone would say too much.
    """
    clocks = {"alone_hz": alone_hz, "contended_hz": contended_hz}
    if not lowered:
        return Cause(CLOCK, Samples((0,)), clocks)
    clocks["stand_in_hz"] = lowered.clock_hz
    if (drop := clock_drop(before.clock_hz, lowered.clock_hz)) < LEAST_CLOCK_DROP:
        return Cause(CLOCK, Samples((0,)), {**clocks, "obstacle": "no stand-in lowered the clock as the enemy does"})
    scale, step = clock_drop(alone_hz, contended_hz) / drop, added(CLOCK, before, lowered)
    return Cause(CLOCK, Samples(tuple(combine(lambda ns: scale * ns, step.ns.samples))), {**step.evidence, **clocks})


def all_causes(point: ContentionPoint, tried: Sequence[Cause], obstacle: str | None = None) -> tuple[Cause, ...]:
    """Their medians add up to the victim's time contended, less its time alone on the whole GPU."""
    flood = next((each for each in tried if each.cause == WAITING), None)
    explained = [_fewer_sms(point), _waiting(point, flood), *(each for each in tried if each is not flood)]
    accounted = (point.whole_gpu_time.median or 0) + sum(each.ns.median or 0 for each in explained)
    rest = Cause(UNEXPLAINED, _less(point.times[1], accounted), {"obstacle": obstacle} if obstacle else {})
    return (*explained, rest)


def largest(point: ContentionPoint, causes: Sequence[Cause]) -> Cause | None:
    """None where the victim is hardly slowed."""
    if sum(each.ns.median or 0 for each in causes) < _LEAST_SLOWDOWN * (point.whole_gpu_time.median or 0):
        return None
    return max(causes, key=lambda each: each.ns.median or 0)


def waits_for_blocks(cause: Cause) -> bool:
    """Whether most of it is the wait for the scheduler that hands out blocks."""
    return 2 * float(cause.evidence.get("for_blocks_ns") or 0) > (cause.ns.median or 0) > 0


def _fewer_sms(point: ContentionPoint) -> Cause:
    (alone, _), whole_ns = point.victims, point.whole_gpu_time.median
    sms = {"sms": alone.facts["sms_granted"]} if "sms_granted" in alone.facts else {}
    evidence = {"before_ns": whole_ns, "with_ns": alone.time_ns.median, **sms}
    return Cause(FEWER_SMS, _less(alone.time_ns, whole_ns), evidence)


def _waiting(point: ContentionPoint, flood: Cause | None) -> Cause:
    """A kernel that waits for its blocks to be handed out looks busy, so only an experiment shows that wait."""
    alone, contended = point.victims
    evidence: dict[str, Any] = {"before_ns": alone.waiting_ns.median, "with_ns": contended.waiting_ns.median}
    gaps = _less(contended.waiting_ns, alone.waiting_ns.median)
    if not flood:
        return Cause(WAITING, gaps, evidence)
    for_blocks_ns = flood.ns.median or 0
    evidence |= {"for_blocks_ns": for_blocks_ns, "stand_in": flood.evidence["stand_in"]}
    return Cause(WAITING, _less(gaps, -for_blocks_ns), evidence)


def _less(times: Samples, nanoseconds: float | None) -> Samples:
    return Samples(tuple(combine(lambda each: each - (nanoseconds or 0), times.samples)))
