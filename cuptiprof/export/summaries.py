"""A summary by kernel or by range as JSON data, and as flat rows. Names are whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cuptiprof.analysis.kernel_summary import summarize
from cuptiprof.result import Result


def as_data(result: Result, by: str) -> dict[str, Any]:
    return {f"{by}s": [dict(row) for row in summarize(result, by)]}


def flatten(result: Result, by: str) -> Iterator[dict[str, Any]]:
    """A column for each load and each metric. The FLOPs of each precision are among the metrics."""
    for row in summarize(result, by):
        plain = {key: value for key, value in dict(row).items() if not isinstance(value, dict)}
        loads = {f"load_pct.{part}": load for part, load in row.loads.items()}
        yield {**plain, **loads, **row.metrics}
