"""A traced program's events for Perfetto: steps, ranges, streams, the host's calls, and counters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy

from cuptiprof.analysis.cover import one_after_another
from cuptiprof.analysis.program.lanes import Lane, lanes
from cuptiprof.names.demangle import plain_name
from cuptiprof.report import processes
from cuptiprof.result.events import Events, Table
from cuptiprof.result.tables import (
    CALL,
    COPY,
    FILL,
    GPU,
    NOT_SAMPLED,
    RANGE,
    UNTRACED,
    Label,
    Numbers,
    Rows,
    ends,
    with_label,
)

Event = dict[str, Any]
_TRACKS = {RANGE: "ranges, level {}", COPY: "stream {}", FILL: "stream {}", CALL: "host thread {}", UNTRACED: "steps"}
# Each counter's track, with what turns its amount in a nanosecond into the unit.
_COUNTERS = {
    "dram_read_bytes": ("DRAM reads", "GB/s", 1),
    "dram_write_bytes": ("DRAM writes", "GB/s", 1),
    "l2_bytes": ("L2 traffic", "GB/s", 1),
    "active_ns": ("SMs active", "%", 100),
    "tensor_ns": ("tensor cores", "%", 100),
    "issue_ns": ("instruction issue", "%", 100),
    "cycles": ("clock", "MHz", 1000),
}
_BREAK_NS = 1000  # between two samples, from which nothing is known of the time in between


def program_events(name: str, events: Events, first_pid: int) -> Iterator[Event]:
    """Each process on each GPU is a process of the trace. Time 0 is the first thing that any of them did."""
    tables = (events.activity, events.spans, events.samples)
    origin = min(int(rows["start_ns"].min()) for rows in tables if len(rows))
    for pid, lane in enumerate(lanes(events), first_pid):
        device = f" on GPU {lane.process.device}" if lane.process else ""
        title = f"{name}: {processes.called(lane.process)}{device}".removesuffix(": ")
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": title}}
        yield from ({**each, "pid": pid} for each in _slices(lane, events, origin))
        samples = with_label(events.samples, events.labels, Label(GPU, "counters", lane.process).__eq__)
        yield from ({**each, "pid": pid} for each in _counters(samples, origin))


def _slices(lane: Lane, events: Events, origin: int) -> Iterator[Event]:
    """Perfetto drops a slice that partly overlaps another on its track, so one that waited starts after that."""
    steps, launches, spans = lane.steps, lane.launches, lane.spans_of(lambda label: label.kind in _TRACKS)
    step_starts, step_ends = steps or (numpy.empty(0, numpy.int64),) * 2
    labels = [events.labels[number] for number in spans["label"].tolist()]
    kernels = [(plain_name(each.symbol), {"grid": each.grid, "block": each.block}) for each in events.kernels]
    described: Sequence[tuple[str, Mapping[str, Any]]] = [
        *((f"step {number}", {}) for number in range(1, len(step_starts) + 1)),
        *(
            (each.name, {"bytes": size} if size else {})
            for each, size in zip(labels, spans["bytes"].tolist(), strict=True)
        ),
        *(kernels[number] for number in launches["kernel"].tolist()),
    ]
    tracks = Table[str]()
    numbers = tracks.numbers(
        [
            *["steps"] * len(step_starts),
            *(_TRACKS[each.kind].format(at) for each, at in zip(labels, spans["lane"].tolist(), strict=True)),
            *(f"stream {stream}" for stream in launches["stream"].tolist()),
        ]
    )
    stops = numpy.concatenate([step_ends, ends(spans), ends(launches)])
    starts = one_after_another(
        numpy.concatenate([step_starts, spans["start_ns"], launches["start_ns"]]), stops, numbers
    )
    for number, track in enumerate(tracks, 1):
        yield {"ph": "M", "name": "thread_name", "tid": number, "args": {"name": track}}
    times = zip(_microseconds(starts - origin), _microseconds(stops - starts), strict=True)
    for (name, arguments), number, (start, length) in zip(described, numbers.tolist(), times, strict=True):
        yield {"ph": "X", "name": name, "tid": number + 1, "ts": start, "dur": length, "args": arguments}


def _counters(samples: Rows, origin: int) -> Iterator[Event]:
    """A viewer holds a counter at its last value, so each falls to 0 where there is no sample."""
    is_last = numpy.append(samples["start_ns"][1:] - ends(samples)[:-1] > _BREAK_NS, True)[: len(samples)]
    times = _microseconds(numpy.concatenate([samples["start_ns"], ends(samples)[is_last]]) - origin)
    for column, (name, unit, scale) in _COUNTERS.items():
        if (samples[column] != NOT_SAMPLED).all():
            values = (scale * samples[column] / numpy.maximum(samples["duration_ns"], 1)).round(1).tolist()
            for time, value in sorted(zip(times, values + [0] * int(is_last.sum()), strict=True)):
                yield {"ph": "C", "name": f"{name}, where sampled", "ts": time, "args": {unit: value}}


def _microseconds(nanoseconds: Numbers) -> list[float]:
    return list((nanoseconds / 1e3).tolist())
