"""Why the GPU had no kernel to run, and how a step's time divides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy

from cuptiprof.analysis.cover import Cover
from cuptiprof.analysis.program.lanes import Lane, is_wait, lanes
from cuptiprof.analysis.records import Record
from cuptiprof.names.demangle import plain_name
from cuptiprof.result.events import Events
from cuptiprof.result.tables import CALL, COPY, FILL, Label, Numbers, ends, is_untraced

Cause = Literal["copy", "launch", "host"]
_QUEUED_NS = 4_000  # the longest gap between kernels that were both waiting on the GPU
_LAUNCH_NS = 250_000  # and the longest that a framework takes from one launch to its next
QUEUED, LATE, ELSEWHERE = "between queued kernels", "the next launch came late", "the host's own work"


@dataclass(frozen=True)
class GapRow(Record):
    """The time without a kernel that has one cause."""

    cause: Cause
    detail: str
    before: str | None  # the kernel that ended a gap of the host's own work
    time_ns: int
    count: int
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Step(Record):
    """A mean over one process's steady steps. Kernels, copies and gaps add up to its time."""

    count: int
    time_ns: float
    idle_pct: float  # in which no kernel ran
    kernel_ns: float
    copy_ns: float
    gap_ns: float
    wait_ns: float  # that the host spent waiting for the GPU
    launches: float
    start_up_ns: int  # from its first work until the first of them
    between_ns: int  # in all, in steps between them that stalled or did other work


def by_gap(events: Events) -> list[GapRow]:
    """Returns the gaps of the steady steps, or with no loop of the whole run, most time first."""
    times: Counter[tuple[Cause, str, str | None]] = Counter()
    counts = times.copy()
    for lane in lanes(events):
        for key, lengths in _gaps(lane, events):
            times[key] += int(lengths.sum())
            counts[key] += int(numpy.count_nonzero(lengths))
    return [GapRow(*key, time_ns, counts[key]) for key, time_ns in times.most_common() if time_ns]


def _gaps(lane: Lane, events: Events) -> Iterator[tuple[tuple[Cause, str, str | None], Numbers]]:
    after = lane.launches[lane.launches["idle_ns"] > 0]
    if lane.steps:
        after = after[lane.steps.has(after["start_ns"] - 1)]
    starts, left = after["start_ns"] - after["idle_ns"], after["idle_ns"].copy()
    explaining: list[Label] = []
    for label, cause, detail in _explanations(lane):
        explaining.append(label)
        unexplained = after["idle_ns"] - lane.cover_of(explaining.__contains__).within(starts, after["start_ns"])
        if label.kind == CALL:  # a call that waits for earlier kernels is not what parts them
            unexplained = numpy.where(left <= _QUEUED_NS, left, unexplained)
        yield (cause, detail, None), left - unexplained
        left = unexplained
    is_queued, is_long = after["idle_ns"] <= _QUEUED_NS, left > _LAUNCH_NS
    yield ("launch", QUEUED, None), left[is_queued]
    yield ("launch", LATE, None), left[~is_queued & ~is_long]
    for kernel in numpy.unique(after["kernel"][is_long]):
        name = plain_name(events.kernels[kernel].symbol)
        yield ("host", ELSEWHERE, name), left[is_long & (after["kernel"] == kernel)]


def _explanations(lane: Lane) -> Iterator[tuple[Label, Cause, str]]:
    """Yields what can account for a gap. Of two at one time, the first is the cause."""
    labels = [lane.labels[number] for number in numpy.unique(lane.spans["label"])]
    yield from ((each, "copy", each.name) for each in labels if each.kind in (COPY, FILL))
    calls = [each for each in labels if each.kind == CALL and "Synchronize" not in each.name]
    for call in sorted(calls, key=lambda each: "Memcpy" not in each.name):
        cause: Cause = "copy" if "Memcpy" in call.name else "launch" if "GraphLaunch" in call.name else "host"
        yield call, cause, f"inside {call.name}"


def step_of(lane: Lane) -> Step | None:
    if not (steps := lane.steps):
        return None
    launches, transfers = lane.launches, lane.spans_of(lambda label: label.kind in (COPY, FILL))
    count, time_ns = len(steps.starts), int((steps.ends - steps.starts).sum())
    starts, stops = ([rows["start_ns"] for rows in (launches, transfers)], [ends(launches), ends(transfers)])

    def mean(cover: Cover) -> float:
        return int(cover.within(*steps).sum()) / count

    kernel_ns, busy_ns = mean(Cover(starts[0], stops[0])), mean(Cover(*map(numpy.concatenate, (starts, stops))))
    earlier, later = steps.ends[:-1], steps.starts[1:]
    return Step(
        count=count,
        time_ns=time_ns / count,
        idle_pct=100 * (1 - kernel_ns * count / time_ns),
        kernel_ns=kernel_ns,
        copy_ns=busy_ns - kernel_ns,
        gap_ns=time_ns / count - busy_ns,
        wait_ns=mean(lane.cover_of(is_wait)),
        launches=len(lane.steady_places) / count,
        start_up_ns=int(steps.starts[0] - numpy.concatenate(starts).min()),
        between_ns=int((later - earlier - lane.cover_of(is_untraced).within(earlier, later)).sum()),
    )


def main_step(events: Events) -> Step | None:
    """Returns the step of the process that ran kernels for longest, among those that have a loop."""
    looping = [lane for lane in lanes(events) if lane.steps]
    return step_of(max(looping, key=lambda lane: lane.launches["duration_ns"].sum())) if looping else None
