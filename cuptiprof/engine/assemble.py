"""Builds a result's ranges from counter values and activity records."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cuptiprof.analysis.intervals import busy_time, shared_time
from cuptiprof.binaries.signature import demangle
from cuptiprof.engine.clock import GridInfo, Run
from cuptiprof.metrics.plan import Metric, Plan
from cuptiprof.result import NO_REQUESTS, UNDEFINED, Grid, Point, Range, Samples, Value

Counts = Mapping[str, float]  # one repeat's counter values. NaN where there is none
NOT_RETURNED = "CUPTI returned no value; under MIG, units shared with other instances cannot be read"


@dataclass
class Measured:
    """All that was gathered for one range."""

    path: tuple[str, ...]
    lanes: Sequence[GridInfo]
    point: Point = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)
    counts: list[Counts] = field(default_factory=list)  # one a repeat
    runs: list[Run] = field(default_factory=list)  # one a replay, pass after pass
    missing: str = NOT_RETURNED  # the reason for a NaN


def assemble(measured: Measured, plan: Plan) -> Range:
    metrics = {metric.name: _value(metric, measured) for metric in plan.metrics}
    counts = {name: _value(Metric(name, unit), measured) for name, unit in plan.units.items() if name not in metrics}
    origins = [min((each.start for lane in run for each in lane), default=None) for run in measured.runs]
    ends = [max((each.end for lane in run for each in lane), default=None) for run in measured.runs]
    grids = (_grid(measured, index, origins) for index in range(len(measured.lanes)))
    return Range(
        name=measured.path[-1],
        path=measured.path,
        point=dict(measured.point),
        span_ns=Samples(tuple(map(_since, ends, origins))),
        metrics=metrics,
        counts=counts,
        grids=tuple(grid for grid in grids if grid.duration_ns.values or grid.kernels or len(measured.lanes) > 1),
        evidence=measured.evidence,
    )


def _value(metric: Metric, measured: Measured) -> Value:
    formula = metric.formula
    if metric.unavailable:
        return Value((), metric.unit, "derived", metric.unavailable)
    raw = [formula.evaluate(counts) if formula else counts[metric.name] for counts in measured.counts]
    samples = tuple(None if value is None or not math.isfinite(value) else value for value in raw)
    reason = code = None
    if None in raw:
        reason, code = NO_REQUESTS, UNDEFINED
    elif None in samples:
        reason = measured.missing
    if formula and formula.error:
        return Value(samples, metric.unit, "estimate", reason or formula.error, code)
    return Value(samples, metric.unit, "derived" if formula else "measured", reason, code)


def _since(time: int | None, origin: int | None) -> int | None:
    return None if time is None or origin is None else time - origin


def _grid(measured: Measured, index: int, origins: list[int | None]) -> Grid:
    lane = measured.lanes[index]
    own = [run[index] for run in measured.runs]
    durations, overlaps = [], []
    for run, records in zip(measured.runs, own, strict=True):
        spans = [(each.start, each.end) for each in records]
        others = [(each.start, each.end) for other in run if other is not records for each in other]
        durations.append(busy := busy_time(spans) if spans else None)
        if busy:
            overlaps.append(shared_time(spans, others) / busy if others else 0.0)
    repeat = len(measured.counts) or 1
    passes = [[each.name for records in own[at : at + repeat] for each in records] for at in range(0, len(own), repeat)]
    symbols = [lane.kernel] if lane.kernel else dict.fromkeys(name for names in passes for name in names)
    return Grid(
        name=lane.name,
        kernels=tuple(demangle(name) for name in symbols if name),
        duration_ns=Samples(tuple(durations)),
        start_ns=tuple(map(_since, (min((each.start for each in run), default=None) for run in own), origins)),
        end_ns=tuple(map(_since, (max((each.end for each in run), default=None) for run in own), origins)),
        overlap=min(overlaps, default=None),
        sm_ids=lane.sm_ids,
        fingerprints=tuple(f"{len(names)}:{zlib.crc32(' '.join(sorted(names)).encode()):08x}" for names in passes),
        facts=dict(lane.facts),
    )
