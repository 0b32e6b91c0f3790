"""A timeline or a traced program in the Chrome trace format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from cuptiprof.analysis.rates import signals
from cuptiprof.errors import InputError
from cuptiprof.result import Result, Timeline


def to_trace(results: dict[str, Result]) -> str:
    """Each result has one process of the trace, or one for each of its own."""
    events: list[dict[str, Any]] = []
    for name, result in results.items():
        process = events[-1]["pid"] + 1 if events else 1
        if result.timeline and result.timeline.start_ns:
            title = f"{name}: {result.environment.get('gpu', 'GPU')} (counters cover the whole GPU)"
            events += _timeline_events(title, result.timeline, process)
        elif result.events and not result.events.has_repeats:
            from cuptiprof.export.program_trace import program_events  # which loads numpy

            events += program_events(name, result.events, process)
        elif result.ranges:
            raise InputError(
                f"{name} has no timeline, so there is nothing to trace. Record one with `cuptiprof timeline`, or with "
                "`cuptiprof run` and no option that asks for exact counters."
            )
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}, allow_nan=False, separators=(",", ":"))


def _timeline_events(title: str, timeline: Timeline, process: int) -> Iterator[dict[str, Any]]:
    """Yields a track for each grid and each metric."""
    origin = timeline.start_ns[0]  # viewers drop events at negative times
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}}
    grids = {grid: number for number, grid in enumerate(dict.fromkeys(each.grid for each in timeline.launches), 1)}
    for grid, number in grids.items():
        yield {"ph": "M", "name": "thread_name", "pid": process, "tid": number, "args": {"name": grid}}
    for each in timeline.launches:
        times = {"ts": (each.start_ns - origin) / 1e3, "dur": (each.end_ns - each.start_ns) / 1e3}
        yield {"ph": "X", "name": each.kernel, "pid": process, "tid": grids[each.grid], **times}
    yield from (
        {"ph": "C", "name": signal.name, "pid": process, "ts": (start - origin) / 1e3, "args": {signal.unit: value}}
        for signal in signals(timeline)
        for start, value in zip(timeline.start_ns, signal.values, strict=True)
        if value is not None
    )
