"""Traces kernels, copies and the host's slow calls, from the program's first work on and at its own pace."""

from __future__ import annotations

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cuptiprof.cupti import activity, other_tools
from cuptiprof.cupti.callback_filter import now_ns
from cuptiprof.cupti.callbacks import DriverCall, LaunchCall, Subscriber
from cuptiprof.cupti.host_calls import slow_functions
from cuptiprof.cupti.records import Records
from cuptiprof.errors import Error, UnavailableError
from cuptiprof.events.log import Dropped, Stretch, TraceBuffer, TraceStart, still_holding
from cuptiprof.events.nvtx_filter import Around
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import current_context
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.method import Method
from cuptiprof.recording.notifier import Notifier
from cuptiprof.recording.schedules import Schedule
from cuptiprof.recording.scopes import Scopes
from cuptiprof.recording.stacks.bursts import Bursts
from cuptiprof.recording.stacks.finder import OwnerFinder
from cuptiprof.recording.stacks.host import HostLooks
from cuptiprof.recording.thinner import Thinner
from cuptiprof.result.settings import ACTIVITY_RECORDS

_TICK_SECONDS = 0.05
_TICKS_A_FLUSH = 20  # so that a program that is killed loses no more than a second
_EXIT_SECONDS = 2.0  # a program that ends without waiting for its kernels would not have been held up at all
_STRETCH_BYTES, _MOST_STRETCHES = 100, 10_000  # that wait for a buffer, which never comes while nothing is launched
_UNFINISHED = "Kernels that were still running when the program or its context ended are missing. Wait for them first."
_RARE_CALL = "cuDeviceGetCount"


