"""Warnings that the experiment was not the one intended."""

from __future__ import annotations

from collections.abc import Iterator

from cuptiprof.analysis.attribution import NO_READS
from cuptiprof.analysis.contention import VICTIM, common_sms
from cuptiprof.analysis.findings.remark import Remark
from cuptiprof.analysis.range_view import RangeView
from cuptiprof.errors import some
from cuptiprof.units import format_bytes

_VICTIM_OVERLAP = 0.95
_RANGE_OVERLAP = 0.5
_MOST_DROPPED, _FEWEST_SAMPLES = 0.01, 500
_TAGGED_PCT = 95
_IN_SAMPLES = "Samples are of the whole GPU, so they include whatever those ran."
_TAKING_TURNS = "Processes take turns, so any work of theirs can lengthen these times and evict this data from L2."


def gpu_shared(view: RangeView) -> Iterator[Remark]:
    if others := view.result.environment.get("other_processes"):
        effect = _IN_SAMPLES if view.result.timeline else _TAKING_TURNS
        yield Remark(
            f"{others} other process{' was' if others == 1 else 'es were'} on this GPU. {effect} "
            "`nvidia-smi` lists them; stop them, or pick an idle GPU with --device.",
            processes=others,
        )


def no_overlap(view: RangeView) -> Iterator[Remark]:
    grids = view.range.grids
    if len(grids) < 2 or view.settings.serial or view.settings.per_kernel or view.result.timeline:
        return
    if view.settings.victim:  # a program runs its kernels as it likes
        return
    if view.contended:
        victim = view.range.grid(VICTIM)
        is_kept_out = (victim.waiting_ns.median or 0) > (victim.duration_ns.median or 0)  # until the enemy has a gap
        if (overlap := victim.overlap or 0) < _VICTIM_OVERLAP and not is_kept_out:
            yield Remark(
                f"In the worst replay the enemy ran for {overlap:.0%} of the victim's time, so the victim was partly "
                "alone. Give the enemy more work in each launch: there are gaps between short ones.",
                overlap=overlap,
            )
    elif (overlap := max(grid.overlap or 0 for grid in grids)) < _RANGE_OVERLAP:
        yield Remark(
            f"In the worst replay no workload had company for more than {overlap:.0%} of its time. They may be too "
            "short, or one may fill the GPU. Use fewer blocks or sms=; `cuptiprof contend` enforces overlap.",
            overlap=overlap,
        )


def shared_sms(view: RangeView) -> Iterator[Remark]:
    if not view.contended or len(view.range.grids) < 2:
        return
    if view.settings.placement == "unplaced":
        yield Remark(
            "SM partitions could not be made, so the two may have shared SMs and L1. CUPTI before 13.3 allows none "
            "once any profiler has run: call cuptiprof.reserve_sms() before that, or use a new process.",
            common_sms=None,
        )
    elif not view.range.evidence.get("escaped") and (common := common_sms(view.range)):
        yield Remark(
            f"The two partitions have {common} SMs in common, which adds to the slowdown. On Hopper, all partitions "
            "share two once the process has loaded a kernel that launches others (dynamic parallelism).",
            common_sms=common,
        )


def left_partition(view: RangeView) -> Iterator[Remark]:
    if names := view.range.evidence.get("escaped"):
        yield Remark(
            f"{some(names, 3)} ran on all SMs, not on its partition. A graph that was captured earlier keeps the SMs "
            "that it had then, and so does work on another stream. Use Launch(function, graph=True), with a function "
            "that launches the work itself on the stream that it is given.",
            grids=list(names),
        )


def other_context(view: RangeView) -> Iterator[Remark]:
    if names := view.range.evidence.get("elsewhere"):
        yield Remark(
            f"{some([name[:60] for name in names], 3)} ran in another CUDA context or on another GPU. The counts leave "
            "that work out, unless it was in a green context of the measured one. Measure with its context current, "
            "or choose its GPU with --device.",
            kernels=list(names),
        )


def not_attributable(view: RangeView) -> Iterator[Remark]:
    evidence = view.range.evidence
    if evidence.get("rejected") and not evidence.get("attribution") and NO_READS not in evidence["rejected"].values():
        reasons = " ".join(f"Not by {method}: {reason}." for method, reason in evidence["rejected"].items())
        advice = " --after shows what the enemy evicts, for any pair." * view.contended
        yield Remark(
            f"The counts are totals over both grids; the victim's time is its own. {reasons}{advice}",
            methods=list(evidence["rejected"]),
        )


