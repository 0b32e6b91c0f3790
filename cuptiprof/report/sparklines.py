"""A timeline in the terminal."""

from __future__ import annotations

import math
from collections.abc import Iterator

from cuptiprof.analysis.rates import signals, thinned
from cuptiprof.report import cells
from cuptiprof.report.document import Block, Table, Text
from cuptiprof.result import Timeline
from cuptiprof.units import format_time

_WIDTH = 52
_LEVELS = " \u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_RUNNING = "\u2501"


def caption(timeline: Timeline) -> Text:
    count, interval = cells.plural(len(timeline.start_ns), "sample"), format_time(timeline.interval_ns)
    return Text(f"{count}, {interval} each. Samples cover the whole GPU, other processes included.", quiet=True)


def describe(timeline: Timeline) -> Iterator[Block]:
    if not timeline.start_ns:
        return
    found, rows = signals(timeline), []
    peaks = [max(each for each in signal.values if each is not None) for signal in found]
    dram = max((peak for signal, peak in zip(found, peaks, strict=True) if signal.dram), default=0)
    for signal, peak in zip(found, peaks, strict=True):
        # On a scale of their own, a few stray writes would look like traffic.
        top = 100 if signal.unit == "percent" else dram if signal.dram else peak
        levels = (round(8 * (value or 0) / top) if top > 0 else 0 for value in thinned(signal, timeline, _WIDTH))
        line = "".join(_LEVELS[min(max(level, 0), 8)] for level in levels)
        rows.append((signal.name, line, cells.format_for(signal.unit)(peak)))
    first, last = timeline.start_ns[0], timeline.end_ns[-1]
    lanes: dict[str, list[str]] = {}
    for launch in timeline.launches:
        start, end = (_WIDTH * (time - first) / max(last - first, 1) for time in (launch.start_ns, launch.end_ns))
        lane = lanes.setdefault(launch.grid, [" "] * _WIDTH)
        for index in range(max(int(start), 0), min(max(math.ceil(end), int(start) + 1), _WIDTH)):
            lane[index] = _RUNNING
    rows += [(name, "".join(lane), "") for name, lane in lanes.items()]
    left = format_time(first)
    yield Table(("", left + format_time(last).rjust(_WIDTH - len(left)), "peak"), rows, "ll")
    yield caption(timeline)
