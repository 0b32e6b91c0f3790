"""Warnings about the numbers themselves."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence

from cuptiprof.analysis.contention import ENEMY
from cuptiprof.analysis.findings.remark import Remark
from cuptiprof.analysis.range_view import RangeView
from cuptiprof.errors import some
from cuptiprof.formulas import (
    L2_SECTORS,
    PORTABLE,
    SM_READS,
    SM_SECTORS,
    SM_WRITES,
    counts_all_clients,
    counts_behind,
    is_instrumented,
)
from cuptiprof.result import UNDEFINED, Grid, Value
from cuptiprof.result.data import NOT_REPLAYED, UNLIKE_STEPS
from cuptiprof.result.settings import CUDA_EVENTS
from cuptiprof.units import SECTOR_BYTES, format_bytes, format_number, format_time

_RATE_SLACK = 0.5  # points; a few stray sectors between passes are no reason to doubt 100%
_NOISE_SHARE = 0.1  # too small if an idle launch would be more of the count than this
_QUIET_SHARE = 0.02  # what the advice aims for
_PASS_RATIO, _PASS_NS, _PASS_NS_BY_EVENTS = 1.25, 10_000, 100_000
_SPREAD_SHARE, _SPREAD_POINTS, _SPREAD_NS = 0.1, 5.0, 10_000
_TRAFFIC_SHARE = 0.02  # a count that varies by less of all L2 traffic than this does not matter
_TOLD_ONCE = (NOT_REPLAYED, UNLIKE_STEPS)  # by an omission of the whole result
_DRAM = "dram__bytes_read.sum"


def unavailable(view: RangeView) -> Iterator[Remark]:
    by_reason: dict[str, list[str]] = {}
    for name, value in view.range.metrics.items():
        if value.median is None and value.reason and value.reason not in _TOLD_ONCE and value.code != UNDEFINED:
            by_reason.setdefault(value.reason, []).append(name)
    for reason, names in by_reason.items():
        yield Remark(
            f"No value for {some(names, 3)}: {reason}. `cuptiprof metrics` lists what this chip has.", metrics=names
        )
    if untimed := [grid.name for grid in view.range.grids if grid.kernels and not grid.duration_ns.values]:
        yield Remark(
            f"No time for {some(untimed, 3)}: CUPTI gave no record of it. Check that no other tool is tracing.",
            grids=untimed,
        )


def slowed_by_metric(view: RangeView) -> Iterator[Remark]:
    names = [name for name in view.range.metrics if is_instrumented(name)]
    if names and not view.settings.times_apart and view.range.span_ns.values:
        yield Remark(
            f"{some(names, 3)} patches the kernels, and this work ran only once, so its times are those of slowed "
            "kernels. For true times use replays() or --replay application, or leave the sass metrics out.",
            metrics=names,
        )


def rate_out_of_range(view: RangeView) -> Iterator[Remark]:
    for name, value in view.range.metrics.items():
        if not (behind := counts_behind(name)):
            continue
        scale = 100 if name.endswith(".ratio") else 1
        worst = max((scale * each for each in value.values), key=lambda each: abs(each - 50), default=0)
        if -_RATE_SLACK <= worst <= 100 + _RATE_SLACK:
            continue
        hits, total, misses = behind
        passes = view.settings.pass_of
        if hits in passes and total in passes and passes[hits] != passes[total]:
            cause = (
                f"Its hits ({hits}) were counted in pass {passes[hits]} and its total ({total}) in pass "
                f"{passes[total]}, and the traffic differed between the two."
            )
        else:
            cause = f"Its hits ({hits}) and its total ({total}) are counted apart, and did not see the same traffic."
        found, missed = view[hits], view[misses]
        if found is not None and missed is not None and found + missed:
            bounded = f"hits/(hits+misses), which cannot pass 100%, is {100 * found / (found + missed):.1f}%."
        else:
            bounded = f"Add --metrics {misses} for hits/(hits+misses), which cannot pass 100%."
        yield Remark(
            f"{name} read {worst:.1f}% in one repeat. {cause} {bounded} More work in the range steadies it.",
            metric=name,
            worst_pct=worst,
            hits=found,
            misses=missed,
        )


def too_small(view: RangeView) -> Iterator[Remark]:
    """Counts of SMs' own requests are exact at any size. Totals over all of L2's clients, and DRAM's, are not."""
    names = view.settings.metrics if view.contended else view.range.metrics
    own = view[SM_SECTORS] or (view[SM_READS] or 0) + (view[SM_WRITES] or 0)
    total, floor = view[L2_SECTORS], view.floor()
    if total is not None and floor and any(name == "l2.far_hit_sectors" or counts_all_clients(name) for name in names):
        if floor > _NOISE_SHARE * total:
            yield Remark(
                f"L2 saw {format_number(total)} sectors, and an idle full grid alone causes {format_number(floor)} on "
                f"this GPU, so totals and overall hit rates say little about the work. {_more(floor, own)}",
                l2_sectors=total,
                floor_sectors=floor,
            )
        return
    fetched, floor = view.dram_bytes("read"), view.floor(_DRAM)
    if fetched is not None and floor and any(name.startswith("dram") for name in names):
        own = own or fetched / SECTOR_BYTES
        if floor > _NOISE_SHARE * max(fetched, own * SECTOR_BYTES):
            yield Remark(
                f"DRAM delivered {format_bytes(fetched)}, and an idle full grid alone causes {format_bytes(floor)} on "
                f"this GPU. {_more(floor / SECTOR_BYTES, own)}",
                dram_read_bytes=fetched,
                floor_bytes=floor,
            )


