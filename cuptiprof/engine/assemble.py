"""Builds a result's ranges from counter values and activity records."""

from __future__ import annotations

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cuptiprof.analysis.intervals import Span, busy_time, shared_time
from cuptiprof.cupti.records import Activity
from cuptiprof.engine import steady_hits
from cuptiprof.engine.collectors.probes import Observed
from cuptiprof.engine.grids import GridInfo, Ready, Run
from cuptiprof.engine.halves import Launch, without_moves
from cuptiprof.engine.lines import with_lines
from cuptiprof.formulas import FP16_FLOPS, RANGE_TIME, READS_BESIDE_HITS, time_exponent
from cuptiprof.launch_metrics import launch_value
from cuptiprof.metrics.plan import Metric, Plan
from cuptiprof.names.demangle import demangle, plain_name
from cuptiprof.result import GRAPH, NO_REQUESTS, UNDEFINED, Grid, Point, Range, Samples, Value
from cuptiprof.result.graph_counts import without_false_zeros
from cuptiprof.result.owners import Owner

Counts = Mapping[str, float]  # one repeat's counter values. NaN where there is none
NOT_RETURNED = "CUPTI returned no value; under MIG, units shared with other instances cannot be read"
_NO_KERNEL_TIME = "it is taken over the time in which kernels ran, and none was recorded"
_NO_LAUNCH = "it belongs to the launch of one kernel, and is not known for this work"


@dataclass
class Measured:
    """All that was gathered for one range."""

    path: tuple[str, ...]
    grids: Sequence[GridInfo]
    point: Point = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)
    counts: list[Counts] = field(default_factory=list)  # one a repeat
    runs: list[Run] = field(default_factory=list)  # one a replay, pass after pass
    missing: str = NOT_RETURNED  # the reason for a NaN
    observed: Observed | None = None  # with `--source`
    owner: Owner | None = None
    order: int = 0  # the log's number for it, if it got one when it began


def assemble(measured: Measured, plan: Plan) -> Range:
    each = without_lines(measured, plan)
    return with_lines(each, measured.observed) if measured.observed else each


def without_lines(measured: Measured, plan: Plan) -> Range:
    """Its counts and times, for which no line table or source file is read."""
    evidence = dict(measured.evidence)
    if any(info.timed_by_counter for info in measured.grids):
        measured = _timed_by_counter(measured)
    elif RANGE_TIME in plan.units and not plan.chip.sampling and measured.counts:
        measured, evidence["over_ns"] = _over_kernel_time(measured)
    units = plan.units
    if plan.steadies_hits:
        measured, units = _with_reads_beside_hits(measured), {**units, READS_BESIDE_HITS: "sector"}
    if escaped := [info.name for info in measured.grids if any(run.escaped.get(info.name) for run in measured.runs)]:
        evidence["escaped"] = escaped
    if elsewhere := dict.fromkeys(kernel for run in measured.runs for kernel in run.elsewhere):
        evidence["elsewhere"] = [plain_name(kernel) for kernel in elsewhere]
    extents = [_extent(run.all_records()) for run in measured.runs]
    grids = [_grid(measured, info, extents) for info in measured.grids]
    metrics = {
        metric.name: _launch_value(metric, grids[0]) if metric.of_launch else _value(metric, measured)
        for metric in plan.metrics
    }
    counts = {name: _value(Metric(name, unit), measured) for name, unit in units.items() if name not in metrics}
    if len(grids) == 1 and not grids[0].duration_ns.values and not grids[0].kernels:
        grids = []
    if [info.name for info in measured.grids] == [GRAPH]:
        grids += _kernels_of_graph(measured, extents)
    each = Range(
        name=measured.path[-1],
        path=measured.path,
        point=dict(measured.point),
        span_ns=Samples(tuple(extent and extent[1] - extent[0] for extent in extents)),
        metrics=metrics,
        counts=counts,
        grids=tuple(grids),
        evidence=evidence,
        owner=measured.owner,
    )
    return without_false_zeros(each)


def in_pass_order(runs: Sequence[Run], repeats: int) -> list[Run]:
    """From repeat after repeat to pass after pass."""
    passes = len(runs) // max(repeats, 1)  # those that were timed
    return [run for first in range(passes) for run in runs[first::passes]]


