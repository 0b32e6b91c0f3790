"""Hears what a process does with CUDA, has it measured, and keeps every failure away from the program."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from cuptiprof.cupti import interrupts
from cuptiprof.cupti.callbacks import DriverCall, LaunchCall, Subscriber, driver_functions
from cuptiprof.cupti.nvtx import Edge, NvtxCall
from cuptiprof.engine.job import Job
from cuptiprof.engine.restore.guard import MemoryGuard, watched, writing
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import Error
from cuptiprof.events.shared_counts import SharedCounts
from cuptiprof.exit import leave_at_once
from cuptiprof.gpu.device import current_context
from cuptiprof.modes.attach.guest.launches import CommandLaunches
from cuptiprof.modes.attach.guest.loop import ProgramSteps
from cuptiprof.modes.attach.guest.marks import Mark, Marks
from cuptiprof.modes.attach.guest.picker import Picker
from cuptiprof.modes.attach.guest.ranges import Ranges
from cuptiprof.modes.attach.guest.station import Station
from cuptiprof.modes.attach.guest.tracing import Tracing
from cuptiprof.modes.attach.guest.voice import Voice, open_voice
from cuptiprof.modes.launches import ending_a_pass
from cuptiprof.result import Process
from cuptiprof.run import driver_start
from cuptiprof.run.config import RunConfig
from cuptiprof.run.endings import end_ancestors, failure_as_data
from cuptiprof.run.mode import ProgramMode, Unit
from cuptiprof.workloads.kernels import OWN_PREFIX

_START, _STOP = "cuProfilerStart", "cuProfilerStop"
_ENDS_CONTEXT = ("cuCtxDestroy", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxRelease")
_ENDS_CAPTURE = "cuStreamEndCapture"
_FOLLOWED = (_START, _STOP, _ENDS_CAPTURE, *_ENDS_CONTEXT)
_INTERRUPTED = 130
_FORKED = (
    "A process ran unmeasured, because it was forked after cuptiprof had begun to listen in its parent. That happens "
    "at the parent's first NVTX call or Python thread, or without cuptiprof's C library at its start. Spawn it instead."
)


class Guest:
    """Callbacks come from every thread, and take turns. After a failure or the last pick, the program runs on alone."""

    def __init__(
        self, job: Job[ProgramMode], config: RunConfig, process: Process, voice: Voice, *, native: bool
    ) -> None:
        self._job, self._mode = job, job.mode
        self._config, self._process, self._voice = config, process, voice
        self._lock = threading.RLock()
        self._inside: int | None = None  # the thread whose driver calls are our own
        self._launching: int | None = None  # the thread that keeps the lock until its launch has returned
        self._stopped = False
        self._has_used_cuda = False
        self._forked_child: int | None = None
        self._subscriber: Subscriber | None = None
        self._marks = Marks()
        self.startup = driver_start.DriverStart()
        self._watch = MemoryGuard(job.timeout)
        self._watch.native = native
        self._station = station = Station(job, config, process, voice, self._give_way)
        self._picker = Picker(self._mode.choice, SharedCounts(config.run_folder / "tally"), station.ledger)
        self._launches: CommandLaunches | None = None  # these three need the subscriber
        self._tracing: Tracing | None = None
        self._steps: ProgramSteps | None = None
        self._ranges = Ranges(job, station, self._picker, self._marks, self._hold_other_threads)
        self._work: set[str] = set()  # the driver functions that give the GPU work
        self._watched: set[str] = set()  # those that the watch must hear
        self._end_pass: set[str] = set()  # those that no pass over launches may be open for
        self._functions: set[str] = set()  # all that are always heard

    @property
    def hears_nvtx(self) -> bool:
        return self._mode.hears_nvtx

    @property
    def listens(self) -> bool:
        return not self._stopped and os.getpid() == self._process.pid

    def start(self, after_cupti: Callable[[], object]) -> None:
        """This does not start CUDA. `after_cupti` is called whenever CUPTI has set itself up on a context."""
        self._station.on_start = after_cupti
        os.register_at_fork(after_in_child=self._station.forget_in_forked_child)
        with self._guarded():
            by_kernel = self._mode.counts_launches
            own = (*_FOLLOWED, *driver_start.MAKES_CONTEXT) if self._watch.native else _FOLLOWED
            self._watched = watched(writes=True) if by_kernel and not self._mode.step else set()
            self._end_pass = ending_a_pass() if by_kernel else set()
            self._functions = (
                self._watched | self._end_pass | {name for name in driver_functions() if name.startswith(own)}
            )
            self._work = writing()
            self._subscriber = Subscriber(
                launch=self._on_launch if by_kernel else self._tag_launch if self._mode.victim else None,
                launched=self._on_launched,
                nvtx=self._on_nvtx if self.hears_nvtx else None,
                call=self._on_call,
                functions=self._wanted_functions,
                started=self.startup.end if self._watch.native else None,
                forked=self._on_call_in_forked_child,
                lock=self._lock,
            )
            self._make_parts(self._subscriber)

    def _make_parts(self, subscriber: Subscriber) -> None:
        job, station, picker, marks = self._job, self._station, self._picker, self._marks
        if self._mode.traces:
            self._tracing = Tracing(self._mode, station, picker, marks, self._voice, subscriber)
        if self._mode.step:
            self._steps = ProgramSteps(job, station, picker, subscriber, self._tracing)
        if self._mode.counts_launches:
            self._launches = CommandLaunches(job, station, picker, marks, self._watch, subscriber)
        subscriber.listen_for(self._wanted_functions)

    def finish(self) -> None:
        """At the process's exit."""
        if os.getpid() != self._process.pid:
            return
        self._on_launched(False)
        with self._guarded():
            ending = getattr(sys, "last_value", None)
            if isinstance(ending, KeyboardInterrupt) and not self._stopped:
                self._leave_if_gpu_is_busy(ending)
            self._stop()
        subscriber, self._subscriber = self._subscriber, None
        if subscriber:
            subscriber.close()

    # Callbacks

    @property
    def _deaf(self) -> bool:
        return self._stopped or self._inside == threading.get_ident()

    @property
    def _capturing(self) -> bool:
        return bool(self._subscriber and self._subscriber.capturing)

    def _on_launch(self, launch: LaunchCall) -> None:
        if self._deaf or (launch.symbol or "").startswith(OWN_PREFIX):
            return
        self._on_launched(False)  # in case an interrupt kept the last one's end from us
        with self._guarded():
            if not self._stopped:
                self._before_work()
            if not self._stopped and self._launches and self._launches.before(launch):
                self._lock.acquire()
                self._launching = threading.get_ident()
            else:
                self._between_measurements()

    def _tag_launch(self, launch: LaunchCall) -> None:
        if self._deaf or (launch.symbol or "").startswith(OWN_PREFIX):
            return
        if self._ranges.program_is_due and not self._capturing:
            self._act(self._ranges.begin_program)
        with self._guarded():
            if self._station.victim and not self._stopped:
                self._station.victim.before(launch)

    def _on_launched(self, succeeded: bool) -> None:
        if self._station.victim and self._inside != threading.get_ident():
            self._station.victim.after()
        if self._launching != threading.get_ident() or self._inside == self._launching:
            return
        with self._guarded():
            self._launching = None
            self._lock.release()
            if self._launches and not self._stopped:
                self._launches.after(succeeded=succeeded)
            self._between_measurements()

    def _on_nvtx(self, call: NvtxCall) -> None:
        if self._deaf:
            return
        with self._guarded():
            mark = self._marks.apply(call)
            if self._stopped or not mark:
                return
            ends = call.edge in (Edge.POP, Edge.END)
            if self._mode.unit is Unit.NVTX_RANGE:
                self._on_range(mark, ends=ends)
            elif self._steps and ends:
                self._steps.end_mark(mark)
            elif self._steps and not self._capturing:
                self._steps.begin_mark(mark)
            self._between_measurements()

    def _on_range(self, mark: Mark, *, ends: bool) -> None:
        if ends:
            self._ranges.end_mark(mark, capturing=self._capturing)
        elif not self._capturing:  # nothing runs in a capture
            self._ranges.begin_mark(mark)
        elif self._subscriber and not self._subscriber.capturing_here:
            self._ranges.miss(mark)

    def _on_call(self, call: DriverCall) -> None:
        if self._deaf:
            return
        self._has_used_cuda = True
        if self._watch.native:
            self.startup.hear(call)
        if call.function in self._work:
            if call.entering and (self._wants_work or not self._launches):
                self._act(self._before_work)
        elif call.function.startswith(_FOLLOWED):
            self._act(lambda: self._follow(call))
        elif call.entering and call.function in self._end_pass and self._station.ranges.counting:
            self._act(self._station.save)
        if call.function in self._watched and not self._stopped:
            self._watch.hear(call)

    def _act(self, action: Callable[[], object]) -> None:
        with self._guarded():
            if not self._stopped:
                action()
                self._between_measurements()

    def _hold_other_threads(self) -> None:
        """Until `_between_measurements`, their next launch or copy comes to `_on_call`, and waits for the lock."""
        if self._subscriber and self._watch.other_threads():
            self._subscriber.listen_for(self._functions | self._work)

    @property
    def _wants_work(self) -> bool:
        """Whether something is to be done before the program next gives the GPU work."""
        if self._tracing:
            return not self._tracing.has_begun
        return self._station.needs_priming or (self._mode.unit is not Unit.LAUNCH and self._ranges.waits_for_work)

    def _before_work(self) -> None:
        if self._capturing or not self._wants_work:
            return
        if self._tracing:
            if current_context():
                self._tracing.begin()
        elif not self._station.needs_priming:
            self._ranges.count_if_possible()
        elif self._ranges.in_chosen_context():
            self._station.prime()

    def _follow(self, call: DriverCall) -> None:
        name = call.function
        if (name == _START and call.succeeded) or (name == _STOP and call.entering):
            self._picker.profiler_called(starting=name == _START)
            if self._mode.unit is Unit.PROFILER_RANGE:
                self._ranges.profiler_called(starting=name == _START, capturing=self._capturing)
        elif self._capturing:
            return
        elif name.startswith(_ENDS_CAPTURE):
            self._ranges.capture_ended()
        elif call.entering and name.startswith(_ENDS_CONTEXT):
            self._end_work_in_context()
            self._station.close()

    def _end_work_in_context(self) -> None:
        if self._tracing:
            self._tracing.flush()
        elif self._steps and self._steps.at_own_pace:
            self._steps.end_if_over(anyway=True)

    def _on_call_in_forked_child(self) -> None:
        """It can use CUDA only if its parent had not, and CUPTI's threads did not come with it."""
        if self._forked_child != os.getpid() and not self._has_used_cuda and not self._station.session:
            self._forked_child = os.getpid()
            voice = open_voice(self._config, replace(self._process, pid=os.getpid()))
            results = ResultBuilder("run")
            results.omit(_FORKED, _FORKED, pid=os.getpid())
            voice.end(results.result())

    def _give_way(self) -> None:
        with self._guarded():
            if not self._stopped and not self._capturing:
                self._station.give_way()

    def _between_measurements(self) -> None:
        if self._stopped or self._capturing or self._launching:
            return
        if self._steps:
            self._steps.end_if_over()
        if self._tracing:
            self._tracing.note_change()
        is_done = self._steps.done if self._steps else self._picker.exhausted
        if not self._station.ranges.open and (is_done or not self._voice.is_read):
            self._stop()
            if self._mode.kill and self._picker.exhausted:
                self._voice.tell("killed", True)
                end_ancestors(self._config.supervisor)
                leave_at_once(0)
            return
        self._station.give_way()
        if self._subscriber and not self._watched:
            self._subscriber.listen_for(self._wanted_functions)

    @property
    def _wanted_functions(self) -> set[str]:
        """By range or by step, the program's copies and launches mostly go unheard, and so at their own pace."""
        return self._functions | self._work if self._wants_work else self._functions

    # Endings

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            outer, self._inside = self._inside, threading.get_ident()
            try:
                yield
            except BaseException as error:
                self._fail(error)
            finally:
                self._inside = outer

    def _stop(self) -> None:
        if not self._stopped:
            if self._tracing:
                self._tracing.flush()
                self._tracing.close()
            if self._steps:
                self._steps.end_if_over(anyway=True)
            self._station.finish()
            self._say_goodbye()

    def _fail(self, error: BaseException) -> None:
        interrupted = interrupts.is_the_programs(error)
        try:
            if not self._stopped:
                self._give_up(error, interrupted=interrupted)
        finally:
            if interrupted:
                interrupts.raise_later(error)

    def _give_up(self, error: BaseException, *, interrupted: bool) -> None:
        """What has been counted is read out, if the GPU allows."""
        if self._launches:
            self._launches.let_go()
        if self._tracing:
            self._tracing.close()
        if self._station.steps:
            self._station.steps.abandon()
        stuck = self._is_stuck(interrupted=interrupted)
        if not stuck:
            with suppress(Exception):
                self._station.close()
        try:
            self._station.abandon(error)
        except Exception as better:
            error = better
        with suppress(Error):
            self._station.add_steps()
        if interrupted:
            self._voice.tell("interrupted", True)
        else:
            self._voice.tell("failure", failure_as_data(error))
        self._say_goodbye()
        if stuck:
            leave_at_once(_INTERRUPTED if interrupted else getattr(error, "exit_code", Error.exit_code))

    def _is_stuck(self, *, interrupted: bool) -> bool:
        """Whether the program would hang at its next wait, or find the writes of a replay that was not undone."""
        session = self._station.session
        if not session or not session.gpu.busy:
            return False
        if interrupted and not self._station.replays_launches:
            session.gpu.settle(session.gpu.timeout)  # it is the program's own work
        return session.gpu.busy

    def _leave_if_gpu_is_busy(self, interrupt: KeyboardInterrupt) -> None:
        """An interrupt must not wait for the GPU."""
        if (session := self._station.session) and not session.gpu.recover(session.gpu.patience(interrupt)):
            leave_at_once(_INTERRUPTED)

    def _say_goodbye(self) -> None:
        self._stopped = True
        self.startup.end()
        if self._subscriber:
            self._subscriber.fall_silent()
        self._voice.tell("seen", list(self._picker.seen))
        self._voice.tell("marks", list(self._marks.seen))
        with suppress(Error):
            self._voice.end(self._station.results.result())
