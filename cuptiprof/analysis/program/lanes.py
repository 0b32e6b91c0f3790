"""A traced result by process and GPU, each with its steady steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy

from cuptiprof.analysis.cover import Cover
from cuptiprof.analysis.program.memo import once_for_each
from cuptiprof.analysis.program.steps import Steps, find_steps
from cuptiprof.result import Process
from cuptiprof.result.events import Events, Table
from cuptiprof.result.owners import OPTIMIZER
from cuptiprof.result.tables import CALL, Label, Numbers, Rows, ends, is_untraced, with_label

_ALIKE = 0.9


@dataclass(frozen=True, eq=False)
class Lane:
    """What one process ran on one GPU."""

    process: Process | None
    places: Numbers  # of its launches in the activity, by their start
    launches: Rows
    spans: Rows  # its own, and its host's calls
    labels: tuple[Label, ...]
    steps: Steps | None = None

    def spans_of(self, is_wanted: Callable[[Label], bool]) -> Rows:
        return with_label(self.spans, self.labels, is_wanted)

    def cover_of(self, is_wanted: Callable[[Label], bool]) -> Cover:
        spans = self.spans_of(is_wanted)
        return Cover(spans["start_ns"], ends(spans))

    @cached_property
    def steady_places(self) -> Numbers:
        """Those of the launches in its steady steps, or of all if it has no loop."""
        return self.places[self.steps.has(self.launches["start_ns"])] if self.steps else self.places


def is_wait(label: Label) -> bool:
    """Whether it is a call that returns only once the GPU has caught up."""
    return label.kind == CALL and (
        "Synchronize" in label.name or ("Memcpy" in label.name and "Async" not in label.name)
    )


@once_for_each
def lanes(events: Events) -> list[Lane]:
    processes = Table[Process | None]()
    numbers = processes.numbers(origin.process for origin in events.origins)[events.activity["origin"]]
    return [_lane(events, each, numpy.flatnonzero(numbers == at)) for at, each in enumerate(processes)]


def step_count(events: Events) -> int | None:
    """Returns what divides a total into that of one step in one process, if all processes run loops that are alike."""
    counts = [len(lane.steps.starts) for lane in lanes(events) if lane.steps]
    if len(counts) < len(lanes(events)):
        return None
    launches = [len(lane.steady_places) / count for lane, count in zip(lanes(events), counts, strict=True)]
    return sum(counts) if min(launches) >= _ALIKE * max(launches) else None


def _lane(events: Events, process: Process | None, places: Numbers) -> Lane:
    places = places[numpy.argsort(events.activity["start_ns"][places], kind="stable")]
    owners = (process, process and replace(process, device=None))
    spans = with_label(events.spans, events.labels, lambda label: label.process in owners)
    lane = Lane(process, places, events.activity[places], spans, events.labels)
    if not all(origin.settings.all_launches for origin in events.origins if origin.process == process):
        return lane
    waits, untraced = numpy.sort(ends(lane.spans_of(is_wait))), lane.cover_of(is_untraced)
    are_named = numpy.array([False, *(bool(each.module) or each.stage == OPTIMIZER for each in events.owners)])
    steps = find_steps(lane.launches, events.name_numbers[places], waits, untraced, are_named[lane.launches["owner"]])
    return replace(lane, steps=steps)
