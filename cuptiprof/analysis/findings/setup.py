"""Warnings that the experiment was not the one intended."""

from __future__ import annotations

from collections.abc import Iterator

from cuptiprof.analysis.traffic import Traffic
from cuptiprof.units import format_bytes

_VICTIM_OVERLAP = 0.95
_RANGE_OVERLAP = 0.5


def gpu_shared(traffic: Traffic) -> Iterator[str]:
    if others := traffic.result.environment.get("other_processes"):
        yield (
            f"{others} other process{' was' if others == 1 else 'es were'} on this GPU. L2 and DRAM counters include "
            "whatever they ran. `nvidia-smi` lists them; stop them, or pick an idle GPU with --device."
        )


def no_overlap(traffic: Traffic) -> Iterator[str]:
    grids = traffic.range.grids
    if len(grids) < 2 or traffic.result.settings.get("serial") or traffic.result.timeline:
        return
    if traffic.contended:
        if (overlap := grids[0].overlap or 0) < _VICTIM_OVERLAP:
            yield (
                f"In the worst replay the enemy ran for {overlap:.0%} of the victim's time, so the victim was partly "
                "alone. Give the enemy more work in each launch: there are gaps between short ones."
            )
    elif (overlap := max(grid.overlap or 0 for grid in grids)) < _RANGE_OVERLAP:
        yield (
            f"In the worst replay no workload had company for more than {overlap:.0%} of its time. They may be too "
            "short, or one may fill the GPU. Use fewer blocks or sms=; `cuptiprof contend` enforces overlap."
        )


def shared_sms(traffic: Traffic) -> Iterator[str]:
    grids = traffic.range.grids
    if not traffic.contended or len(grids) < 2:
        return
    if traffic.result.settings.get("placement") == "unplaced":
        yield (
            "SM partitions could not be made, so the two may have shared SMs and L1. CUPTI before 13.3 allows none "
            "once a profiler has run: call cuptiprof.reserve_sms() before the first measurement."
        )
    elif common := set(grids[0].sm_ids or ()) & set(grids[1].sm_ids or ()):
        yield f"The two partitions have {len(common)} SMs in common, which adds to the slowdown. Try other counts."


def not_attributable(traffic: Traffic) -> Iterator[str]:
    evidence = traffic.range.evidence
    if evidence.get("rejected") and not evidence.get("attribution"):
        reasons = " ".join(f"Not by {method}: {reason}." for method, reason in evidence["rejected"].items())
        yield (
            f"The counts are totals over both grids; the victim's time is its own. {reasons} "
            "--after shows what the enemy evicts, for any pair."
        )


def shared_buffer(traffic: Traffic) -> Iterator[str]:
    if names := traffic.range.evidence.get("shared_writes"):
        yield (
            f"One workload may write {', '.join(names)} while another uses it, so replays can differ. "
            "Give each its own buffer, or order them with --serial or --each."
        )


def restore_fills_cache(traffic: Traffic) -> Iterator[str]:
    settings = traffic.result.settings
    if settings.get("restored") and settings.get("cache") == "keep":
        yield (
            "Memory was restored before each replay, which passes through L2, and the cache was then left as it was. "
            "Hit rates reflect the restore. Use --cache cold or warm, or --no-restore."
        )


def restore_incomplete(traffic: Traffic) -> Iterator[str]:
    if size := traffic.range.evidence.get("allocated_bytes"):
        yield (
            f"{format_bytes(abs(size))} of device memory was {'allocated' if size > 0 else 'freed'} during a replay. "
            "A restore covers only the allocations that existed before. Allocate outside the measured code."
        )
