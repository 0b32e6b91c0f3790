"""Experiments with known answers. Each is measured by one function and judged by another, from its result alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, Literal

from cuptiprof import formulas
from cuptiprof.analysis.attribution import TWINS
from cuptiprof.analysis.causes import L2_CAPACITY, UNEXPLAINED
from cuptiprof.analysis.contention import contention_points
from cuptiprof.analysis.range_view import RangeView
from cuptiprof.api import contend, profile
from cuptiprof.engine.job import GRANULARITIES
from cuptiprof.experiments.sampled import SampledMode, sample_workloads, sampled_job
from cuptiprof.gpu.device import Device, find_device
from cuptiprof.result import Result
from cuptiprof.units import SECTOR_BYTES, format_bytes, format_number

# "info" has no right answer, and "differs" is a behaviour that a chip may lack without being wrong.
Verdict = Literal["pass", "FAIL", "differs", "info"]
_METRICS = ("l2.read_sectors", "l2.read_hit_pct", "l2.far_hit_sectors", "dram.read_bytes", "l1.load_hit_pct")
_LAPS = 8
_CHASE = "chase:size=0.125L2,blocks=8,threads=32,reps=4"
_SAMPLED = ("long=stream:size=16L2", "short=stream:size=4L2")
_NO_VALUE = "no value"


@dataclass(frozen=True)
class Outcome:
    """One row of `verify`'s table."""

    check: str
    expected: str
    measured: str
    verdict: Verdict


@dataclass(frozen=True)
class Experiment:
    """A measurement, and the judge of its result."""

    measure: Callable[[Device], Result]
    judge: Callable[[Result], Iterator[Outcome]]


def run_experiments(ordinal: int | None) -> Iterator[tuple[str, Result, list[Outcome]]]:
    device = find_device(ordinal)
    for name, experiment in EXPERIMENTS.items():
        result = experiment.measure(device)
        yield name, result, list(experiment.judge(result))


def _ranges(*work: str, **options: Any) -> Callable[[Device], Result]:
    return lambda device: profile(work, metrics=_METRICS, repeat=5, device=device.ordinal, **options)


def _near(check: str, measured: float | None, expected: float, within: float, otherwise: Verdict = "FAIL") -> Outcome:
    close = measured is not None and abs(measured - expected) <= within * abs(expected)
    shown = _NO_VALUE if measured is None else format_number(measured)
    return Outcome(check, f"{format_number(expected)} +-{100 * within:g}%", shown, "pass" if close else otherwise)


def _share(check: str, percent: float | None, *, under: float = 0, over: float = 0) -> Outcome:
    within = percent is not None and (percent < under if under else percent > over)
    shown = _NO_VALUE if percent is None else f"{percent:.2f}%"
    return Outcome(check, f"under {under}%" if under else f"over {over}%", shown, "pass" if within else "FAIL")


def _designed(view: RangeView) -> int:
    return int(view.range.grids[0].facts["read_sectors"]) if view.range.grids else 0


def _dram_sectors(view: RangeView) -> float | None:
    return None if (size := view.dram_bytes("read")) is None else size / SECTOR_BYTES


def _in_l2(view: RangeView) -> float | None:
    """The percentage of reads found in either half of L2."""
    reads, hits = view[formulas.SM_READS], view[formulas.SM_READ_HITS]
    if not reads or hits is None:
        return None
    return 100 * (hits + min(view[formulas.FAR_HITS] or 0, reads - hits)) / reads


def _last(result: Result) -> RangeView:
    return RangeView(result, result.ranges[-1])


def _cold(result: Result) -> Iterator[Outcome]:
    view = _last(result)
    yield _near("cold read: L2 sectors", view[formulas.SM_READS], _designed(view), 0.001)
    yield _share("cold read: L2 hits", view["l2.read_hit_pct"], under=1)
    if (dram := _dram_sectors(view)) is not None:
        yield _near("cold read: DRAM sectors", dram, _designed(view), 0.01)
    floor = view.floor()
    yield Outcome("noise floor: an idle grid", "", _NO_VALUE if floor is None else f"{floor:,.0f} sectors", "info")


def _resident(check: str, result: Result) -> Iterator[Outcome]:
    view = _last(result)
    yield _share(f"{check}: found in L2", _in_l2(view), over=99)
    if (dram := _dram_sectors(view)) is not None:
        yield _share(f"{check}: from DRAM", 100 * dram / (_designed(view) or 1), under=1)


