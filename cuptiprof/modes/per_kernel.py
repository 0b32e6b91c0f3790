"""Per-kernel mode: each launch is caught, replayed by itself, undone, and then allowed to go ahead.

CUPTI's own kernel replay cannot set the cache up between passes, so a cold kernel would be warm from the second on.
Here a launch goes through the same loop as any other work, with a checkpoint to restore from.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace

from cuptiprof.binaries.signature import demangle, plain_name
from cuptiprof.cupti.callbacks import Intercepted, Subscriber
from cuptiprof.engine.clock import GridInfo
from cuptiprof.engine.collector import Recorder
from cuptiprof.engine.launcher import Launcher
from cuptiprof.engine.loop import Replay
from cuptiprof.engine.restorer import Snapshot
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.gpu import driver
from cuptiprof.modes.attach.callbacks import CallbackGuard
from cuptiprof.result import Point
from cuptiprof.workloads.kernels import OWN_PREFIX

_GRAPH = "graph launch"
_ELSEWHERE = "in another context or on another GPU (choose it with --device)"
_COLLECTIVE = "of NCCL, whose kernels wait for other ranks and cannot be replayed"


class PerKernel(CallbackGuard):
    def __init__(self, recorder: Recorder, ledger: ResultBuilder, point: Point | None = None) -> None:
        super().__init__(recorder.session.gpu)
        assert recorder.session.options.kernels
        self._recorder, self._ledger, self._filter = recorder, ledger, recorder.session.options.kernels
        self._cache = recorder.session.options.cache or "cold"
        self._matched = 0
        self._replaying = self._warming_up = False
        self._passed_over: Counter[str] = Counter()
        self._path: tuple[str, ...] = ()  # of the enclosing range
        self._point = point

    @contextmanager
    def _listening(self) -> Iterator[None]:
        before, self.failure = len(self._ledger), None
        self._describe()
        with closing(Subscriber(launch=self._on_launch)):
            yield
        self.raise_failure()
        log = logging.getLogger("cuptiprof")
        while self._passed_over:
            log.warning("Not measured: %d launches %s.", *reversed(self._passed_over.popitem()))
        if len(self._ledger) == before and not self._path:
            log.warning("No launch was measured; %d matched the kernel filter, before any skip.", self._matched)

    def twice(self, *, checkpoint: bool, restore: Callable[[], None] | None = None) -> Generator[None, None, None]:
        """Yields for a warm-up, which keeps first-call work out, and then for the run that is measured."""
        session = self._recorder.session
        setup = session.options.setup or (lambda: None)
        with ExitStack() as scope:
            scope.callback(setattr, self, "_warming_up", False)
            self._warming_up = True
            if snapshot := session.gpu.own(Snapshot(session), scope) if checkpoint else None:
                snapshot.take()
            setup()
            yield
            if snapshot:
                snapshot.restore()
        if restore:
            restore()
        setup()
        yield

    @contextmanager
    def range(self, name: str | None) -> Iterator[None]:
        """Launches inside are measured, with the name in front of their own."""
        self._recorder.session.gpu.hosted = True
        outer, self._path = self._path, (*self._path, *filter(None, [name]))
        try:
            with nullcontext() if outer or self._warming_up else self._listening():
                yield
        finally:
            self._path = outer

    def measure_stage(self, stage: Launcher, name: str | None, *, checkpoint: bool) -> None:
        gpu = self._recorder.session.gpu
        with closing(self.twice(checkpoint=checkpoint, restore=stage.buffers.restore)) as runs:
            for _ in runs:
                with self.range(name):
                    for runnable, stream in zip(stage.runnables, stage.streams, strict=True):
                        gpu.wait()
                        runnable.launch(stream)
                    gpu.wait()

    def _on_launch(self, launch: Intercepted) -> None:
        if (launch.symbol or "").startswith(OWN_PREFIX):
            return
        with self.catching():
            if self._replaying or self.failure or not self._wanted(launch):
                return
            self._replaying = True
            try:
                self._replay(launch)
            finally:
                self._replaying = False

    def _wanted(self, launch: Intercepted) -> bool:
        name = demangle(launch.symbol) if launch.symbol else _GRAPH
        if self._filter.pattern and not self._filter.pattern.search(name):
            return False
        if launch.context != self._recorder.session.context or name.startswith("nccl"):
            self._passed_over[_COLLECTIVE if name.startswith("nccl") else _ELSEWHERE] += 1
            return False
        self._matched += 1
        place = self._matched - self._filter.skip
        return place > 0 and place <= (self._filter.count or place)

    def _replay(self, launch: Intercepted) -> None:
        name = plain_name(launch.symbol) if launch.symbol else _GRAPH
        shape = {"grid": list(launch.shape[:3]), "block": list(launch.shape[3:])} if launch.shape else {}
        replay = Replay(self._recorder, self._cache, checkpoint=True, leave_no_trace=True, single_launch=True)
        with closing(replay.replays()) as replays:
            for _ in replays:
                with replay.range(name, [GridInfo(name, facts=shape)], point=self._point) as timed, timed(0):
                    driver.call_raw(launch.function, *launch.arguments)
        self._describe()
        measured = (replace(each, path=(*self._path, name)) for each in replay.measured)
        self._ledger.add_measured(measured, self._recorder.plan)

    def _describe(self) -> None:
        self._ledger.describe(self._recorder, cache=self._cache, restored=True, per_kernel=True)
