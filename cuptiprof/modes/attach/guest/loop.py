"""`--step`: the iterations of a program's own loop."""

from __future__ import annotations

from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.engine.job import Job
from cuptiprof.engine.progress import Progress
from cuptiprof.modes.attach.guest.marks import Mark
from cuptiprof.modes.attach.guest.picker import Picker
from cuptiprof.modes.attach.guest.station import Station
from cuptiprof.modes.attach.guest.tracing import Tracing
from cuptiprof.modes.steps import Steps
from cuptiprof.run.mode import ProgramMode

_TRIES = 3  # a program may compile, tune or capture in its first few steps


class ProgramSteps:
    """Turns the occurrences of an NVTX range into steps. One inside another is part of it."""

    def __init__(
        self, job: Job[ProgramMode], station: Station, picker: Picker, subscriber: Subscriber, tracing: Tracing | None
    ) -> None:
        assert job.mode.step
        self._name, self._station, self._picker, self._tracing = job.mode.step, station, picker, tracing
        self._steps = station.steps = (
            None if tracing else Steps(station, subscriber.hear_launches, repeat=job.repeat, tries=_TRIES)
        )
        self._mark: Mark | None = None
        self._is_over = False  # its range has ended, perhaps during a capture
        self._progress = Progress("steps")
        self._occurrences = 0

    @property
    def done(self) -> bool:
        return bool(self._steps and self._steps.done)

    @property
    def at_own_pace(self) -> bool:
        return bool(self._steps and not self._steps.is_heard)

    def begin_mark(self, mark: Mark) -> None:
        if self._mark or not self._name.matches(mark.label):
            return
        self._mark, self._is_over = mark, False
        self._occurrences += 1
        if self._tracing:
            self._tracing.in_step = self._occurrences > 1
        elif self._steps:
            self._picker.start_over()
            self._steps.begin()

    def end_mark(self, mark: Mark) -> None:
        self._is_over |= mark is self._mark

    def end_if_over(self, *, anyway: bool = False) -> None:
        """Call it when no graph is being captured."""
        if not self._mark or not (self._is_over or anyway):
            return
        self._mark = None
        if self._tracing:
            self._tracing.in_step = False
        elif self._steps:
            self._end(self._steps)

    def _end(self, steps: Steps) -> None:
        before = steps.number
        steps.end(cut_short=not self._is_over)
        if steps.number > before and not steps.done:
            self._progress.total = steps.last_pass
            self._progress.advance()
            if steps.number == 1:
                self._progress.start_clock()