class Tracing(Method):
    """Logs CUPTI's buffers as they are, and which ranges were open between which of the process's driver calls."""

    def __init__(self, counters: Counters, scopes: Scopes, subscriber: Subscriber) -> None:
        super().__init__(counters, scopes)
        self._tracer: activity.Tracer | None = None
        self._notifier: Notifier | None = None
        self._bursts: Bursts | None = None
        self._looks: HostLooks | None = None
        self._subscriber = subscriber
        self._ticking: threading.Thread | None = None
        self._logging, self._switching = threading.Lock(), threading.Lock()
        self._correlation = 0  # of the latest rare call
        subscriber.listen_for({_RARE_CALL}, self._on_rare_call)

    def start(self, schedule: Schedule) -> None:
        super().start(schedule)
        self._steps, self._in_step = 0, False
        self._stretches: deque[Stretch] = deque()  # that have yet to be logged
        self._thinner = Thinner(is_on=bool(self._recording.sampler and self._recording.settings.get("all_launches")))
        self._launching = {os.getpid()}  # the main thread, and those that were heard to launch
        self._has_context = False  # whose work `stop` can wait for
        if self._recording.takes_stacks:  # already, since a program's first launch may go into a graph
            finder = OwnerFinder(self._counters.log, self._scopes)
            self._bursts, self._looks = Bursts(self._subscriber, finder), HostLooks(finder)
        if self._counters.session:
            self._begin()

    @property
    def wants_work(self) -> bool:
        return not self._has_context

    def before_work(self) -> None:
        if current_context():
            self._begin()

    def _begin(self) -> None:
        counters, recording = self._counters, self._recording
        self._has_context = counters.acquire()
        if self._tracer:
            return
        if obstacle := activity.obstacle():
            raise UnavailableError(f"Kernels cannot be timed one by one in this process: {obstacle}.")
        repeat = 1 if recording.repeat is None else counters.job.repeat
        settings = replace(counters.settings, repeat=repeat, clock=ACTIVITY_RECORDS, timing=ACTIVITY_RECORDS)
        counters.log.add((), counters.collector.environment, settings)
        if recording.sampler:
            self._notifier = Notifier(recording.sampler, counters.log, self._subscriber.hear_launches)
        gpus = self._notifier.gpus if self._notifier else ()
        calls = slow_functions() if self._is_whole_program else {}
        self._subscriber.time_calls(calls)
        counters.log.write(TraceStart(counters.log.process, recording.point, recording.repeat, calls, gpus))
        self._latest = self._present()
        self._stretches.append(self._latest)
        counters.measuring(self._start_tracer)
        if self._bursts:
            self._bursts.begin(calls)

    def _start_tracer(self) -> None:
        session = self._counters.collector.session
        kinds = activity.ALL_WORK if self._is_whole_program else activity.KERNELS
        self._tracer = activity.Tracer(session.context, kinds=kinds, to=self._log)
        if self._notifier:
            self._notifier.begin(session.device, may_be_brief=self._recording.may_be_brief)
        self._ended = threading.Event()
        if self._counters.log.is_durable or self._notifier:
            self._ticking = threading.Thread(
                target=self._tick, args=(self._ended,), name="cuptiprof-trace", daemon=True
            )
            self._ticking.start()

    @property
    def _is_whole_program(self) -> bool:
        """Whether its gaps are worth explaining, which takes its copies and the host's slow calls."""
        recording = self._recording
        return not self._counters.job.embedded or (bool(recording.sampler) and recording.repeat is None)

    def before_launch(self, launch: LaunchCall) -> bool:
        if launch.context and not launch.during_capture:
            self._launching.add(threading.get_native_id())
            if self.wants_work:
                self._begin()
            self._begin_stretch(lambda: launch.correlation)  # which has the ranges of a thread that is new
            if self._notifier:
                self._notifier.on_launch(is_graph=not launch.symbol)
        return False

    def begin_step(self) -> None:
        self._steps += 1
        self._in_step = self._steps > 1  # the first warms up

    def end_step(self, *, cut_short: bool) -> None:
        self._in_step = False

    def catch_up(self) -> None:
        self._begin_stretch(self._next_correlation)

    def _begin_stretch(self, correlation: Callable[[], int]) -> None:
        """Does so only if anything has changed."""
        if self._tracer and (present := self._present()) != self._latest:
            self._latest = present
            self._stretches.append(present._replace(correlation=correlation()))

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

    def _log(self, records: Records) -> None:
        """Is called on CUPTI's threads, and on ours."""
        with self._logging:
            begun, part = [self._stretches.popleft() for _ in range(len(self._stretches))], self._thinner.part
            calls, is_kept = self._subscriber.take_calls(), self._thinner.is_kept
            self._thinner.add(len(records.data) + len(calls) + _STRETCH_BYTES * len(begun))
            looks = self._looks.take() if self._looks else ()
            if self._bursts and (stacks := self._bursts.take()):
                self._counters.log.write(stacks)
            if is_kept:
                self._counters.log.write(TraceBuffer(records, begun, part, calls, looks))
                return
            self._stretches.extendleft(reversed(still_holding(begun, records)[-_MOST_STRETCHES // 2 :]))
            if last := records.last_kernel:
                self._counters.log.write(Dropped(last.end))

    def _tick(self, ended: threading.Event) -> None:
        """Keeps the sampler informed, and has CUPTI hand its buffers over now and then."""
        for tick in itertools.count(1):
            has_ended = self._looks.wait(ended, _TICK_SECONDS) if self._looks else ended.wait(_TICK_SECONDS)
            if has_ended or not (tracer := self._tracer):
                return
            with suppress(Error):
                self._pause_or_resume(tracer)
                if (notifier := self._notifier) and self._thinner.is_worth_sampling:
                    notifier.renew()
                    if self._bursts:
                        self._bursts.check()
                elif notifier:
                    notifier.pause()
                if tick % _TICKS_A_FLUSH == 0:
                    tracer.flush(unfinished=False)
                    self._note_pause()
                if len(self._stretches) > _MOST_STRETCHES:
                    self._log(Records(b"", {}, {}))

    def _pause_or_resume(self, tracer: activity.Tracer, *, must_trace: bool = False) -> None:
        with self._switching:
            if self._thinner.is_due or (must_trace and self._thinner.is_paused):
                tracer.flush(unfinished=True)
                self._log(Records(b"", {}, {}))  # which drops the calls and the looks of the pause
                self._note_pause()
                with self._logging:
                    while len(self._stretches) > 1:  # only the latest can hold for a launch that is traced
                        self._stretches.popleft()
                tracer.switch(is_on=True)
                self._thinner.resume()
            elif self._has_context and not self._subscriber.capturing and self._thinner.pause():
                tracer.switch(is_on=False)

    def _note_pause(self) -> None:
        if self._thinner.is_paused:
            self._counters.log.write(Dropped(now_ns()))

    def before_context_ends(self) -> None:
        self._drain(self._counters.job.timeout)

    def stop(self) -> None:
        job = self._counters.job
        self._drain(job.timeout if job.embedded else min(job.timeout, _EXIT_SECONDS))
        if self._tracer and not job.embedded:
            other_tools.check_own_tracing()
        self.abandon()

    def _drain(self, seconds: float) -> None:
        """Waits that long at most for the kernels that are queued, since one has its times only once it has ended."""
        self._has_context = False
        if not self._tracer:
            return
        self._pause_or_resume(self._tracer, must_trace=True)
        if session := self._counters.session:
            session.gpu.settle(seconds)
            if session.gpu.busy:
                self._counters.log.omit(_UNFINISHED)
        if self._notifier:
            self._notifier.pause()
        self._tracer.flush(unfinished=True)

    def abandon(self) -> None:
        tracer, self._tracer, self._notifier = self._tracer, None, None
        if self._bursts:
            self._bursts.close()
        if tracer and not self._counters.collector.session.gpu.forked:
            self._ended.set()
            if self._ticking:
                self._ticking.join()
            tracer.close()
