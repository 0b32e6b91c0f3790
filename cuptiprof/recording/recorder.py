"""The one way in which a program's own launches and ranges are measured, for `run` and for `Profiler`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cuptiprof.cupti import interrupts
from cuptiprof.cupti.callbacks import Subscriber, functions_named
from cuptiprof.cupti.calls import BEGINS_CAPTURE, ENDS_CAPTURE, RELEASES_CONTEXT, DriverCall, LaunchCall
from cuptiprof.cupti.nvtx import Edge, NvtxCall
from cuptiprof.engine.restore.guard import MemoryGuard, watched, writing
from cuptiprof.events.filter import LaunchFilter
from cuptiprof.events.log import Log
from cuptiprof.names.demangle import OWN_PREFIX
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.method import Method
from cuptiprof.recording.options import Recording
from cuptiprof.recording.schedules import ReplayLaunch, Schedule, WarmUp
from cuptiprof.recording.scopes import Scope, Scopes, is_a_library
from cuptiprof.recording.tracing import Tracing

_POLL_SECONDS = 0.005
_START, _STOP = "cuProfilerStart", "cuProfilerStop"
_ENDS_CONTEXT = ("cuCtxDestroy", "cuDevicePrimaryCtxReset", RELEASES_CONTEXT)
_FOLLOWED = (_START, _STOP, ENDS_CAPTURE, *_ENDS_CONTEXT)
# A capture forbids the wait that ends a pass, and for the others the driver launches a kernel unannounced.
_ENDS_PASS = (*BEGINS_CAPTURE, "cuCtxResetPersistingL2Cache", "cuLaunchGrid", "cuLaunchCooperativeKernelMulti")


class Hooks(NamedTuple):
    """What a process of a command needs to hear from its recorder."""

    stopped: Callable[[BaseException | None], None]  # gets the failure, if there was one
    called: Callable[[DriverCall], None]  # gets each of the program's calls that is heard
    forked: Callable[[], None]
    hears_nvtx: bool


class Recorder:
    """Hears the program through CUPTI's callbacks, which take turns at one lock. It can start and stop many times.

    It stops by itself when its schedule is done, or when measuring fails. A failure never reaches the program through a
    callback: it is kept in `failure`. The methods that are called directly raise it.
    """

    def __init__(self, counters: Counters, guard: MemoryGuard, hooks: Hooks | None = None) -> None:
        """Without `hooks` the caller marks ranges and steps itself, and by range no callback is needed at all."""
        self._counters, self._job, self._guard, self._hooks = counters, counters.job, guard, hooks
        self.scopes = Scopes(per_thread=bool(hooks))
        self.is_recording = False
        self.failure: BaseException | None = None
        self._lock = threading.RLock()
        self._inside: int | None = None  # the thread whose driver calls are our own
        self._launching: int | None = None  # the thread that keeps the lock until its launch has returned
        self._step: Scope | None = None  # the NVTX range that is the current step
        self._step_is_over = False  # that range has ended, perhaps during a capture
        self._is_behind = False  # something has happened since `_catch_up` last got through
        self.subscriber: Subscriber | None = None
        self._method = Method(counters, self.scopes)  # for callbacks that come before there is a real one
        if hooks or self._job.by_kernel:
            self._subscribe()
        try:
            self._method = self._new_method()
            self._listen()
        except BaseException:
            self.close()
            raise

    def _subscribe(self) -> None:
        job, hooks = self._job, self._hooks
        self._work = writing()
        self._guarded = watched(writes=True) if job.replays_launches else set()
        self._for_hooks: frozenset[str] = frozenset()
        self._always = frozenset(self._guarded - self._work)
        followed = functions_named((*_FOLLOWED, *_ENDS_PASS) if job.counts_launches else _FOLLOWED)
        self._while_recording = self._always | self._guarded | followed
        self.subscriber = Subscriber(
            launch=self._on_launch,
            launched=self._on_launched,
            nvtx=self._on_nvtx if hooks and hooks.hears_nvtx else None,
            ignores_domain=is_a_library if job.ignores_libraries else None,
            forked=hooks.forked if hooks else None,
            lock=self._lock,
        )
        self.subscriber.count_references()

    def _new_method(self) -> Method:
        """Imports only the one that it needs, since a program waits for that inside its first call of CUDA."""
        if not self._job.by_kernel or not self.subscriber:
            from cuptiprof.recording.ranges import RangeCounter

            return RangeCounter(self._counters, self.scopes, self.subscriber, self._hold_other_threads)
        if self._job.traces:
            return Tracing(self._counters, self.scopes, self.subscriber)
        from cuptiprof.recording.graphs import Graphs
        from cuptiprof.recording.launches import LaunchCounter
        from cuptiprof.recording.stacks.each_launch import EachLaunch

        self.graphs = Graphs(self.subscriber)
        owners = EachLaunch(self.subscriber, self._counters.log, self.scopes)
        return LaunchCounter(self._counters, self.scopes, self.graphs, self._guard, owners)

    def _new_schedule(self, recording: Recording, launch_filter: LaunchFilter) -> Schedule:
        arguments = self._counters, recording, launch_filter
        if recording.rerun:
            from cuptiprof.recording.by_run import ByRun

            return ByRun(*arguments)
        if not self._job.counts_launches or not self.subscriber:
            return Schedule(*arguments)
        if self._job.by_step:
            from cuptiprof.recording.by_step import ByStep

            return ByStep(*arguments, self.subscriber.hear_launches)
        return WarmUp(*arguments) if recording.is_warm_up else ReplayLaunch(*arguments)

    def start(self, recording: Recording, launch_filter: LaunchFilter) -> None:
        """Begins to record. This does not start CUDA."""
        with self._working():
            self.failure, self._step = None, None
            self.schedule = self._new_schedule(recording, launch_filter)
            self._guard.forget_calls()
            if self.subscriber:
                self.subscriber.hear_launches(self._job.counts_launches or bool(recording.victim or recording.sampler))
            self.is_recording = True
            self._counters.begin(self.schedule)
            self._method.start(self.schedule)
            self._listen()

    def stop(self) -> None:
        """Ends what is open, and logs all that has been measured."""
        self._on_launched(False)
        with self._working():
            if self.is_recording:
                self._method.stop()
                self._end_step(anyway=True)
                self._counters.finish()
                self._after_recording(None)

    def abandon(self, error: BaseException, *, read_out: bool = True) -> None:
        """Stops after a failure, and keeps what has been counted if the GPU allows. It may raise a better error."""
        with self._lock:
            outer, self._inside = self._inside, threading.get_ident()
            was_recording, self.is_recording, self.failure = self.is_recording, False, error
            try:
                if was_recording:
                    self._method.abandon()
                    self._counters.abandon(error, read_out=read_out)
            except Exception as better:
                if not interrupts.is_the_programs(error):
                    self.failure = better
                    raise
            finally:
                self._after_recording(self.failure)
                self._inside = outer

    def _after_recording(self, failure: BaseException | None) -> None:
        self.is_recording = False
        if self._hooks:
            self._hooks.stopped(failure)
        self._listen()

    def close(self) -> None:
        """Stops listening, and lets go of the program's objects, which a cycle of its parts would keep alive."""
        if self.subscriber:
            self.subscriber.close()
        self.failure = None  # whose traceback has the program's frames
        self._job = self._counters.job = self._job.without_work()

    def hear_for_hooks(self, functions: Collection[str]) -> None:
        """Sets the driver functions whose calls are heard only to be passed to the hooks."""
        with self._lock:
            self._for_hooks = frozenset(functions)
            self._listen()

    # For a caller that marks the work itself

    def mark(self, call: NvtxCall) -> None:
        """Begins or ends a range."""
        with self._working():
            if (scope := self.scopes.apply(call)) and self.is_recording:
                self._on_scope(scope, ends=call.edge in (Edge.POP, Edge.END))
                self._catch_up()

    def set_started(self, started: bool) -> None:
        """Says whether launches are wanted from now on, as cudaProfilerStart and Stop do."""
        self._if_recording(lambda: setattr(self.schedule.filter, "started", started))

    def begin_trace(self, log: Log, sampler: Path | None) -> None:
        """Wakes a dormant recording for one period, which is logged there. It is for a thread of cuptiprof's."""
        self._outside_graph_capture(lambda: self._tracing.begin_trace(log, sampler))

    def end_trace(self) -> None:
        """Ends that. The program goes on while its queued kernels are waited for, since the lock is free then."""
        waits: list[Callable[[], object]] = []
        self._outside_graph_capture(lambda: waits.append(self._tracing.cut_trace_off()))
        for wait in waits:
            wait()
        self._outside_graph_capture(self._tracing.close_trace)

    @property
    def _tracing(self) -> Tracing:
        assert isinstance(self._method, Tracing), "only a trace has periods"
        return self._method

    def _outside_graph_capture(self, action: Callable[[], object]) -> None:
        while self.is_recording:
            with self._lock:
                if not self._capturing or (self.subscriber and self.subscriber.capturing_here):  # which could not end
                    self._in_callback(action)
                    return
            time.sleep(_POLL_SECONDS)

    def begin_step(self) -> None:
        self._if_recording(self._method.begin_step)

    def end_step(self) -> None:
        self._if_recording(lambda: self._method.end_step(cut_short=False))

    def flush(self) -> None:
        self._if_recording(self._counters.read_out)

    def yield_counters(self) -> None:
        """Lets a waiting process have the counters, if it can. It is safe on any thread."""
        self._in_callback(lambda: None)

    # Callbacks

    def _on_launch(self, launch: LaunchCall) -> None:
        def begin() -> None:
            if self._method.before_launch(launch):
                self._lock.acquire()
                self._launching = threading.get_ident()

        if self._inside != threading.get_ident() and not (launch.symbol or "").startswith(OWN_PREFIX):
            self._on_launched(False)  # in case an interrupt kept the last one's end from us
            self._in_callback(begin)

    def _on_launched(self, succeeded: bool) -> None:
        if self._inside == (thread := threading.get_ident()):
            return
        self._method.on_any_return()
        if self._launching == thread:
            try:
                self._launching = None
                self._in_callback(lambda: self._method.after_launch(succeeded=succeeded))
            finally:
                self._lock.release()

    def _on_nvtx(self, call: NvtxCall) -> None:
        if self._inside != threading.get_ident():
            with _keeping_failures():
                self.mark(call)

    def _on_scope(self, scope: Scope, *, ends: bool) -> None:
        """Passes the edge on, or makes a step of it. One occurrence inside another is part of that."""
        if not (step := self.schedule.recording.step):
            self._method.on_scope(scope, ends=ends)
        elif ends:
            self._step_is_over |= scope is self._step
        elif not self._step and not self._capturing and step.matches(scope.label):
            self._step, self._step_is_over = scope, False
            self._method.begin_step()

    def _end_step(self, *, anyway: bool = False) -> None:
        if self._step and (self._step_is_over or anyway):
            self._step = None
            self._method.end_step(cut_short=not self._step_is_over)

    def _on_call(self, call: DriverCall) -> None:
        if self._inside == threading.get_ident():
            return
        if call.function.startswith(ENDS_CAPTURE) and not self._is_behind:  # XLA captures many times in each step
            return
        if self._hooks:
            self._hooks.called(call)
        if call.function in self._method.functions and not self._capturing:
            self._in_callback(lambda: self._method.on_call(call))
        if call.function in self._work:  # where launches are counted, the guard holds other threads off, not the lock
            if call.entering and self.is_recording and (self._method.wants_work or not self._job.counts_launches):
                self._in_callback(self._before_work)
        elif call.function.startswith(_FOLLOWED) and not self._leaves_context_alive(call):
            self._in_callback(lambda: self._follow(call))
        elif call.entering and call.function.startswith(_ENDS_PASS) and self._counters.ranges.counting:
            self._in_callback(self._counters.read_out)
        if call.function in self._guarded:
            self._guard.on_call(call)

    def _leaves_context_alive(self, call: DriverCall) -> bool:
        """Only the release of a primary context's last reference is worth waiting for kernels."""
        is_release = call.function.startswith(RELEASES_CONTEXT) and call.entering
        return bool(is_release and self.subscriber and self.subscriber.references.get(call.integer(0), 0) > 1)

    def _before_work(self) -> None:
        if not self._capturing and self._method.wants_work:
            self._method.before_work()

    def _follow(self, call: DriverCall) -> None:
        name, launch_filter = call.function, self.schedule.filter
        if (name == _START and call.succeeded) or (name == _STOP and call.entering):
            if launch_filter.rules.from_start is not None:
                launch_filter.started = name == _START
            self._method.on_profiler_call(starting=name == _START)
        elif call.entering and name.startswith(_ENDS_CONTEXT) and not self._capturing:
            self._method.before_context_ends()
            if not self.schedule.is_listening:  # it is a step at the program's own pace, whose trace needs the context
                self._end_step(anyway=True)
            self._counters.read_out()
            self._counters.leave_context()

    # Between measurements

    @property
    def _capturing(self) -> bool:
        return bool(self.subscriber and self.subscriber.capturing)

    def _catch_up(self) -> None:
        """Does what had to wait for a capture or a launch to end, and stops if nothing more will be measured."""
        if not self.is_recording or self._capturing or self._launching:
            return
        self._is_behind = False
        self._end_step()
        self._method.catch_up()
        if not self._counters.ranges.open and (self.schedule.is_done or not self._counters.log.is_read):
            self.stop()
        else:
            self._counters.yield_counters()
            self._listen()

    def _listen(self) -> None:
        """Hears only the driver functions that matter now, since each costs the program a call into Python."""
        if not self.subscriber:
            return
        if not self.is_recording:
            self.subscriber.hear_launches(False)
            self._listen_for(self._always)
        else:
            functions = self._while_recording | self._method.functions
            self._listen_for(functions | self._work if self._method.wants_work else functions)

    def _listen_for(self, functions: frozenset[str]) -> None:
        assert self.subscriber
        self.subscriber.listen_for(functions | self._for_hooks, self._on_call)

    def _hold_other_threads(self) -> None:
        """Until `_catch_up`, their next launch or copy comes to `_on_call`, and waits for the lock."""
        if self.subscriber and self._guard.other_threads():
            self._listen_for(self._while_recording | self._method.functions | self._work)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Holds the lock, takes this thread's driver calls for our own, and abandons the recording on an error."""
        with self._lock:
            outer, self._inside, self._is_behind = self._inside, threading.get_ident(), True
            try:
                yield
            except BaseException as error:
                self.abandon(error)
                raise
            finally:
                self._inside = outer

    def _if_recording(self, action: Callable[[], object]) -> None:
        with self._working():
            if self.is_recording:
                action()
                self._catch_up()

    def _in_callback(self, action: Callable[[], object]) -> None:
        with _keeping_failures():
            self._if_recording(action)


@contextmanager
def _keeping_failures() -> Iterator[None]:
    """In a callback an exception has nowhere to go. What the program's signal handlers raise is raised again later."""
    try:
        yield
    except BaseException as error:
        if interrupts.is_the_programs(error):
            interrupts.raise_later(error)