def partly_tagged(view: RangeView) -> Iterator[Remark]:
    evidence = view.range.evidence
    if not view.settings.victim or not evidence.get("attribution"):
        return
    coverage, windowed = evidence.get("coverage_pct"), evidence.get("windowed_pct", 100)
    rest = "No window reaches TMA loads, data behind a table of pointers, or over eight windows' worth."
    if windowed < _TAGGED_PCT and not view.settings.reruns:
        rest = "A launch has one window. --replay application tags the rest in further runs."
    if coverage is None and windowed < _TAGGED_PCT:
        yield Remark(
            f"Windows held {windowed:.0f}% of the memory behind the victim's arguments. Reads of the rest are left out "
            f"of its figures. {rest}",
            windowed_pct=windowed,
        )
    elif coverage is not None and coverage < _TAGGED_PCT:
        yield Remark(
            f"{coverage:.0f}% of the victim's reads were tagged, and its figures are of those alone. {rest}",
            coverage_pct=coverage,
        )


def lines_incomplete(view: RangeView) -> Iterator[Remark]:
    if not (source := view.range.evidence.get("source")):
        return
    for probe, why in source.get("obstacles", {}).items():
        yield Remark(f"{probe} could not be used. {why}", probe=probe)
    total, dropped = sum(grid.sample_count for grid in view.range.grids), source.get("dropped_samples", 0)
    if source.get("overflowed"):
        yield Remark(
            f"The hardware's buffer was full, so it lost samples, and {total:,} were kept. "
            "Measure work that takes the same time in every replay, or less of it.",
            dropped_samples=dropped,
        )
    elif dropped > _MOST_DROPPED * total:
        yield Remark(
            f"The hardware dropped {dropped:,} samples, against {total:,} kept. The lines' shares are of those kept.",
            dropped_samples=dropped,
        )
    elif source.get("replays") and total < _FEWEST_SAMPLES and (total or not source.get("obstacles")):
        message = f"Its kernels gave only {total:,} samples, so the lines' shares are rough. Give them more work."
        yield Remark(message, samples=total)
    if kernels := source.get("shared_code"):
        message = f"Several grids ran {some(kernels, 3)}. Samples are by code, so each of them shows the lines of all."
        yield Remark(message, kernels=list(kernels))


def shared_buffer(view: RangeView) -> Iterator[Remark]:
    if names := view.range.evidence.get("shared_writes"):
        yield Remark(
            f"One workload may write {', '.join(names)} while another uses it, so replays can differ. "
            "Give each its own buffer, or order them with --serial or --each.",
            buffers=list(names),
        )


def restore_fills_cache(view: RangeView) -> Iterator[Remark]:
    if not view.settings.restored or view.settings.cache != "keep":
        return
    if view.range.evidence.get("emptied"):
        yield Remark(
            "All memory was restored before each replay, which leaves nothing in L2 but its own dirty lines. L2 was "
            "therefore emptied, and hit rates are those of a cold cache. Use --cache warm, or ranges that run once.",
            emptied=True,
        )
    else:
        yield Remark(
            "Memory was restored before each replay, which passes through L2, and the cache was then left as it was. "
            "Hit rates and DRAM writes reflect the restore. Use --cache cold or warm, or --no-restore.",
            emptied=False,
        )


def cache_lost(view: RangeView) -> Iterator[Remark]:
    if view.range.evidence.get("cache_lost"):
        yield Remark(
            "The counters came from another process or context just before or during this range, and taking them "
            "empties L2. Its hit rates are those of a cold cache. Measure one process and GPU: --process, --device.",
            emptied=True,
        )


def replays_differ(view: RangeView) -> Iterator[Remark]:
    if count := view.range.evidence.get("differing_arrays"):
        yield Remark(
            f"The last replay left {count} array{'s' * (count != 1)} unlike those of the first call, so the program is "
            "not as one plain run would leave it, unless its results vary anyway. A restore cannot undo Python's own "
            "state, such as a counter or an iterator. Put that back in setup=.",
            arrays=count,
        )


def restore_incomplete(view: RangeView) -> Iterator[Remark]:
    if size := view.range.evidence.get("allocated_bytes"):
        yield Remark(
            f"{format_bytes(abs(size))} of device memory was {'allocated' if size > 0 else 'freed'} during a replay. "
            "A restore covers only the allocations that existed before. Allocate outside the measured code.",
            allocated_bytes=size,
        )
