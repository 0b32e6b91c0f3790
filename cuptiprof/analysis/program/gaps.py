"""Why the GPU had no kernel to run, and how a step's time divides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy

from cuptiprof.analysis.cover import Cover, overlapping
from cuptiprof.analysis.owners import commonest, main_places
from cuptiprof.analysis.program.kinds import numbered, split_by
from cuptiprof.analysis.program.lanes import Lane, is_wait, lanes
from cuptiprof.analysis.program.memo import once_for_each
from cuptiprof.analysis.program.steps import Steps
from cuptiprof.analysis.records import PlacedRecord, Record
from cuptiprof.names.demangle import plain_name
from cuptiprof.result.events import Events
from cuptiprof.result.owners import Owner
from cuptiprof.result.tables import CALL, COPY, FILL, LOOK, Flags, Label, Numbers, Rows, ends, is_untraced

Cause = Literal["copy", "launch", "host"]
_QUEUED_NS = 4_000  # the longest gap between kernels that were both waiting on the GPU
_LAUNCH_NS = 250_000  # and the longest that a framework takes from one launch to its next
_LOOK_NS = 500_000  # for which a look at the host can hold it up
_STACK_NS, _SLOWED_SHARE = 50_000, 0.05  # what taking one costs the host, and from what share of a step that matters
QUEUED, LATE, ELSEWHERE = "between queued kernels", "the next launch came late", "the host's own work"


@dataclass(frozen=True)
class GapRow(PlacedRecord):
    """The time without a kernel that has one cause."""

    cause: Cause
    detail: str
    before: str | None  # the kernel that ended a gap of the host's own work
    time_ns: int
    count: int


@dataclass(frozen=True)
class Gap:
    """The same in one process, with one owner: that of the copy or the call, or else where the host was seen most."""

    cause: Cause
    detail: str
    before: str | None
    owner: Owner | None
    time_ns: int
    count: int
    is_regular: bool  # whether most steps have it. The host's own work must also come at the same point in them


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
    is_slowed: bool = False  # by taking stacks in these steps, there being too few others


def by_gap(events: Events) -> list[GapRow]:
    """Returns the gaps of the steady steps, or with no loop of the whole run, most time first."""
    alike = defaultdict(list)
    for gap in (gap for lane in lanes(events) for gap in gaps_of(lane, events)):
        alike[gap.cause, gap.detail, gap.before, gap.owner and gap.owner.place].append(gap)
    rows = (
        GapRow(
            *key[:3],
            time_ns=sum(gap.time_ns for gap in gaps),
            count=sum(gap.count for gap in gaps),
            **main_places((gap.owner, gap.time_ns) for gap in gaps),
        )
        for key, gaps in alike.items()
    )
    return sorted(rows, key=lambda row: -row.time_ns)


@once_for_each
def gaps_of(lane: Lane, events: Events) -> list[Gap]:
    return list(_find_gaps(lane, events))


def _find_gaps(lane: Lane, events: Events) -> Iterator[Gap]:
    follows_gap, half_the_steps = lane.launches["idle_ns"] > 0, 0.0
    if lane.steps:
        follows_gap &= lane.steps.has(lane.launches["start_ns"] - 1)
        half_the_steps = len(lane.steps.starts) / 2
    after = lane.launches[follows_gap]
    starts, left = after["start_ns"] - after["idle_ns"], after["idle_ns"].copy()
    explaining: list[Label] = []
    for label, cause, detail in _explanations(lane):
        explaining.append(label)
        unexplained = after["idle_ns"] - lane.cover_of(explaining.__contains__).within(starts, after["start_ns"])
        if label.kind == CALL:  # a call that waits for earlier kernels is not what parts them
            unexplained = numpy.where(left <= _QUEUED_NS, left, unexplained)
        lengths, left = left - unexplained, unexplained
        owners = _longest_inside(lane.spans_of([label].__contains__), starts, after["start_ns"])
        explained = numpy.flatnonzero(lengths)
        for own in filter(len, split_by(explained, owners[explained])):
            owner = events.owner(int(owners[own[0]]))
            yield Gap(cause, detail, None, owner, *_time_and_count(lengths[own]), len(own) >= half_the_steps)

    looks = lane.spans_of(lambda label: label.kind == LOOK)
    looks = looks[lane.cover_of(explaining.__contains__).within(looks["start_ns"], looks["start_ns"] + 1) == 0]
    is_queued, is_long = after["idle_ns"] <= _QUEUED_NS, left > _LAUNCH_NS
    points, is_regular = _points_in_step(lane, events, numpy.flatnonzero(follows_gap)[is_long]), ~is_long
    is_regular[is_long] = numpy.bincount(points)[points] >= half_the_steps
    has_look = Cover(looks["start_ns"], looks["start_ns"] + 1).within(starts, after["start_ns"]) > 0
    is_long &= is_regular | ~has_look | (left > _LAUNCH_NS + _LOOK_NS)  # else it is long only because of that look
    rest: list[tuple[Cause, str, str | None, Flags]] = [("launch", LATE, None, ~is_queued & ~is_long)]
    for kernel in numpy.unique(after["kernel"][is_long]):
        rest.append(
            ("host", ELSEWHERE, plain_name(events.kernels[kernel].symbol), is_long & (after["kernel"] == kernel))
        )
    if left[is_queued].any():  # for which the host is not to blame
        yield Gap("launch", QUEUED, None, None, *_time_and_count(left[is_queued]), is_regular=True)
    for cause, detail, before, are_these in rest:
        if left[are_these].any():
            seen = Cover(starts[are_these], after["start_ns"][are_these]).within(
                looks["start_ns"], looks["start_ns"] + 1
            )
            owner = _most_seen([events.owners[number - 1] for number in looks["owner"][seen > 0].tolist() if number])
            yield Gap(cause, detail, before, owner, *_time_and_count(left[are_these]), any(is_regular[are_these]))


def _points_in_step(lane: Lane, events: Events, chosen: Numbers) -> Numbers:
    """Numbers those launches so that, say, a kernel's third has the same number in each step, whatever its shape."""
    names = events.name_numbers[lane.places]
    steps = numpy.searchsorted(lane.steps.starts if lane.steps else [], lane.launches["start_ns"], "right")
    groups = numbered(names, steps)
    order = numpy.argsort(groups, kind="stable")
    earlier = numpy.empty_like(groups)  # launches of that kernel in that step
    earlier[order] = numpy.arange(len(order)) - numpy.searchsorted(groups[order], groups[order])
    return numbered(names[chosen], earlier[chosen])


