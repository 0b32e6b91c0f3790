"""By range: the program's NVTX ranges, or its stretches from cudaProfilerStart to Stop, with concurrency kept."""

from __future__ import annotations

from collections.abc import Callable

from cuptiprof import limits
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.job import Job
from cuptiprof.gpu.device import current_context, current_ordinal, in_partition
from cuptiprof.modes.attach.guest.marks import Mark, Marks
from cuptiprof.modes.attach.guest.picker import Picker
from cuptiprof.modes.attach.guest.station import NO_TURN, Station
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.single_launch import CAPTURE, PassedOver
from cuptiprof.run.mode import ProgramMode

_PROFILER_RANGE, _PROGRAM = "profiler range", "program"
_MOST_NAMED = 100


class Ranges:
    """A range that begins before the program has a context is counted from its first work on the GPU."""

    def __init__(
        self,
        job: Job[ProgramMode],
        station: Station,
        picker: Picker,
        marks: Marks,
        hold_other_threads: Callable[[], None],
    ) -> None:
        self._hold_other_threads = hold_other_threads
        self._job, self._filter = job, job.mode.choice.nvtx
        self._station, self._picker, self._marks = station, picker, marks
        self._threads: dict[OpenRange, int] = {}  # that pushed each open one
        self._ended_in_capture: list[OpenRange] = []
        self._profiler_range: OpenRange | None = None
        self._passed_over = PassedOver(station.results)
        self.program_is_due = job.mode.whole_program

    @property
    def waits_for_work(self) -> bool:
        return bool(self._station.ranges.open) and not self._station.ranges.counting

    def begin_mark(self, mark: Mark) -> None:
        if not self._is_chosen(mark):
            return
        label, around = mark.label, self._marks.around()
        outer = [str(each.label) for each in self._marks.stack if each.measured] if mark.pushed else []
        limits.require(len(outer) + 1, limits.NESTING, "nested ranges", "Choose some with --nvtx-include.")
        stack = "/".join(str(each) for each in around.pushed) if mark.pushed else str(label)
        mark.measured = self._begin((*outer, str(label)), stack, {"nvtx": self._marks.as_evidence()})
        if mark.measured and mark.pushed:
            self._note_overlaps(mark.measured, mark.thread)

    def end_mark(self, mark: Mark, *, capturing: bool) -> None:
        if mark.measured:
            self._end(mark.measured, capturing=capturing)

    def profiler_called(self, *, starting: bool, capturing: bool) -> None:
        """A start within a start, or a stop without one, does nothing."""
        if starting and not self._profiler_range and not capturing:
            self._picker.offered(_PROFILER_RANGE)
            self._profiler_range = self._begin((_PROFILER_RANGE,), _PROFILER_RANGE, {})
        elif not starting and self._profiler_range:
            ended, self._profiler_range = self._profiler_range, None
            self._end(ended, capturing=capturing)

    def begin_program(self) -> None:
        """It stays open until the process ends."""
        self.program_is_due = False
        self._begin((_PROGRAM,), _PROGRAM, {})

    def capture_ended(self) -> None:
        while self._ended_in_capture:
            self._end(self._ended_in_capture.pop(0), capturing=False)

    def count_if_possible(self) -> None:
        """On the context that is being counted, or else on the current one."""
        station = self._station
        if not station.session and not self.in_chosen_context():
            return
        if station.take(stay=True):
            station.resume()
            return
        for each in station.ranges.open[:]:
            station.leave(each, keep=False)
            self._passed_over.add_range(each.path[-1], NO_TURN)

    def miss(self, mark: Mark) -> None:
        """For a range that begins while another thread captures a graph."""
        if self._is_chosen(mark):
            self._passed_over.add_range(str(mark.label), CAPTURE)

    def _is_chosen(self, mark: Mark) -> bool:
        if not self._picker.offered(str(mark.label)) or (mark.is_a_librarys and not self._filter.include):
            return False
        return self._filter.takes_range(mark.label, self._marks.around(), pushed=mark.pushed)

    def in_chosen_context(self) -> bool:
        return bool(current_context()) and self._job.device in (None, current_ordinal()) and not in_partition()

    def _begin(self, path: tuple[str, ...], what: str, evidence: dict[str, object]) -> OpenRange | None:
        if not (key := self._picker.pick(what)):
            return None
        station = self._station
        entered = OpenRange(path, GridInfo(path[-1]), {**station.number(), **evidence}, key)
        outermost = not station.ranges.open  # only such a range can move the counters to another context
        if outermost and station.session and self.in_chosen_context() and station.session.context != current_context():
            station.close()
        self._before_a_cut(staying_open=len(station.ranges.open))
        station.enter(entered)
        if not station.ranges.counting:
            self.count_if_possible()
        return entered if entered in station.ranges.open else None

    def _end(self, entered: OpenRange, *, capturing: bool) -> None:
        """Waiting for the GPU would spoil a capture."""
        if capturing:
            self._ended_in_capture.append(entered)
        elif entered in self._station.ranges.open:
            self._before_a_cut(staying_open=len(self._station.ranges.open) - 1)
            self._station.leave(entered)
        self._threads.pop(entered, None)

    def _before_a_cut(self, *, staying_open: int) -> None:
        """Work that ran between two pieces would be missing from the ranges that stay open."""
        if staying_open and self._station.ranges.counting:
            self._hold_other_threads()

    def _note_overlaps(self, entered: OpenRange, thread: int) -> None:
        for other, its_thread in self._threads.items():
            if its_thread != thread:
                for one, beside in ((entered, other), (other, entered)):
                    names = one.evidence.setdefault("overlapping", [])
                    if beside.path[-1] not in names and len(names) < _MOST_NAMED:
                        names.append(beside.path[-1])
        self._threads[entered] = thread
