"""The GPU's counters, as a recorder uses them: ranges are counted, read out now and then, and logged."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.collectors.kernels import KernelCollector
from cuptiprof.engine.collectors.ranges import RangeCollector
from cuptiprof.engine.job import Job
from cuptiprof.engine.restore.guard import Hazard
from cuptiprof.engine.session import Session
from cuptiprof.errors import WorkloadError
from cuptiprof.events.log import Log
from cuptiprof.metrics.plan import Plan
from cuptiprof.recording.nesting import NestedRanges, OpenRange
from cuptiprof.result import Range, RangeSettings

if TYPE_CHECKING:
    from cuptiprof.recording.schedules import Schedule

# Each range is read out as it ends, for as long as that has cost no more than this and that share of the run.
_FREE_SAVING_SECONDS = 1.0
_SAVING_SHARE = 0.05
_LOST = "A measurement was cut short while the GPU was still busy, so the work that had not been read out is missing."
_ELSEWHERE = Hazard("they ran in another context or on another GPU. Choose it with --device")


class Counters:
    """Counts on the session of a collector that the caller has opened. `ProgramCounters` opens its own.

    Call `acquire` before each measurement. All methods need the recorder's lock.
    """

    needs_priming = False  # `prime` must come before the program's first work

    def __init__(self, job: Job[Any], log: Log, collector: RangeCollector | None) -> None:
        self.job, self.log = job, log
        self._collector = collector  # the newest, whose session may have been closed
        self.session: Session | None = collector.session if collector else None
        self.assemble: Callable[[Measured, Plan], Range] = assemble
        self.parts_of: Callable[[OpenRange], Sequence[Measured]] = lambda _: ()  # further ranges, from one's pieces
        self._program_has_run = False  # so L2 holds its data
        self._began, self._seconds_saving = time.monotonic(), 0.0

    @property
    def collector(self) -> RangeCollector:
        assert self._collector, "there is one from the first `acquire`"
        return self._collector

    @property
    def kernels(self) -> KernelCollector:
        assert isinstance(self._collector, KernelCollector), "where launches are counted, from the first `acquire`"
        return self._collector

    def begin(self, schedule: Schedule) -> None:
        """Begins a recording, which lasts until `finish` or `abandon`."""
        self.schedule = schedule
        self.cache = self.job.cache or schedule.recording.default_cache
        self.ranges = NestedRanges(self.cache)
        if self.session:
            self._prepare()
            if self.job.replays_launches and not schedule.replays_launches:
                self.prime()

    def _prepare(self) -> None:
        self.schedule.prepare()
        self.add([])  # so that a result with no range in it still says how it was measured

    # Where to count. `ProgramCounters` has other answers.

    def device_of_launch(self) -> int | None:
        """Returns the GPU of the launch that the calling thread is making, or None if it cannot succeed."""
        return self.collector.session.device.ordinal

    def in_chosen_context(self) -> bool:
        return True

    def acquire(self, *, wait: bool = True) -> bool:
        """Gets hold of the counters, and returns whether it could."""
        return True

    @property
    def is_turn_wanted(self) -> bool:
        """Whether another process is waiting for them."""
        return False

    def keep_turn(self) -> None:
        """Tells any other process not to wait for them."""

    def acquire_for(self, launch: LaunchCall) -> Hazard | None:
        """Gets hold of the counters in the launch's context, or returns why it cannot."""
        return None if launch.context == self.collector.session.context else _ELSEWHERE

    def follow_program(self) -> None:
        """Leaves the counters' context if the calling thread has another that can be measured."""

    def yield_counters(self) -> None:
        """Lets another process have the counters, if one is waiting."""

    def leave_context(self) -> None:
        """Gives up the context, if it was this object that opened a session there."""

    def prime(self) -> None:
        """Takes the counters now if the cache is to be kept, since taking them empties L2."""
        self.measuring(lambda: self.kernels.prime(self.cache))
        self._program_has_run = True

    def measuring(self, measure: Callable[[], object]) -> None:
        """Calls it with the counters' context current."""
        if self.session:
            with self.session.gpu.current():
                measure()

    # Counting

    def enter(self, entered: OpenRange) -> None:
        """Opens a range. If no pass is under way, it is counted from `resume` on."""
        if self.ranges.counting:
            self.measuring(lambda: self.ranges.enter(entered))
        else:
            self.ranges.enter(entered)
        if not self.job.by_kernel:
            self._log_unread()

    def resume(self) -> None:
        """Starts a pass, unless one is under way."""
        if self.ranges.counting:
            return
        began, held_counters = time.monotonic(), self.collector.holds_counters
        self.measuring(lambda: self.ranges.resume(self.collector))
        if held_counters:
            self._seconds_saving += time.monotonic() - began
        elif self.collector.holds_counters and self._program_has_run and not self.cache.empties:
            for each in self.ranges.open:
                each.evidence["cache_lost"] = True
        self._program_has_run = True
        if not self.job.by_kernel:
            self._log_unread()

    def leave(self, entered: OpenRange, *, keep: bool = True) -> None:
        """Closes a range, and reads it out at once if a crash could lose it and there is time for that."""
        allowed = _FREE_SAVING_SECONDS + _SAVING_SHARE * (time.monotonic() - self._began)
        is_wanted_now = self.log.is_durable and self.schedule.has_all_passes and self._seconds_saving <= allowed
        saving = self.ranges.counting and is_wanted_now
        self._leave(entered, keep=keep, pausing=saving)
        if not saving:
            self._log_unread()
            return
        began = time.monotonic()
        self.read_out()
        self._seconds_saving += time.monotonic() - began
        if self.ranges.open:
            self.resume()

    def _leave(self, entered: OpenRange, *, keep: bool = True, pausing: bool) -> None:
        leave = partial(self.ranges.leave, entered, keep=keep, pausing=pausing)
        if self.ranges.counting:
            self.measuring(leave)
        else:
            leave()

    def _log_unread(self) -> None:
        if self._collector and self.log.is_durable:
            self.log.update(unread=self.schedule.unread)

    def read_out(self) -> None:
        """Ends the pass, which takes tens of milliseconds, and gives the schedule the ranges that have ended."""
        if not self._collector:
            return
        if self.session and self.ranges.counting:
            with self.session.gpu.current():
                ended = self.ranges.pause()
        else:
            ended = self.ranges.pause()
        self.schedule.add(ended)
        if parts := [part for each in ended for part in self.parts_of(each)]:
            self.add(parts)
        self._log_unread()

    @property
    def settings(self) -> RangeSettings:
        recording = self.schedule.recording
        of_recording = {"per_kernel": self.job.by_kernel or None, **recording.settings, **self.schedule.settings}
        return self.collector.settings(self.cache, **of_recording)

    def add(self, measured: Sequence[Measured]) -> None:
        """Logs ranges that have all their passes."""
        point, collector = self.schedule.recording.point, self.collector
        ranges = (self.assemble(replace(each, point=point) if point else each, collector.plan) for each in measured)
        orders = [each.order or self.log.next_order() for each in measured]
        self.log.add(ranges, collector.environment, self.settings, orders=orders)

    # Endings

    def finish(self) -> None:
        """Ends the recording. Ranges that are still open end here."""
        for each in reversed(self.ranges.open[:]):
            self._leave(each, pausing=True)
        self.read_out()
        self.schedule.finish()
        self._log_unread()

    def abandon(self, error: BaseException, *, read_out: bool) -> None:
        """Ends the recording after a failure, and keeps what the GPU allows. It may raise a better error."""
        self._wait_after(error)
        if read_out and not (self.session and (self.session.gpu.busy or self.session.gpu.forked)):
            with suppress(Exception):  # the failure may have spoiled the pass
                self.read_out()
        elif read_out and not self.log.is_durable and (self.schedule.unread or self.job.traces):
            self.log.omit(_LOST)
        try:
            self.ranges.abandon(error)
        finally:
            self.schedule.abandon()

    def _wait_after(self, error: BaseException) -> None:
        """Lets the work end, so that a pass over launches can. If it stayed open, the next graph would crash."""
        gpu = self.collector.session.gpu
        timed_out = gpu.busy and isinstance(error, WorkloadError)
        if self.job.by_kernel and self.ranges.counting and not timed_out:
            gpu.settle(gpu.timeout)
