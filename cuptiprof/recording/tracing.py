"""Traces kernels, copies and the host's slow calls, at the program's own pace: all of its run, or periods of it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cuptiprof.cupti import activity, other_tools
from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.calls import DriverCall, LaunchCall
from cuptiprof.cupti.host_calls import slow_functions
from cuptiprof.cupti.library import library
from cuptiprof.errors import Error, UnavailableError
from cuptiprof.events.log import Log, Stretch, TraceStart
from cuptiprof.events.nvtx_filter import Around
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import current_context
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.instantiation import Instantiations
from cuptiprof.recording.method import Method
from cuptiprof.recording.notifier import Notifier
from cuptiprof.recording.schedules import Schedule
from cuptiprof.recording.scopes import Scopes
from cuptiprof.recording.trace_writer import TraceWriter
from cuptiprof.result.settings import ACTIVITY_RECORDS

if TYPE_CHECKING:
    from cuptiprof.recording.stacks.traced import TracedStacks

_EXIT_SECONDS = 2.0  # a program that ends without waiting for its kernels would not have been held up at all
_UNFINISHED = "Kernels that were still running when the program or its context ended are missing. Wait for them first."
_NO_CALLBACKS = (
    "The program has used a profiler of its own, which keeps CUPTI's callbacks. So kernels lack their ranges, and "
    "outside graphs their ops, modules and lines, and gaps lack the host's calls."
)
_RARE_CALL = "cuDeviceGetCount"


class Tracing(Method):
    """Decides when there is a trace, and notes which ranges were open between which of the process's driver calls.

    Where the recording has periods, it is dormant whenever the filter is not started. Then nothing is traced, and no
    launch or range is heard. The slow calls stay timed, since turning one off in its midst spoils correlation ids.
    """

    def __init__(self, counters: Counters, scopes: Scopes, subscriber: Subscriber) -> None:
        super().__init__(counters, scopes)
        self._subscriber = subscriber
        self._writer: TraceWriter | None = None
        self._stacks: TracedStacks | None = None
        self._correlation = 0  # of the latest rare call
        if not counters.job.embedded and library().major >= 13:
            Instantiations(subscriber)

    def start(self, schedule: Schedule) -> None:
        super().start(schedule)
        self._log, self._sampler = self._counters.log, self._recording.sampler  # of the next trace
        self._steps, self._in_step = 0, False
        self._launching = {os.getpid()}  # the main thread, and those that were heard to launch
        self._has_context = False  # whose work `stop` can wait for
        self._is_dormant = False
        if self._recording.takes_stacks:  # already, since a program's first launch may go into a graph
            from cuptiprof.recording.stacks.traced import TracedStacks

            self._stacks = TracedStacks(self._subscriber, self._log, self._scopes)
        self._follow_filter()
        if self._counters.session:
            self._take_context()

    @property
    def wants_work(self) -> bool:
        return not self._has_context

    def before_work(self) -> None:
        if current_context():
            self._take_context()

    def _take_context(self) -> None:
        """Does what takes long at the program's first work, even if a trace begins only much later."""
        self._has_context = self._counters.acquire()
        self._calls = slow_functions() if self._is_whole_program else {}
        self._counters.measuring(lambda: self._subscriber.time_calls(self._calls))
        if self._writer:
            self._writer.may_thin = True
        if self._is_dormant and self._stacks:
            self._stacks.warm_up()
        self._follow_filter()

    @property
    def _is_whole_program(self) -> bool:
        """Whether its gaps are worth explaining, which takes its copies and the host's slow calls."""
        recording = self._recording
        return not self._counters.job.embedded or (bool(recording.sampler) and recording.repeat is None)

    # Periods

    def begin_trace(self, log: Log, sampler: Path | None) -> None:
        """Begins a period with a trace of its own, which goes to that log. If it cannot, the log says why."""
        log.process, self._launching = self._counters.log.process, {os.getpid()}
        try:
            _check_may_trace(asks_cupti=self._subscriber.is_closed)
            if self._counters.session:
                self._counters.session.look_again()
            self._log, self._sampler, self._filter.started = log, sampler, True
            self._follow_filter()
        except Error as error:  # the next may succeed
            log.update(failure=error)
            self._filter.started = False
            self.close_trace()

    def cut_trace_off(self) -> Callable[[], object]:
        """Ends that period. Returns what waits for its last records, to be called before `close_trace`."""
        self._filter.started = False
        if not (writer := self._writer):
            return lambda: None
        writer.cut_off()
        return partial(writer.await_buffers, _EXIT_SECONDS)

    def close_trace(self) -> None:
        writer, self._writer = self._writer, None
        if writer and not self._counters.collector.session.gpu.forked:
            self._subscriber.listen_for((), self._on_rare_call)
            writer.close()

    def _follow_filter(self) -> None:
        was_dormant, self._is_dormant = self._is_dormant, self._recording.has_periods and not self._filter.started
        is_running = self._writer and self._writer.is_running
        if not self._writer:
            self._log.update(is_paused=self._is_dormant)
        elif self._is_dormant and is_running:
            self._writer.pause()
        if not self._is_dormant and not is_running and self._has_context:
            self._counters.measuring(self._resume)
        if self._is_dormant != was_dormant:  # only now, so that no callback waits for the lock while a sampler starts
            self._hear_program(not self._is_dormant)

    def _hear_program(self, wanted: bool) -> None:
        if not wanted or not self._has_context:  # else the notifier sees to it
            self._subscriber.hear_launches(wanted and bool(self._sampler))
        if not self._recording.needs_all_ranges:
            self._subscriber.hear_ranges(wanted)
            self._scopes.forget()

    def _resume(self) -> None:
        self._writer = self._writer or self._new_writer()
        kinds = activity.ALL_WORK if self._is_whole_program else activity.KERNELS
        may_be_brief = self._recording.may_be_brief or self._filter.rules.from_start is False
        self._writer.resume(self._counters.collector.session, kinds, may_be_brief=may_be_brief)

    def _new_writer(self) -> TraceWriter:
        counters, recording, log = self._counters, self._recording, self._log
        _check_may_trace(asks_cupti=False)
        repeat = 1 if recording.repeat is None else counters.job.repeat
        settings = replace(counters.settings, repeat=repeat, clock=ACTIVITY_RECORDS, timing=ACTIVITY_RECORDS)
        log.add((), counters.collector.environment, settings)
        notifier = Notifier(self._sampler, log, self._subscriber) if self._sampler else None
        gpus = notifier.gpus if notifier else ()
        log.write(TraceStart(log.process, recording.point, recording.repeat, self._calls, gpus))
        if self._subscriber.is_closed:
            log.omit(_NO_CALLBACKS)
        if self._stacks:
            self._stacks.begin_trace(log, self._calls)
        self._subscriber.listen_for({_RARE_CALL}, self._on_rare_call)
        thins = bool(self._sampler and settings.all_launches)
        writer = TraceWriter(log, self._subscriber, notifier, self._stacks, thins=thins)
        self._latest = self._present()
        writer.add(self._latest)
        return writer

    # Launches, steps and ranges

    def before_launch(self, launch: LaunchCall) -> bool:
        if launch.context and not launch.during_capture:
            self._launching.add(threading.get_native_id())
            if self.wants_work:
                self._take_context()
            self._begin_stretch(lambda: launch.correlation)  # which has the ranges of a thread that is new
            if self._writer and self._writer.notifier:
                self._writer.notifier.on_launch(is_graph=not launch.symbol)
        return False

    def begin_step(self) -> None:
        self._steps += 1
        self._in_step = self._steps > 1  # the first warms up

    def end_step(self, *, cut_short: bool) -> None:
        self._in_step = False

    def catch_up(self) -> None:
        self._begin_stretch(self._next_correlation)
        self._follow_filter()

    def _begin_stretch(self, correlation: Callable[[], int]) -> None:
        """Does so only if anything has changed."""
        if self._writer and not self._writer.is_cut_off and (present := self._present()) != self._latest:
            self._latest = present
            self._writer.add(present._replace(correlation=correlation()))

    def _next_correlation(self) -> int:
        """CUPTI numbers all calls in order, so one of ours marks this moment."""
        driver.call(_RARE_CALL)
        return self._correlation

    def _on_rare_call(self, call: DriverCall) -> None:
        self._correlation = max(self._correlation, call.correlation)

    def _present(self) -> Stretch:
        """Returns what holds now. A record does not say which thread launched it, so a range takes in those of all."""
        recording = self._recording
        if not self._filter.started or (recording.step and not self._in_step):
            return Stretch(0, False, 0, Around(), ())
        around = self._scopes.around(of_any_thread=True) if self._filter.rules.nvtx else Around()
        names: tuple[str, ...] = ()
        if recording.names_scopes or recording.keeps_nvtx:  # a loader's thread has ranges too, but launches nothing
            names = self._scopes.names(of_any_thread=True, among=self._launching if recording.sampler else None)
        return Stretch(0, True, self._steps, around, names)

    # Endings

    def before_context_ends(self) -> None:
        self._drain(self._counters.job.timeout)

    def stop(self) -> None:
        job = self._counters.job
        self._drain(job.timeout if job.embedded else min(job.timeout, _EXIT_SECONDS))
        if self._writer and self._writer.is_running and not job.embedded:
            other_tools.check_own_tracing()
        self.abandon()

    def _drain(self, seconds: float) -> None:
        """Waits that long at most for the kernels that are queued, since one has its times only once it has ended."""
        self._has_context = False
        if not self._writer or self._log.status.is_paused:  # it has all of its records then
            return
        self._writer.trace_the_end()
        if session := self._counters.session:
            session.gpu.settle(seconds)
            if session.gpu.busy:
                self._log.omit(_UNFINISHED)
        self._writer.flush()

    def abandon(self) -> None:
        if self._stacks:
            self._stacks.close()
        self.close_trace()


def _check_may_trace(*, asks_cupti: bool) -> None:
    why = activity.obstacle()
    if not why and asks_cupti and other_tools.is_tracing_kernels():
        why = "another tool is tracing them"
    if why:
        raise UnavailableError(f"Kernels cannot be timed one by one in this process: {why}.")
