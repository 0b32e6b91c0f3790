"""A view by kernel, owner, range, gap or overlap as JSON data, and as flat rows. Names are whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cuptiprof.analysis import views
from cuptiprof.result import Result

_PREFIXES = {
    "time_by_bound": "time_by_bound.",
    "loads": "load_pct.",
    "metrics": "",
    "uncertainty": "uncertainty.",
}  # of the mappings that get columns


def as_data(result: Result, by: str, *, full: bool = False) -> dict[str, Any]:
    data: dict[str, Any] = {f"{by}s": [dict(row) for row in views.rows_of(result, by, full=full)]}
    if by == "kernel":
        step = views.step(result)
        data["step"] = step and dict(step)
        data["advice"] = [*map(dict, views.advice(result))]
    return data


def flatten(result: Result, by: str, *, full: bool = False) -> Iterator[dict[str, Any]]:
    """A column for each load, metric and uncertainty. The FLOPs of each precision are among the metrics."""
    for row in map(dict, views.rows_of(result, by, full=full)):
        plain = {key: value for key, value in row.items() if not isinstance(value, dict)}
        plain |= {key: "; ".join(value) for key, value in plain.items() if isinstance(value, tuple)}
        yield plain | {
            prefix + key: value for name, prefix in _PREFIXES.items() for key, value in row.get(name, {}).items()
        }
