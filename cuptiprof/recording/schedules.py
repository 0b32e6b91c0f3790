"""A schedule says where a recording's passes come from. These need no second run of the work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cuptiprof.engine.progress import Progress
from cuptiprof.events.filter import LaunchFilter
from cuptiprof.events.key import LaunchKey, Numbering
from cuptiprof.events.log import MemoryLog
from cuptiprof.recording.cuts import Cuts
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.options import Recording
from cuptiprof.recording.skipped import Skipped

if TYPE_CHECKING:
    from cuptiprof.cupti.calls import LaunchCall
    from cuptiprof.cupti.keyed import KeyedImages
    from cuptiprof.recording.counters import Counters


class Schedule:
    """Takes one pass, as the work runs once. The other schedules say how they differ from this.

    For each launch or range that matches the filter, call `pick`, and if it can be measured, `accept`.
    """

    is_listening = True  # launches can be picked at this moment
    is_counting = True  # and those that are accepted get counters
    has_all_passes = True  # a range is whole as soon as it is read out
    images: KeyedImages | None = None  # that earlier runs have left
    victims_part: int | None = None  # of its data, which this run tags. None if there is no other run
    is_first_run = True
    program_start: int | None = None  # in a later one: the launches before the first run's range of the whole program

    def __init__(self, counters: Counters, recording: Recording, launch_filter: LaunchFilter) -> None:
        self.counters, self.recording, self.filter = counters, recording, launch_filter
        self.skipped = Skipped(counters.log, recording.without_replay)
        self.cuts = Cuts()
        self._numbering = Numbering()

    @property
    def replays_launches(self) -> bool:
        return False

    @property
    def is_done(self) -> bool:
        """Whether nothing more will be measured."""
        return self.filter.exhausted

    @property
    def unread(self) -> int:
        """How many ranges have been counted, and are not yet in the log."""
        return len(self.counters.ranges.left) + len(self.counters.ranges.open)

    @property
    def settings(self) -> dict[str, Any]:
        """Its part of `RangeSettings`."""
        return {"repeat": 1, "restored": False}

    def prepare(self) -> None:
        """Sets up the counters' collector. That is done anew in each context."""

    def note_launch(self, kind: LaunchKey, *, in_graph: bool) -> None:
        """Hears of every launch while it `is_listening`, before any filter."""

    def pick(self, kind: LaunchKey, shared_bytes: int = 0) -> LaunchKey | None:
        """Returns its key, if it has one of the numbers that were asked for."""
        return self._numbering.next(kind) if self.filter.takes(kind, shared_bytes) else None

    def accept(self, key: LaunchKey, scopes: Sequence[str]) -> LaunchKey | None:
        """Returns the key that joins its passes, or None if it has missed the earlier ones."""
        return key

    def note_measurable(self) -> None:
        """Hears that the counters could be had for a launch."""

    def note_counted(self, key: LaunchKey, launch: LaunchCall) -> None:
        """Hears of a launch that is about to be counted as it runs."""

    def note_measured(self) -> None:
        """Hears that a launch has been replayed, or is being counted."""

    def note_victim(self, parts: int, program_start: int | None) -> None:
        """Hears at the end into how many parts its data fell, and from which launch on the program was counted."""

    def begin_step(self) -> None:
        """Hears that an iteration of the work's loop begins."""

    def end_step(self, *, cut_short: bool) -> None:
        """Hears that it has ended. It is `cut_short` if the program or its context did."""

    def add(self, read_out: Sequence[OpenRange]) -> None:
        """Takes the ranges of a pass that has ended."""
        self.counters.add([each.whole() for each in read_out])

    def finish(self) -> None:
        """Logs what is left, once all ranges have been read out."""

    def abandon(self) -> None:
        """Takes the place of `finish` after a failure, when the GPU must not be waited for."""


class ReplayLaunch(Schedule):
    """Replays each launch by itself for its passes and repeats. If one run is enough, it is counted as it runs."""

    def __init__(self, counters: Counters, recording: Recording, launch_filter: LaunchFilter) -> None:
        super().__init__(counters, recording, launch_filter)
        self._progress: Progress | None = None

    @property
    def replays_launches(self) -> bool:
        counters, job = self.counters, self.counters.job
        needs_more_runs = len(counters.collector.stages) > 1 or job.repeat > 1 or counters.cache.fills or job.source
        return needs_more_runs or self.recording.restores

    @property
    def settings(self) -> dict[str, Any]:
        return {"repeat": self.counters.job.repeat, "restored": self.replays_launches}

    def prepare(self) -> None:
        if not self.replays_launches and not self.counters.cache.empties:  # later, this would empty L2
            self.counters.kernels.make_room()

    def note_measured(self) -> None:
        if not self._progress:  # made only now, to keep start-up out of its rate
            self._progress = Progress("launches", self.recording.expected_launches or self.filter.rules.total)
        self._progress.advance(self.recording.faster if self.replays_launches else "")


class WarmUp(ReplayLaunch):
    """Measures nothing. Its filter counts the launches that the next run will measure."""

    def __init__(self, counters: Counters, recording: Recording, launch_filter: LaunchFilter) -> None:
        super().__init__(counters, recording, launch_filter)
        self.skipped = Skipped(MemoryLog(""), "")  # the next run names them

    def accept(self, key: LaunchKey, scopes: Sequence[str]) -> None:
        return None
