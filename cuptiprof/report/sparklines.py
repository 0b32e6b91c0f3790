"""A timeline in the terminal."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from cuptiprof.analysis.rates import Signal, signals, thinned
from cuptiprof.report import cells
from cuptiprof.report.document import Block, Table, Text
from cuptiprof.result import Timeline
from cuptiprof.units import format_time

_WIDTH = 52
_FIGURE_WIDTH = 12
_LEVELS = " \u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_RUNNING = "\u2501"


def caption(timeline: Timeline) -> Text:
    count, interval = cells.plural(len(timeline.start_ns), "sample"), format_time(timeline.interval_ns)
    return Text(f"{count}, {interval} each. Samples cover the whole GPU, other processes included.", quiet=True)


def describe(timeline: Timeline, *, watched: bool = False) -> Iterator[Block]:
    """A `watched` timeline is of other processes, where the mean says more than the peak."""
    if timeline.start_ns:
        yield _table(timeline, ["mean", "peak"] if watched else ["peak"])
        yield caption(timeline)


def describe_live(recent: Timeline, duration_ns: int) -> Iterator[Block]:
    if recent.start_ns:
        yield _table(recent, ["now", "peak"])
    yield Text(f"Sampling the whole GPU for {format_time(duration_ns)}. Ctrl-C ends it early.", quiet=True)


def _figures(signal: Signal, timeline: Timeline) -> dict[str, float | None]:
    peak = max(each for each in signal.values if each is not None)
    return {"now": signal.values[-1], "mean": thinned(signal, timeline, 1)[0], "peak": peak}


def _table(timeline: Timeline, columns: Sequence[str]) -> Table:
    width = _WIDTH - _FIGURE_WIDTH * (len(columns) - 1)
    found, rows = signals(timeline), []
    figures = [_figures(signal, timeline) for signal in found]
    dram = max((each["peak"] or 0 for signal, each in zip(found, figures, strict=True) if signal.dram), default=0)
    for signal, own in zip(found, figures, strict=True):
        # On a scale of their own, a few stray writes would look like traffic.
        top = 100 if signal.unit == "percent" else dram if signal.dram else own["peak"] or 0
        levels = (round(8 * (value or 0) / top) if top > 0 else 0 for value in thinned(signal, timeline, width))
        line = "".join(_LEVELS[min(max(level, 0), 8)] for level in levels)
        shown = (cells.number(own[name], cells.format_for(signal.unit)) for name in columns)
        rows.append((signal.name, line, *shown))
    rows += [(name, lane, *[""] * len(columns)) for name, lane in _lanes(timeline, width).items()]
    left, right = format_time(timeline.start_ns[0]), format_time(timeline.end_ns[-1])
    return Table(("", left + right.rjust(width - len(left)), *columns), rows, "ll")


def _lanes(timeline: Timeline, width: int) -> dict[str, str]:
    first, last = timeline.start_ns[0], timeline.end_ns[-1]
    lanes: dict[str, list[str]] = {}
    for launch in timeline.launches:
        start, end = (width * (time - first) / max(last - first, 1) for time in (launch.start_ns, launch.end_ns))
        lane = lanes.setdefault(launch.grid, [" "] * width)
        for index in range(max(int(start), 0), min(max(math.ceil(end), int(start) + 1), width)):
            lane[index] = _RUNNING
    return {name: "".join(lane) for name, lane in lanes.items()}
