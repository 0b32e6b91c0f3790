"""A result as flat rows, and as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cuptiprof.render.document import printable
from cuptiprof.result import Range, Result, Samples, Value

_FORMULA_STARTS = ("=", "+", "-", "@")


def flatten(result: Result) -> Iterator[dict[str, Any]]:
    """A row for each metric of each range and grid, for each time, and for each finding."""
    axes = list(dict.fromkeys(name for each in result.ranges for name in each.point))
    for each in result.ranges:
        key = {
            "range": "/".join(each.path or (each.name,)),
            "occurrence": each.occurrence,
            **{f"sweep.{axis}": each.point.get(axis) for axis in axes},
        }
        for grid, metric, value in _values(each):
            yield {**key, **_row(grid, metric, value)}
        for finding in each.findings:
            yield {**key, **_row(None, finding.code, Value()), "kind": finding.level, "note": finding.message}


def _values(each: Range) -> Iterator[tuple[str | None, str, Value]]:
    yield from ((None, name, value) for name, value in each.metrics.items())
    yield None, "span_ns", _time(each.span_ns)
    for grid in each.grids:
        yield from ((grid.name, name, value) for name, value in grid.metrics.items())
        yield grid.name, "duration_ns", _time(grid.duration_ns)
        if len(each.grids) > 1:
            yield grid.name, "overlap", Value((grid.overlap,), "", "derived")


def _time(times: Samples) -> Value:
    return Value(times.samples, "nanosecond")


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
    columns = list(dict.fromkeys(name for row in table for name in row)) or [
        "range",
        *_row(None, "", Value()),
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in table)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
