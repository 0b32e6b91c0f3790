"""Writes one trace to a log: CUPTI's buffers as they are, and what is needed to read them."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from cuptiprof.cupti import activity, records
from cuptiprof.cupti.callback_filter import now_ns
from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.records import Records
from cuptiprof.engine.session import Session
from cuptiprof.errors import Error
from cuptiprof.events.log import Dropped, Log, Stretch, TraceBuffer, TraceEnd, still_holding
from cuptiprof.recording.notifier import Notifier
from cuptiprof.recording.thinner import Thinner

if TYPE_CHECKING:
    from cuptiprof.recording.stacks.traced import TracedStacks

_TICK_SECONDS = 0.1  # each holds a program up for a millisecond or more
_TICKS_A_FLUSH = 10  # so that a program that is killed loses no more than a second
_STRETCH_BYTES, _MOST_STRETCHES = 100, 10_000  # that wait for a buffer, which never comes while nothing is launched
_NO_RECORDS = Records(b"", {}, {})


class TraceWriter:
    """Traces from `resume` until `pause`, `cut_off` or `close`. Its thread keeps the log and the sampler informed."""

    def __init__(
        self, log: Log, subscriber: Subscriber, notifier: Notifier | None, stacks: TracedStacks | None, *, thins: bool
    ) -> None:
        self.log, self._subscriber, self.notifier, self._stacks = log, subscriber, notifier, stacks
        self._thinner = Thinner(is_on=thins)
        self._stretches: deque[Stretch] = deque()  # that have yet to be logged
        self._logging, self._switching = threading.Lock(), threading.Lock()
        self._tracer: activity.Tracer | None = None
        self._thread: threading.Thread | None = None
        self._ended = threading.Event()  # for that thread
        self.is_running = self.is_cut_off = self._is_on = False  # the last is CUPTI's, which also thins and lingers
        self.may_thin = True  # by turning tracing off, which needs a context

    def add(self, stretch: Stretch) -> None:
        self._stretches.append(stretch)

    def resume(self, session: Session, kinds: Sequence[str], *, may_be_brief: bool) -> None:
        """Begins to trace those kinds of activity, once the GPU is being sampled."""
        self._end_thread()
        self.log.update(is_paused=False)
        if self.notifier:
            self.notifier.await_sampler(session.device, may_be_brief=may_be_brief)
        with self._logging:
            self._subscriber.take_calls()  # those of the pause
        self._switch(is_on=True)
        self._tracer = self._tracer or activity.Tracer(session.context, kinds=kinds, to=self._write)
        if self._thinner.is_paused:
            self._thinner.resume()
        self.is_running = True
        if self._stacks:
            self._stacks.bursts.resume()
        if self.notifier:
            self.notifier.renew()
        if self.log.is_durable or self.notifier:
            self._start_thread(self._tick)

    def pause(self) -> None:
        """Wants no more launches, and waits for none. Tracing stays on until those so far have been logged.

        That is since a graph that is launched untraced overwrites the times of its last traced launch.
        """
        self._fall_silent()
        self._write(_NO_RECORDS)  # with the host's calls so far, since `resume` drops those that are left
        self._start_thread(partial(self._linger, records.buffers_so_far()))

    def cut_off(self) -> None:
        """Ends the trace at this moment. Its thread collects the buffers that CUPTI still has."""
        if not self.is_cut_off:
            self.is_cut_off = True
            self._fall_silent()
            self.log.write(TraceEnd(now_ns()))
            self._switch(is_on=False)
            self._start_thread(partial(self._collect, records.buffers_so_far()))

    def await_buffers(self, seconds: float) -> None:
        """Waits that long at most, after `cut_off`. It needs no lock."""
        if thread := self._thread:
            thread.join(seconds)

    def trace_the_end(self) -> None:
        """Ends any pause between a long trace's parts, and begins no other until `may_thin` is set again."""
        self.may_thin = False
        if self.is_running:
            self._thin(must_trace=True)

    def flush(self) -> None:
        """Logs all records. Those of kernels that have yet to end are lost."""
        if self.notifier:
            self.notifier.pause()
        self._flush(unfinished=True)

    def close(self) -> None:
        self._fall_silent()
        if self._tracer:
            self._tracer.close()

    def _fall_silent(self) -> None:
        self._end_thread()
        self.is_running = False
        if self._stacks:
            self._stacks.bursts.pause()
        if self.notifier:
            self.notifier.stop_hearing()

    def _write(self, written: Records) -> None:
        """Is called on CUPTI's threads, and on ours."""
        with self._logging:
            begun, part = [self._stretches.popleft() for _ in range(len(self._stretches))], self._thinner.part
            calls, is_kept = self._subscriber.take_calls(), self._thinner.is_kept
            self._thinner.add(len(written.data) + len(calls) + _STRETCH_BYTES * len(begun))
            looks = self._stacks.take_looks() if self._stacks else ()
            if self._stacks:
                self._stacks.write()
            if is_kept:
                self.log.write(TraceBuffer(written, begun, part, calls, looks))
                return
            self._stretches.extendleft(reversed(still_holding(begun, written)[-_MOST_STRETCHES // 2 :]))
            if last := written.last_kernel:
                self.log.write(Dropped(last.end))

    # The thread

    def _start_thread(self, work: Callable[[], object]) -> None:
        self._ended.clear()
        self._thread = threading.Thread(target=work, name="cuptiprof-trace", daemon=True)
        self._thread.start()

    def _end_thread(self) -> None:
        self._ended.set()
        if thread := self._thread:
            self._thread = None
            thread.join()

    def _tick(self) -> None:
        """Keeps the sampler informed, and has CUPTI hand its buffers over now and then."""
        for tick in itertools.count(1):
            if self._stacks.wait(self._ended, _TICK_SECONDS) if self._stacks else self._ended.wait(_TICK_SECONDS):
                return
            with suppress(Error):
                self._thin()
                if self.notifier and self._thinner.is_worth_sampling:
                    self.notifier.renew()
                    if self._stacks:
                        self._stacks.bursts.check()
                elif self.notifier:
                    self.notifier.pause()
                if tick % _TICKS_A_FLUSH == 0:
                    self._flush(unfinished=False)
                    self._note_thinning()
                if len(self._stretches) > _MOST_STRETCHES:
                    self._write(_NO_RECORDS)

    def _linger(self, buffers: range) -> None:
        with suppress(Error):
            if self._collect(buffers):
                self._switch(is_on=False)
                if self._collect(records.buffers_so_far()):
                    self.log.update(is_paused=True)

    def _collect(self, buffers: range) -> bool:
        """Logs those as their kernels end. Returns whether it has all of them."""
        began = time.monotonic()
        with suppress(Error):
            while not self._ended.wait(min((time.monotonic() - began) / 4, 1)):
                self._flush(unfinished=False)
                if not records.are_awaited(buffers):
                    return True
        return False

    def _flush(self, *, unfinished: bool) -> None:
        if self._tracer:
            self._tracer.flush(unfinished=unfinished)

    def _switch(self, *, is_on: bool) -> None:
        if self._tracer and is_on != self._is_on:
            self._tracer.switch(is_on=is_on)
        self._is_on = is_on

    def _thin(self, *, must_trace: bool = False) -> None:
        """Turns tracing off between the parts of a long trace that are kept, and on again."""
        with self._switching:
            if self._thinner.is_due or (must_trace and self._thinner.is_paused):
                self._flush(unfinished=True)
                self._write(_NO_RECORDS)  # which drops the calls and the looks of the pause
                self._note_thinning()
                with self._logging:
                    while len(self._stretches) > 1:  # only the latest can hold for a launch that is traced
                        self._stretches.popleft()
                self._switch(is_on=True)
                self._thinner.resume()
            elif self.may_thin and not self._subscriber.capturing and self._thinner.pause():
                self._switch(is_on=False)

    def _note_thinning(self) -> None:
        if self._thinner.is_paused:
            self.log.write(Dropped(now_ns()))