def _more(floor_sectors: float, own_sectors: float) -> str:
    needed = floor_sectors / _QUIET_SHARE
    size = format_bytes(2 ** math.ceil(math.log2(needed * SECTOR_BYTES)))
    factor = f" ({format_number(float(f'{needed / own_sectors:.2g}'))}x this work)" if own_sectors else ""
    return (
        f"About {size} of traffic{factor} would put that under 2%. "
        "The l2.read_* metrics count SMs alone, and are exact at any size."
    )


def passes_disagree(view: RangeView) -> Iterator[Remark]:
    cure = "A metric that combines passes is wrong then. Make every replay do the same work (setup=, restore=True)."
    by_events = view.settings.clock == CUDA_EVENTS
    for grid in _steady_grids(view):
        if len(set(grid.fingerprints)) > 1:
            launches = ", ".join(each.partition(":")[0] for each in grid.fingerprints)
            yield Remark(
                f"{grid.name} ran different kernels in different passes (launches in each: {launches}). {cure}",
                grid=grid.name,
                fingerprints=list(grid.fingerprints),
            )
        elif len(times := _times_by_pass(grid)) > 1:
            low, high = min(times), max(times)
            if high > _PASS_RATIO * low and high - low > (_PASS_NS_BY_EVENTS if by_events else _PASS_NS):
                yield Remark(
                    f"{grid.name} was busy for {format_time(low)} in pass {times.index(low) + 1} and "
                    f"{format_time(high)} in pass {times.index(high) + 1}. {cure}",
                    grid=grid.name,
                    pass_times_ns=times,
                )


def _steady_grids(view: RangeView) -> list[Grid]:
    return [grid for grid in view.range.grids if not (view.contended and grid.name == ENEMY)]


def _times_by_pass(grid: Grid) -> list[float]:
    samples = grid.duration_ns.samples
    repeat = len(samples) // max(len(grid.fingerprints), 1) or 1
    passes = ([each for each in samples[at : at + repeat] if each is not None] for at in range(0, len(samples), repeat))
    return [statistics.median(times) for times in passes if times]


def unstable(view: RangeView) -> Iterator[Remark]:
    if len(view.range.span_ns.samples) < 4 or any(too_small(view)):
        return
    scale = view[L2_SECTORS] or view[SM_READS] or 0
    shaky = {
        name: value
        for name, value in _expected_steady(view).items()
        if len(value.values) >= 4 and _varies(value.values, value.unit, scale)
    }
    if shaky:
        listed = [
            f"{name} ({format_number(min(value.values))} to {format_number(max(value.values))} {value.unit})"
            for name, value in shaky.items()
        ]
        yield Remark(
            f"The repeats differ widely in {', '.join(listed[:3])}. Check that each replay does the same work from the "
            "same state and that nothing else uses the GPU; raise --repeat for a steadier median.",
            spreads={name: [value.min, value.max] for name, value in shaky.items()},
        )


def _expected_steady(view: RangeView) -> dict[str, Value]:
    """The values that every repeat should give alike, each under its name in the message."""
    settings, grids = view.settings, _steady_grids(view)
    if view.contended:  # the totals follow the enemy
        values = {f"the victim's {name}": value for grid in grids for name, value in grid.metrics.items()}
    else:
        metrics = view.range.metrics
        values = {name: value for name, value in metrics.items() if name in PORTABLE or name in settings.metrics}
    for grid in grids:  # within one pass; between passes is another finding
        values[f"{grid.name}'s busy time"] = Value(grid.duration_ns.samples[: settings.repeat], "nanosecond")
    return values


def _varies(samples: Sequence[float], unit: str, l2_sectors: float) -> bool:
    """By the middle half of the samples, so that one outlier does not count."""
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    if unit == "percent":
        return high - low > _SPREAD_POINTS
    least = {"sector": 1, "byte": SECTOR_BYTES}.get(unit, 0) * _TRAFFIC_SHARE * l2_sectors
    return high - low > max(_SPREAD_SHARE * abs(median), _SPREAD_NS if unit == "nanosecond" else least)
