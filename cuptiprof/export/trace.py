"""A timeline in the Chrome trace format, which Perfetto opens."""

from __future__ import annotations

import json
from typing import Any

from cuptiprof.analysis.rates import signals
from cuptiprof.errors import InputError
from cuptiprof.result import Result


def to_trace(results: dict[str, Result]) -> str:
    """Each result is a process, with a track for each grid and each metric."""
    events: list[dict[str, Any]] = []
    for process, (name, result) in enumerate(results.items(), 1):
        if not (timeline := result.timeline) or not timeline.start_ns:
            raise InputError(
                f"{name} has no timeline, so there is nothing to trace. Record one with `cuptiprof timeline`."
            )
        origin = timeline.start_ns[0]  # viewers drop events at negative times
        title = f"{name}: {result.environment.get('gpu', 'GPU')} (counters cover the whole GPU)"
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}})
        grids = {grid: number for number, grid in enumerate(dict.fromkeys(each.grid for each in timeline.launches), 1)}
        events += (
            {"ph": "M", "name": "thread_name", "pid": process, "tid": number, "args": {"name": grid}}
            for grid, number in grids.items()
        )
        events += (
            {
                "ph": "X", "name": each.kernel, "pid": process, "tid": grids[each.grid],
                "ts": (each.start_ns - origin) / 1e3, "dur": (each.end_ns - each.start_ns) / 1e3,
            }
            for each in timeline.launches
        )  # fmt: skip
        events += (
            {"ph": "C", "name": signal.name, "pid": process, "ts": (start - origin) / 1e3, "args": {signal.unit: value}}
            for signal in signals(timeline)
            for start, value in zip(timeline.start_ns, signal.values, strict=True)
            if value is not None
        )
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}, allow_nan=False)
