"""`--why`'s report: each cause with its experiment, and what to try."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cuptiprof.analysis import causes
from cuptiprof.analysis.attribution import MISS
from cuptiprof.analysis.contention import ContentionPoint
from cuptiprof.report import cells
from cuptiprof.report.document import Block, Heading, Table, Text
from cuptiprof.result import Cause
from cuptiprof.units import format_bytes, format_time

_EXPERIMENTS = {
    causes.WAITING: "gaps in its run beside the enemy",
    causes.SM_SHARING: "+ the enemy's blocks, without memory",
    causes.L2_BANDWIDTH: "+ the enemy's L2 traffic, all hits",
    causes.DRAM_BANDWIDTH: "+ its DRAM traffic, evicted first",
    causes.L2_CAPACITY: "+ its evictions",
    causes.QUEUES: "+ its reads in flight",
}
_ACTIONS = {
    "evict-first": "evict_first loads in the enemy (__ldcs, or Triton's eviction_policy)",
    "fewer-blocks": "fewer blocks in the enemy, each with more work (a grid-stride loop)",
    "priority": "a stream of higher priority for the victim",
    "split": "another split of the SMs (`cuptiprof split` times them all)",
}
_FLOOD = (
    "The enemy's many short blocks keep the GPU's one scheduler busy, so the victim's kernels wait for theirs, even on "
    "other SMs. The causes above that wait would remain without it."
)
_NO_HELP = 0.97
_SLOW_PACE_PCT = 90


def describe(point: ContentionPoint) -> Iterator[Block]:
    if not (found := point.contended.causes):
        return
    whole_ns, gained_ns = point.whole_gpu_time.median, sum(each.ns.median or 0 for each in found)
    times = (cells.number(each, format_time) for each in (whole_ns, point.times[1].median))
    yield Heading("Why: {} alone on the whole GPU, {} contended".format(*times))
    is_slowed = causes.largest(point, found) is not None
    rows = [
        (
            each.cause,
            cells.number(each.ns.median, _signed_time),
            _share(each, gained_ns) if is_slowed else "",
            _experiment(each),
        )
        for each in found
    ]
    yield Table(("cause", "time", "share", "experiment"), rows, "lrrl")
    yield Text("Causes interact. Each is what it adds to those above it; + marks a stand-in for the enemy.", quiet=True)
    if any(map(causes.waits_for_blocks, found)):
        yield Text(_FLOOD)
    for each in found:
        if each.cause == causes.CLOCK and "obstacle" in each.evidence:
            yield Text(_clock_left_out(point, each))
        if latencies := each.evidence.get("read_ns"):
            yield Text(_queues(latencies))
        yield from (Text(doubt, quiet=True) for doubt in _doubts(point, each))
    yield Text(advice(point))


def _queues(latencies: Mapping[str, Mapping[str, float]]) -> str:
    alone, contended, stand_in = (
        " and ".join(f"{latencies[name][level]:,.0f}" for level in ("l2", "dram"))
        for name in ("alone", "contended", "stand_in")
    )
    return (
        f"Reads queue behind the enemy's. A warp waits for L2 and for DRAM {alone} ns alone, {contended} beside it, "
        f"and {stand_in} beside the stand-in. With fewer threads at once, the enemy would queue fewer."
    )


def _doubts(point: ContentionPoint, cause: Cause) -> Iterator[str]:
    """Yields each way in which its stand-in was unlike the enemy."""
    if (pace := cause.evidence.get("pace_pct", 100)) < _SLOW_PACE_PCT:
        yield f"For {cause.cause}, the stand-in kept up {pace:.0f}% of the enemy's rates."
    miss_pct, real_pct = cause.evidence.get("miss_pct"), point.own(MISS)[1].median
    if miss_pct is not None and real_pct is not None and abs(miss_pct - real_pct) > causes.SAME_MISS_POINTS:
        yield (
            f"The victim missed {miss_pct:.0f}% of its reads beside the last stand-in, and {real_pct:.0f}% beside the "
            "enemy. What that difference costs is in unexplained."
        )


def across(points: Sequence[ContentionPoint]) -> Iterator[Block]:
    """A row for each point of a sweep."""
    if not (names := list(dict.fromkeys(each.cause for point in points for each in point.contended.causes))):
        return
    names.sort(key=lambda name: name == causes.UNEXPLAINED)  # since only a later point may have some cause
    rows = []
    for point in points:
        times = {each.cause: each.ns.median for each in point.contended.causes}
        rows.append(
            [cells.point_text(point.contended.point), *(cells.number(times.get(name), _signed_time) for name in names)]
        )
    yield Heading("Why: the time that each cause adds to those left of it")
    yield Table(["", *(name.replace("-", " ") for name in names)], rows, folds=True)
    yield Text(f"At {cells.point_text(points[-1].contended.point)}: {advice(points[-1])}")


def advice(point: ContentionPoint) -> str:
    if not (remedy := point.contended.evidence.get("remedy")):
        return "The victim is hardly slowed, so there is nothing to try."
    action, now_ns = _action(remedy), point.times[1].median or 0
    if not (then_ns := remedy.get("latency_ns", {}).get("median")):
        return f"Try {action}; cuptiprof cannot apply that here, so it was not measured."
    change = f"{format_time(then_ns)} in place of {format_time(now_ns)}"
    if then_ns > _NO_HELP * now_ns:
        return f"Nothing that was tried helps: with the best, {action}, the victim took {change}."
    return f"Try {action}: measured so, the victim took {change}."


def _clock_left_out(point: ContentionPoint, clock: Cause) -> str:
    drop = causes.clock_drop(clock.evidence.get("alone_hz"), clock.evidence.get("contended_hz"))
    most_ns = drop * (point.victims[0].duration_ns.median or 0)
    return (
        "No stand-in lowered the clock as far as the enemy does, so that effect is in unexplained. "
        f"If all of the victim's time follows the clock, it is {format_time(most_ns)}."
    )


def _action(remedy: Mapping[str, Any]) -> str:
    if "persist_bytes" in remedy:
        return f"--persist {format_bytes(remedy['persist_bytes']).replace(' ', '')}"
    if "victim_sms" in remedy:
        return f"--victim-sms {remedy['victim_sms']}, which leaves the enemy {remedy.get('enemy_sms')}"
    return _ACTIONS.get(remedy.get("action", ""), str(remedy.get("action")))


def _signed_time(nanoseconds: float) -> str:
    return ("+" if nanoseconds >= 0 else "") + format_time(nanoseconds)


def _share(cause: Cause, gained_ns: float) -> str:
    """One outside 0 to 100% has the repeats' spread beside it, or its own excess if that is more."""
    share = round(100 * (cause.ns.median or 0) / gained_ns)
    if 0 <= share <= 100:
        return f"{share}%"
    spread = 100 * ((cause.ns.max or 0) - (cause.ns.min or 0)) / 2 / gained_ns
    return f"{share}% +-{max(spread, abs(share - 50) - 50):.0f}"


def _experiment(cause: Cause) -> str:
    evidence = cause.evidence
    if cause.cause == causes.CLOCK and (alone := evidence.get("alone_hz")) and (now := evidence.get("contended_hz")):
        return f"{'+ ' * ('stand_in' in evidence)}SMs at {now / 1e6:,.0f} MHz; alone, {alone / 1e6:,.0f}"
    if "for_blocks_ns" in evidence:
        return "its blocks, idle, beside the enemy"
    if cause.cause == causes.FEWER_SMS:
        return f"alone on {evidence['sms']} SMs" if "sms" in evidence else "it has all SMs"
    return str(evidence.get("obstacle") or _EXPERIMENTS.get(cause.cause, ""))
