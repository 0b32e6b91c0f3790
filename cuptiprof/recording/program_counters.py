"""Counters that follow a program: onto whichever context it is using, and in turn with other processes on that GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from cuptiprof.cupti import other_tools
from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.cupti.keyed import KeyedImages
from cuptiprof.engine.collectors.kernels import new_collector
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.job import Job
from cuptiprof.engine.restore.guard import Hazard
from cuptiprof.engine.restore.threads import starting_our_threads
from cuptiprof.engine.session import import_slow_modules
from cuptiprof.engine.waiting import announced
from cuptiprof.events.key import LaunchKey
from cuptiprof.events.log import Log
from cuptiprof.gpu.device import current_context, current_ordinal, in_partition
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.turns import NO_TURN, Turn
from cuptiprof.result import Process

_PRIMING = "priming"
_WAITING = "Waiting for another process on this GPU to finish its turn at the counters."
_OVERDUE = (
    "Still waiting for the program's GPU work after {:g} s. Exact counters wait for each launch or range, so a kernel "
    "that waits for a later one cannot end. If that is so, interrupt it, and use `cuptiprof run` with no option."
)
_PARTITION = Hazard("they ran in a green context, which CUPTI does not count by itself. Use --nvtx around them")


class ProgramCounters(Counters):
    """Opens a session on the current context when it is first needed there."""

    def __init__(self, job: Job[Any], log: Log, process: Process) -> None:
        super().__init__(job, log, None)
        self._process = process
        self.on_start: Callable[[], object] = lambda: None  # once CUPTI has set itself up on a context
        self.on_turn_wanted: Callable[[], object] = lambda: None  # on any thread; it leads to `yield_counters`
        self.may_be_tracing = False  # the program had CUPTI before cuptiprof came
        self.is_stuck = False  # after Ctrl-C, with the GPU still busy
        self._is_started = False  # CUPTI has set itself up on this context
        self._turn: Turn | None = None
        self._primings = itertools.count()
        self._scope = ExitStack()
        self._images = KeyedImages.temporary(self._scope)  # which outlast any one context

    def device_of_launch(self) -> int | None:
        return current_ordinal() if current_context() else None

    def in_chosen_context(self) -> bool:
        return bool(current_context()) and self.job.device in (None, current_ordinal()) and not in_partition()

    def acquire(self, *, wait: bool = True) -> bool:
        if not self.session:
            with starting_our_threads():
                self._open()
        assert self._turn
        if self._turn.held or self.job.selection.times_alone:
            return True
        with starting_our_threads(), announced(_WAITING):
            return self._turn.acquire() if wait else self._turn.claim()

    @property
    def is_turn_wanted(self) -> bool:
        return bool(self.session and self._turn and self._turn.wanted)

    def keep_turn(self) -> None:
        if self._turn:
            self._turn.keep()

    def acquire_for(self, launch: LaunchCall) -> Hazard | None:
        if launch.context != current_context() or in_partition():
            return _PARTITION
        if self.session and self.schedule.replays_launches:
            self._refuse_tracing()
        self.follow_program()
        return None if self.acquire() else NO_TURN

    def _refuse_tracing(self, how: str = "it began to trace") -> None:
        """Call it while cuptiprof is not tracing. The program's own trace must not get our kernels and replays."""
        if self.may_be_tracing and other_tools.is_tracing_kernels():
            raise other_tools.conflict(how)

    def follow_program(self) -> None:
        if self.session and self.session.context != current_context() and self.in_chosen_context():
            self.read_out()
            self.leave_context()

    def _open(self) -> None:
        import_slow_modules()  # on this thread: the session would use another, which could wait for the loader
        if not self._collector:
            self._refuse_tracing("it was tracing before its first launch")
        self.session = session = replace(self.job, device=current_ordinal()).open_session()
        session.gpu.hosted = True
        session.gpu.on_overdue = lambda: self.log.write(_OVERDUE.format(self.job.timeout))
        [plan] = self.job.plan(session.chip)
        images = self.schedule.images or self._images
        self._collector = new_collector(session, plan, by_kernel=self.job.by_kernel, images=images)
        self.log.process = replace(self._process, device=session.device.ordinal)
        self._turn = Turn(session.device.uuid, self.job.timeout, self.on_turn_wanted)
        self._is_started = False
        self._prepare()

    @property
    def needs_priming(self) -> bool:  # type: ignore[override]
        keeps_cache = not self.cache.empties and not self.cache.fills and not self.job.selection.times_alone
        return keeps_cache and not self.session and not self.ranges.open

    def prime(self) -> None:
        """Counts an empty range on the current context, unless that means waiting for a turn."""
        has_turn = self.acquire(wait=False)
        if has_turn and self.job.by_kernel:
            super().prime()
        elif has_turn:
            empty = OpenRange((_PRIMING,), GridInfo(_PRIMING), LaunchKey(_PRIMING, number=next(self._primings)))
            self.enter(empty)
            self.resume()
            self._leave(empty, keep=False, pausing=True)
            self.read_out()
        self._program_has_run = True

    def measuring(self, measure: Callable[[], object]) -> None:
        """The first measurement on a context also starts CUPTI's threads, and registers its exit handlers."""
        if self._is_started or not self.session:
            super().measuring(measure)
            return
        with starting_our_threads():
            super().measuring(measure)
        self._is_started = True
        self.on_start()

    def yield_counters(self) -> None:
        if self.session and self._turn and self._turn.wanted and not (self.ranges.open and self.ranges.counting):
            self.read_out()
            with self.session.gpu.current():
                self.collector.release()
            self._turn.give_up()

    def leave_context(self) -> None:
        """Closes the session. Ranges that are open go on in the next context."""
        session, self.session = self.session, None
        try:
            if session:
                with session.gpu.current():
                    session.close()
        finally:
            self.give_up_turn()

    def give_up_turn(self) -> None:
        """A forked child must call this, or its parent's turn would last as long as the child."""
        if self._turn:
            self._turn.give_up()

    def finish(self) -> None:
        super().finish()
        self.leave_context()
        self._scope.close()
        if self._collector:
            self._refuse_tracing()

    def _wait_after(self, error: BaseException) -> None:
        """Lets the program's own work end. Only Ctrl-C does not wait for all of it."""
        if self.session and (gpu := self.session.gpu).busy:
            if not isinstance(error, KeyboardInterrupt):
                gpu.settle(math.inf)
            elif self._collector and not self.schedule.replays_launches:
                gpu.settle(gpu.timeout)
            self.is_stuck = gpu.busy