def _time_and_count(lengths: Numbers) -> tuple[int, int]:
    return int(lengths.sum()), int(numpy.count_nonzero(lengths))


def _longest_inside(spans: Rows, starts: Numbers, stops: Numbers) -> Numbers:
    """Returns, for each gap, the owner of the span with the most time in it."""
    span, gap = overlapping(spans["start_ns"], ends(spans), starts, stops)
    inside = numpy.minimum(stops[gap], ends(spans)[span]) - numpy.maximum(starts[gap], spans["start_ns"][span])
    owners, order = numpy.zeros(len(starts), numpy.int64), numpy.argsort(inside)
    owners[gap[order]] = spans["owner"][span[order]]  # of several for one gap, the last stays
    return owners


def _most_seen(looks: Sequence[Owner]) -> Owner | None:
    place = main_places((each, 1) for each in looks)["place"]
    return commonest((each, 1) for each in looks if each.place == place)


def _explanations(lane: Lane) -> Iterator[tuple[Label, Cause, str]]:
    """Yields what can account for a gap. Of two at one time, the first is the cause."""
    labels = [lane.labels[number] for number in numpy.unique(lane.spans["label"])]
    yield from ((each, "copy", each.name) for each in labels if _is_transfer(each))
    calls = [each for each in labels if each.kind == CALL and "Synchronize" not in each.name]
    for call in sorted(calls, key=lambda each: "Memcpy" not in each.name):
        cause: Cause = "copy" if "Memcpy" in call.name else "launch" if "GraphLaunch" in call.name else "host"
        yield call, cause, f"inside {call.name}"


def busy_times(lane: Lane, steps: Steps) -> tuple[Numbers, Numbers]:
    """Returns, for each step, the time in which a kernel ran, and that in which a kernel, a copy or a fill did."""
    tables = lane.launches, lane.spans_of(_is_transfer)
    starts, stops = [rows["start_ns"] for rows in tables], [ends(rows) for rows in tables]
    any_work = Cover(numpy.concatenate(starts), numpy.concatenate(stops))
    return Cover(starts[0], stops[0]).within(*steps), any_work.within(*steps)


def _is_transfer(label: Label) -> bool:
    return label.kind in (COPY, FILL)


@once_for_each
def step_of(lane: Lane) -> Step | None:
    if not (steps := lane.steps):
        return None
    launches, count, time_ns = lane.launches, len(steps.starts), int((steps.ends - steps.starts).sum())

    def mean(times: Numbers) -> float:
        return int(times.sum()) / count

    kernel_ns, busy_ns = map(mean, busy_times(lane, steps))
    first_ns = lane.spans_of(_is_transfer)["start_ns"].min(initial=launches["start_ns"].min())
    earlier, later = steps.ends[:-1], steps.starts[1:]
    heard = launches[launches["heard"] > 0]
    was_left_out = numpy.searchsorted(heard["start_ns"], earlier) < numpy.searchsorted(heard["start_ns"], later)
    stacks_ns = _STACK_NS * len(numpy.unique(heard["correlation"][steps.has(heard["start_ns"])]))
    return Step(
        count=count,
        time_ns=time_ns / count,
        idle_pct=100 * (1 - kernel_ns * count / time_ns),
        kernel_ns=kernel_ns,
        copy_ns=busy_ns - kernel_ns,
        gap_ns=time_ns / count - busy_ns,
        wait_ns=mean(lane.cover_of(is_wait).within(*steps)),
        launches=len(lane.steady_places) / count,
        start_up_ns=int(steps.starts[0] - first_ns),
        between_ns=int((later - earlier - lane.cover_of(is_untraced).within(earlier, later))[~was_left_out].sum()),
        is_slowed=min(stacks_ns, time_ns - busy_ns * count) > _SLOWED_SHARE * time_ns,
    )


def main_lane(events: Events) -> Lane | None:
    """Returns the process that ran kernels for longest, among those that have a loop."""
    looping = [lane for lane in lanes(events) if lane.steps]
    return max(looping, key=lambda lane: lane.launches["duration_ns"].sum(), default=None)


def main_step(events: Events) -> Step | None:
    return step_of(lane) if (lane := main_lane(events)) else None