def _granularity(size: int, result: Result) -> Iterator[Outcome]:
    view = _last(result)
    reads, dram = view[formulas.SM_READS], _dram_sectors(view)
    check = f"{size}-byte fetch: DRAM sectors a read"
    if not reads or abs(reads - _designed(view)) > 0.001 * reads:
        yield _near(f"{size}-byte fetch: L2 sectors", reads, _designed(view), 0.001)
    else:  # the limit is a hint, but no chip reads less than was asked for
        otherwise: Verdict = "FAIL" if dram is not None and dram < 0.98 * reads else "differs"
        yield _near(check, dram and dram / reads, size // SECTOR_BYTES, 0.02, otherwise)


def _host_copy(result: Result) -> Iterator[Outcome]:
    found = _in_l2(_last(result))
    yield Outcome("after a host copy: found in L2", "", _NO_VALUE if found is None else f"{found:.1f}%", "info")


def _bypass(result: Result) -> Iterator[Outcome]:
    bypassing, cached = (RangeView(result, each) for each in result.ranges)
    yield _near("L1 bypassed: L2 sectors", bypassing[formulas.SM_READS], _designed(bypassing), 0.01)
    yield _near("L1 used: L2 sectors", cached[formulas.SM_READS], _designed(cached) / _LAPS, 0.05)


def _capacity(result: Result) -> Iterator[Outcome]:
    nominal = result.environment["l2_bytes"]
    held = [int(each.point["size"]) for each in result.ranges if (_in_l2(RangeView(result, each)) or 0) > 95]
    size = max(held, default=0)
    verdict: Verdict = "info" if 0 < size <= nominal else "FAIL"
    yield Outcome("L2 capacity: re-read at 95%", f"up to {format_bytes(nominal)}", format_bytes(size), verdict)


def _beside_one_read(victim: str, device: Device, **options: Any) -> Result:
    """The enemy reads each byte once, so every hit and every other DRAM read is the victim's."""
    enemy = f"stream:size={min(device.memory_bytes // 4, 8 << 30) // 4096 * 4096}"
    return contend(victim, enemy, enemy_once=True, repeat=5, device=device.ordinal, **options)


def _attribution(result: Result) -> Iterator[Outcome]:
    [point] = contention_points(result)
    method, check = point.contended.evidence.get("attribution"), "victim's DRAM bytes"
    together, enemy = (each["dram.read_bytes"].median for each in (point.contended, point.enemy))
    tried = TWINS[formulas.SM_READS] in point.contended  # else the chip does not count by eviction class
    if method == "tag" and together is not None and enemy is not None:
        yield _near(f"{check}, by tag", point.own("dram.read_bytes")[1].median, together - enemy, 0.05)
    else:  # any other method has no second answer to be held against
        yield Outcome(
            check, "a split by tag", f"by {method}" if method else "none", "FAIL" if tried and enemy else "differs"
        )


def _victim_tag(result: Result) -> Iterator[Outcome]:
    [point] = contention_points(result)
    check, reads = "victim's hits, by its own tag", _designed(RangeView(result, point.victim))
    if point.contended.evidence.get("attribution"):
        rate, hits = point.own("l2.read_hit_pct")[1].median, point.contended[formulas.SM_READ_HITS].median
        yield _near(check, rate and rate * reads / 100, hits or 0, 0.05)
    else:
        yield Outcome(check, "a split", "none", "FAIL" if TWINS[formulas.SM_READS] in point.contended else "differs")


def _beside_evictions(device: Device) -> Result:
    """The enemy has too few blocks to load DRAM fully, but evicts the victim's data before each lap."""
    return contend(_CHASE, "stream:size=8L2,blocks=24", why=True, repeat=4, device=device.ordinal)


def _causes(result: Result) -> Iterator[Outcome]:
    [point] = contention_points(result)
    times = {each.cause: each.ns.median or 0 for each in point.contended.causes}
    first = max(times, key=times.__getitem__)
    yield Outcome("why: an enemy that evicts", L2_CAPACITY, first, "pass" if first == L2_CAPACITY else "FAIL")
    yield _share("why: left unexplained", 100 * abs(times[UNEXPLAINED] / (sum(times.values()) or 1)), under=20)


def _sampled_reads(device: Device) -> Result:
    """Each read is of far more than L2 holds, and evicts the other's data."""
    mode = SampledMode.read({"work": _SAMPLED, "serial": False, "each": True})
    return sample_workloads(sampled_job(mode, {"device": device.ordinal}))


def _sampled(result: Result) -> Iterator[Outcome]:
    for workload, launch in zip_longest(result.workloads, result.ranges[: len(result.workloads)]):
        read, designed = launch.get("dram.read_bytes") if launch else None, workload["read_sectors"] * SECTOR_BYTES
        yield _near(f"sampled: DRAM bytes of a {workload['name']} read", read.median if read else None, designed, 0.02)


# Attribution is first, because its SM partitions must exist before any profiler starts.
EXPERIMENTS = {
    "attribution": Experiment(partial(_beside_one_read, _CHASE, attribution="tag"), _attribution),
    # The victim's first lap misses, and its other two hit.
    "victim-tag": Experiment(
        partial(_beside_one_read, "stream:size=0.05L2,reps=3", gap="200us", attribution="victim-tag"), _victim_tag
    ),
    "why": Experiment(_beside_evictions, _causes),
    "cold": Experiment(_ranges("stream:size=16MiB"), _cold),
    "warm": Experiment(_ranges("stream:size=0.125L2", cache="warm"), partial(_resident, "warm read")),
    "kept": Experiment(
        _ranges("first=stream:size=0.125L2,buffer=x", "second=stream:buffer=x", each=True),
        partial(_resident, "next kernel"),
    ),
    **{
        f"fetch-{size}": Experiment(_ranges("stride:size=256MiB", fetch_granularity=size), partial(_granularity, size))
        for size in GRANULARITIES
    },
    "host-copy": Experiment(_ranges("upload:size=0.0625L2,buffer=x", "stream:buffer=x", each=True), _host_copy),
    "bypass": Experiment(
        _ranges(*(f"stream:size=16KiB,blocks=1,reps={_LAPS},l1={switch}" for switch in ("off", "on")), each=True),
        _bypass,
    ),
    "capacity": Experiment(_ranges("stream", cache="warm", sweep="size=0.125L2..1.25L2+0.125L2"), _capacity),
    "sampled": Experiment(_sampled_reads, _sampled),
}