def _timed_by_counter(measured: Measured) -> Measured:
    """With a run for each repeat that lasts as long as the range did. A record adds only the launch's facts."""
    [info] = measured.grids
    traced = [record for run in measured.runs[-1:] for record in run.all_records() if record.name]
    record = traced[-1] if traced else Activity(0, 0, 0, info.facts["symbol"])
    durations = [counts[RANGE_TIME] for counts in measured.counts]
    runs = [Run({info.name: [] if math.isnan(ns) else [record._replace(start=0, end=round(ns))]}) for ns in durations]
    return replace(measured, runs=runs)


def _with_reads_beside_hits(measured: Measured) -> Measured:
    """Only a trace, or a range that is one kernel, shows that nothing was copied. A migration is a copy too."""
    records = [record for run in measured.runs for record in run.all_records()]
    is_kernels = all(info.timed_by_counter for info in measured.grids) or (
        records and all(each.shape for each in records)
    )
    reads = partial(
        steady_hits.reads_beside_hits, may_have_copies=not is_kernels or "migrated_bytes" in measured.evidence
    )
    return replace(measured, counts=[{**counts, READS_BESIDE_HITS: reads(counts)} for counts in measured.counts])


def _kernels_of_graph(measured: Measured, range_extents: Sequence[Span | None]) -> list[Grid]:
    """A grid for each kernel that a graph ran. Across replays, each is known by its name and its place among those."""
    runs, infos = [], {}
    for run in measured.runs:
        seen: Counter[str] = Counter()
        records: dict[str, list[Activity]] = defaultdict(list)
        for record in (each for each in run.all_records() if each.shape and each.name):
            kernel = plain_name(record.name)
            seen[kernel] += 1
            name = kernel if seen[kernel] == 1 else f"{kernel} #{seen[kernel]}"
            records[name].append(record)
            infos[name] = GridInfo(name, facts={**launch_facts(record.name, record.shape), "kernel": kernel})
        runs.append(records)
    return [
        _grid(replace(measured, runs=[Run({name: records[name]}) for records in runs]), info, range_extents)
        for name, info in infos.items()
    ]


def launch_facts(symbol: str, shape: Sequence[int]) -> dict[str, Any]:
    return {"symbol": symbol, "grid": list(shape[:3]), "block": list(shape[3:])}


def _over_kernel_time(measured: Measured) -> tuple[Measured, float | None]:
    """The counts as if the range had lasted only while its kernels ran, and the median of that time.

    The hardware's own duration runs from push to pop, so most of it can be the host's.
    """
    repeats = len(measured.counts)
    busy = [busy_time(_spans(run.all_records())) or None for run in measured.runs]
    kernel_ns = [Samples(tuple(busy[repeat::repeats])).median for repeat in range(repeats)]
    scaled = []
    for counts, nanoseconds in zip(measured.counts, kernel_ns, strict=True):
        share = nanoseconds / counts[RANGE_TIME] if nanoseconds and counts[RANGE_TIME] else math.nan
        scaled.append({name: value * share ** time_exponent(name) for name, value in counts.items()})
    missing = _NO_KERNEL_TIME if None in kernel_ns else measured.missing
    return replace(measured, counts=list(scaled), missing=missing), Samples(tuple(kernel_ns)).median


def _value(metric: Metric, measured: Measured) -> Value:
    formula = metric.formula
    if metric.unavailable:
        return Value((), metric.unit, "derived", metric.unavailable)
    repeats = measured.counts
    if metric.name == FP16_FLOPS:
        launches = _launches(measured)
        repeats = [without_moves(counts, launches) for counts in repeats]
    raw = [formula.evaluate(counts) if formula else counts[metric.name] for counts in repeats]
    samples = tuple(None if value is None or not math.isfinite(value) else value for value in raw)
    reason = code = None
    if None in raw:
        reason, code = NO_REQUESTS, UNDEFINED
    elif None in samples or not samples:
        reason = measured.missing
    if formula and formula.error:
        return Value(samples, metric.unit, "estimate", reason or formula.error, code)
    return Value(samples, metric.unit, "derived" if formula else "measured", reason, code)


