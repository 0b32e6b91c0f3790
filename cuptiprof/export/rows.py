"""A result as flat rows, and as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from cuptiprof.analysis.contention import ENEMY, VICTIM
from cuptiprof.analysis.range_view import values_of
from cuptiprof.errors import printable
from cuptiprof.result import Finding, Grid, Range, Result, SharingPlan, Timeline, Value

_OF_A_LINE = ("samples", "sectors", "ideal_sectors", "wavefronts", "ideal_wavefronts", "local_sectors")
_FORMULA_STARTS = ("=", "+", "-", "@")


def flatten(result: Result) -> Iterator[dict[str, Any]]:
    """A row for each metric of each range and grid, and for each time, line, cause, finding, plan and sample."""
    axes = list(dict.fromkeys(name for each in result.ranges for name in each.point))
    for each in result.ranges:
        who = _process_columns(each)
        key = key_columns(each, axes)
        yield from ({**key, **_row(*found), **who} for found in values_of(each))
        for grid in each.grids if len(each.grids) > 1 else ():
            yield {**key, **_row(grid.name, "overlap", Value((grid.overlap,), "", "derived")), **who}
        yield from ({**key, **row, **who} for grid in each.grids for row in _line_rows(grid))
        for cause in each.causes:
            yield {**key, **_row(VICTIM, f"cause.{cause.cause}_ns", Value(cause.ns.samples, "nanosecond", "derived"))}
        for finding in each.findings:
            yield {**key, **_finding_row(finding), **who}
    yield from ({"range": None, **_finding_row(finding)} for finding in result.omissions)
    yield from (row for plan in result.plans for row in _plan_rows(plan))
    if not (timeline := result.timeline):
        return
    for name, value in timeline.metrics.items():
        for number, (start, end, sample) in enumerate(
            zip(timeline.start_ns, timeline.end_ns, value.samples, strict=False)
        ):
            row = _row(None, name, replace(value, samples=(sample,)))
            yield {"range": "sample", "occurrence": number, **row, "start_ns": start, "end_ns": end}


def sample_rows(timeline: Timeline, began: float) -> Iterator[dict[str, Any]]:
    """A row for each sample, and a column for each metric. `began` is time 0, in seconds since 1970."""
    for number, (start, end) in enumerate(zip(timeline.start_ns, timeline.end_ns, strict=True)):
        ended = datetime.fromtimestamp(began + end / 1e9, timezone.utc).isoformat(timespec="milliseconds")
        values = {
            name: _cell(each.samples[number] if each.samples else None) for name, each in timeline.metrics.items()
        }
        yield {"time": ended, "start_ns": start, "end_ns": end, **values}


def _line_rows(grid: Grid) -> Iterator[dict[str, Any]]:
    for line in grid.lines:
        counts = {kind: getattr(line, kind) for kind in _OF_A_LINE} | {f"stall.{k}": v for k, v in line.stalls.items()}
        for name, count in counts.items():
            if count is not None:
                yield {**_row(grid.name, f"line.{name}", Value((count,))), "place": line.place, "source": line.text}


def _plan_rows(plan: SharingPlan) -> Iterator[dict[str, Any]]:
    columns = {"victim_sms": plan.victim_sms, "enemy_sms": plan.enemy_sms, "recommended": plan.recommended}
    for grid, name, value in (
        (VICTIM, "slowdown", Value((plan.victim_slowdown,), "", "derived")),
        (ENEMY, "slowdown", Value((plan.enemy_slowdown,), "", "derived")),
        (None, "makespan_ns", Value(plan.makespan_ns.samples, "nanosecond")),
    ):
        yield {"range": plan.plan, **_row(grid, name, value), **columns}


def key_columns(each: Range, axes: Iterable[str]) -> dict[str, Any]:
    points = {f"sweep.{axis}": each.point.get(axis) for axis in axes}
    return {"range": "/".join(each.path or (each.name,)), "occurrence": each.occurrence, **points}


def _process_columns(each: Range) -> dict[str, Any]:
    return {"pid": each.process.pid, "rank": each.process.rank, "device": each.process.device} if each.process else {}


def _finding_row(finding: Finding) -> dict[str, Any]:
    return {**_row(None, finding.code, Value()), "kind": finding.level, "note": finding.message}


def _row(grid: str | None, metric: str, value: Value) -> dict[str, Any]:
    return {
        "grid": grid,
        "metric": metric,
        "unit": value.unit,
        "kind": value.kind,
        "median": value.median,
        "min": value.min,
        "max": value.max,
        "samples": len(value.values),
        "note": value.reason,
    }


def to_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    table = list(rows)
    columns = list(dict.fromkeys(name for row in table for name in row)) or ["range", *_row(None, "", Value())]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in table)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return as_text(value) if isinstance(value, str) else value


def as_text(value: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
