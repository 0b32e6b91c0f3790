"""A traced program's events for Perfetto: steps, ranges, modules and ops, streams, the host's calls, and counters."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy

from cuptiprof.analysis.owners import name_of
from cuptiprof.analysis.program.kinds import split_by
from cuptiprof.analysis.program.lanes import Lane, lanes
from cuptiprof.export.trace_scopes import Scopes
from cuptiprof.names.demangle import plain_name
from cuptiprof.report import processes
from cuptiprof.result.events import Events, Table
from cuptiprof.result.owners import Owner
from cuptiprof.result.tables import (
    CALL,
    COPY,
    FILL,
    GPU,
    NOT_SAMPLED,
    RANGE,
    UNTRACED,
    Flags,
    Label,
    Numbers,
    Rows,
    ends,
    has_label,
    with_label,
)

Event = dict[str, Any]
_STEPS = "steps"
_TRACKS = {RANGE: "ranges, level {}", COPY: "stream {}", FILL: "stream {}", CALL: "host thread {}", UNTRACED: _STEPS}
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


class _Batch(NamedTuple):
    """Slices of one track. A head has a slice's name, and its category or its arguments."""

    heads: Sequence[Event]
    starts: Numbers
    stops: Numbers


class _Work(NamedTuple):
    """A lane's steps, spans and launches, as columns."""

    heads: Sequence[Event]
    tracks: Sequence[str]
    track_numbers: Numbers
    starts: Numbers
    stops: Numbers
    owners: Numbers
    has_scopes: Flags  # a copy or a fill with no owner does not end the scope that it lies in


def program_events(name: str, events: Events, first_pid: int) -> Iterator[Event]:
    """Each process on each GPU is a process of the trace. Time 0 is the first thing that any of them did."""
    tables = (events.activity, events.spans, events.samples)
    origin = min(int(rows["start_ns"].min()) for rows in tables if len(rows))
    for pid, lane in enumerate(lanes(events), first_pid):
        device = f" on GPU {lane.process.device}" if lane.process else ""
        title = f"{name}: {processes.called(lane.process)}{device}".removesuffix(": ")
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": title}}
        yield from _slices(lane, events, pid, origin)
        samples = with_label(events.samples, events.labels, Label(GPU, "counters", lane.process).__eq__)
        yield from ({**each, "pid": pid} for each in _counters(samples, origin))


def _slices(lane: Lane, events: Events, pid: int, origin: int) -> Iterator[Event]:
    for tid, (track, batches) in enumerate(_tracks(lane, events), 1):
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track}}
        for heads, starts, stops in batches:
            times = zip(_microseconds(starts - origin), _microseconds(stops - starts), strict=True)
            for head, (start, length) in zip(heads, times, strict=True):
                yield {"ph": "X", "pid": pid, "tid": tid, "ts": start, "dur": length, **head}


def _tracks(lane: Lane, events: Events) -> Iterator[tuple[str, list[_Batch]]]:
    """A stream's track has its kernels, copies and fills. The one before it has their stages, modules and ops."""
    work, scopes = _work(lane, events), Scopes(events.owners)
    # No scope goes on into the next step, or over a part of the run that was not traced.
    breaks = numpy.sort(work.starts[numpy.array([track == _STEPS for track in work.tracks], bool)[work.track_numbers]])
    by_start = numpy.argsort(work.starts, kind="stable")
    for track, own in zip(work.tracks, split_by(by_start, work.track_numbers[by_start]), strict=False):
        # Perfetto drops a slice that partly overlaps another on its track, so one that waited starts after that.
        stops, reached = work.stops[own], numpy.maximum.accumulate(work.stops[own])
        starts = numpy.maximum(work.starts[own], numpy.append(0, reached[:-1]))
        if len(scoped := numpy.flatnonzero(work.has_scopes[own])):
            runs = scopes.runs(work.owners[own[scoped]], numpy.searchsorted(breaks, starts[scoped], "right"))
            if batches := [_Batch(heads, starts[scoped[first]], reached[scoped[last]]) for heads, first, last in runs]:
                yield f"{track}, modules and ops", batches
        yield track, [_Batch([work.heads[at] for at in own.tolist()], numpy.minimum(starts, stops), stops)]


def _work(lane: Lane, events: Events) -> _Work:
    launches, spans = lane.launches, lane.spans_of(lambda label: label.kind in _TRACKS)
    step_starts, step_ends = lane.steps or (numpy.empty(0, numpy.int64),) * 2
    labels = [events.labels[number] for number in spans["label"].tolist()]
    of_owner = [{}, *map(_arguments, events.owners)]

    @functools.cache  # many launches share one
    def of_launch(number: int, owner: int) -> Event:
        kernel = events.kernels[number]
        return {
            "name": plain_name(kernel.symbol),
            "args": {"grid": kernel.grid, "block": kernel.block, **of_owner[owner]},
        }

    heads = [
        *({"name": f"step {number}"} for number in range(1, len(step_starts) + 1)),
        *(
            {"name": label.name, "args": ({"bytes": size} if size else {}) | of_owner[owner]}
            for label, (size, owner) in zip(labels, spans[["bytes", "owner"]].tolist(), strict=True)
        ),
        *map(of_launch, launches["kernel"].tolist(), launches["owner"].tolist()),
    ]
    tracks = Table[str]()
    numbers = tracks.numbers(
        [
            *[_STEPS] * len(step_starts),
            *(_TRACKS[each.kind].format(at) for each, at in zip(labels, spans["lane"].tolist(), strict=True)),
            *(f"stream {stream}" for stream in launches["stream"].tolist()),
        ]
    )
    owned_copies = has_label(spans, events.labels, lambda label: label.kind in (COPY, FILL)) & (spans["owner"] > 0)
    return _Work(
        heads,
        list(tracks),
        numbers,
        starts=numpy.concatenate([step_starts, spans["start_ns"], launches["start_ns"]]),
        stops=numpy.concatenate([step_ends, ends(spans), ends(launches)]),
        owners=numpy.concatenate([numpy.zeros_like(step_starts), spans["owner"], launches["owner"]]),
        has_scopes=numpy.concatenate(
            [numpy.zeros(len(step_starts), bool), owned_copies, numpy.ones(len(launches), bool)]
        ),
    )


def _arguments(owner: Owner) -> dict[str, str]:
    known = {
        "op": owner.op,
        "module": owner.module,
        "line": owner.place and name_of(owner.place),
        "library": owner.library and name_of(owner.library),
        "nodes": ", ".join(owner.nodes),
    }
    return {key: text for key, text in known.items() if text}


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