def _launches(measured: Measured) -> list[Launch]:
    """Returns the kernels of one run of the range."""
    if len(measured.grids) == 1 and "symbol" in (facts := measured.grids[0].facts):
        return [(facts["symbol"], facts["grid"] + facts["block"])]
    return [(each.name, each.shape) for run in measured.runs[-1:] for each in run.all_records() if each.shape]


def _launch_value(metric: Metric, grid: Grid) -> Value:
    value = launch_value(metric.name, grid.facts)
    return Value((value,), metric.unit, "derived", _NO_LAUNCH if value is None else None)


def _grid(measured: Measured, info: GridInfo, range_extents: Sequence[Span | None]) -> Grid:
    own = [run.records[info.name] for run in measured.runs]
    durations = [busy_time(_spans(records)) if records else None for records in own]
    overlaps = [
        _time_in_company(run, info.name) / busy for run, busy in zip(measured.runs, durations, strict=True) if busy
    ]
    starts: list[int | None] = []
    ends: list[int | None] = []
    for extent, whole in zip(map(_extent, own), range_extents, strict=True):
        origin = whole[0] if whole else 0
        starts.append(extent and extent[0] - origin)
        ends.append(extent and extent[1] - origin)
    passes = _names_by_pass(own, repeat=len(measured.counts) or 1)
    symbols = [info.kernel] if info.kernel else dict.fromkeys(name for names in passes for name in names)
    sm_ids, facts = _sms(info, measured.runs)
    if "symbol" in info.facts and own and own[-1]:
        facts |= _as_it_ran(own[-1][-1])
    latency = partial(_latency, info)
    return Grid(
        name=info.name,
        kernels=tuple(demangle(symbol) for symbol in symbols if symbol),
        duration_ns=Samples(tuple(durations)),
        start_ns=tuple(starts),
        end_ns=tuple(ends),
        overlap=min(overlaps, default=None),
        sm_ids=sm_ids,
        fingerprints=tuple(map(_fingerprint, passes)),
        facts=facts,
        latency_ns=Samples(tuple(map(latency, measured.runs, starts, ends))),
    )


def _as_it_ran(record: Activity) -> dict[str, int]:
    found = {"context": record.context, "stream": record.stream}
    found |= {"shared_config_bytes": record.shared_bytes or None, "registers": record.registers}
    return {key: int(value) for key, value in found.items() if value is not None}


def _latency(info: GridInfo, run: Run, start: int | None, end: int | None) -> int | None:
    """`start` and `end` count from the range's first kernel."""
    if start is None or end is None or info.ready is Ready.UNKNOWN:
        return None
    if info.ready is Ready.WITH_RANGE:
        return end
    return run.stopwatch_ns.get(info.name, end - start)


def _sms(info: GridInfo, runs: Sequence[Run]) -> tuple[tuple[int, ...] | None, dict[str, Any]]:
    """The SMs that the grid's kernels had, and its facts. A partition is claimed only if they kept to it."""
    escaped = {run.escaped.get(info.name) for run in runs}
    if not info.may_escape or escaped == {False}:
        return info.sm_ids, dict(info.facts)
    if True in escaped and info.stream:
        count = info.stream.gpu_sm_count
        return tuple(range(count)), {**info.facts, "sms_granted": count}
    return None, {key: value for key, value in info.facts.items() if key != "sms_granted"}


def _spans(records: Iterable[Activity]) -> list[Span]:
    return [(record.start, record.end) for record in records]


def _extent(records: Iterable[Activity]) -> Span | None:
    """From the first start to the last end."""
    spans = _spans(records)
    return (min(start for start, _ in spans), max(end for _, end in spans)) if spans else None


def _time_in_company(run: Run, name: str) -> int:
    others = [record for other, records in run.records.items() if other != name for record in records]
    return shared_time(_spans(run.records[name]), _spans(others)) if others else 0


def _names_by_pass(replays: Sequence[Sequence[Activity]], repeat: int) -> list[list[str]]:
    passes = (replays[first : first + repeat] for first in range(0, len(replays), repeat))
    return [[record.name for records in one for record in records] for one in passes]


def _fingerprint(names: Sequence[str]) -> str:
    digest = zlib.crc32(" ".join(sorted(names)).encode())
    return f"{len(names)}:{digest:08x}"
