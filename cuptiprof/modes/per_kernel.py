"""Per-kernel mode in a `Profiler` or over workloads: which launches are measured, and how often the work runs."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from cuptiprof.analysis.findings import RUNS_DIFFER
from cuptiprof.cupti.callbacks import DriverCall, LaunchCall, Subscriber
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.cache import DEFAULTS
from cuptiprof.engine.collectors.kernels import KernelCollector
from cuptiprof.engine.collectors.probes import Sampling
from cuptiprof.engine.job import Job
from cuptiprof.engine.progress import Progress
from cuptiprof.engine.restore import arrays
from cuptiprof.engine.restore.guard import Hazard, MemoryGuard
from cuptiprof.engine.restore.restorer import Restorer
from cuptiprof.engine.restore.threads import other_threads
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import InputError, WorkloadError
from cuptiprof.modes.callback_guard import CallbackGuard
from cuptiprof.modes.launches import Launches, ending_a_pass
from cuptiprof.modes.steps import Steps
from cuptiprof.names.demangle import demangle
from cuptiprof.recording import single_launch
from cuptiprof.recording.nesting import NestedRanges, OpenRange
from cuptiprof.recording.single_launch import PassedOver
from cuptiprof.result import GRAPH, Point
from cuptiprof.workloads.kernels import OWN_PREFIX

_ELSEWHERE = Hazard("they ran in another context or on another GPU. Choose it with --device")
NEEDS_THE_LOOP = "{} runs the work more than once, so put the range inside `for _ in prof.replays():`."


class _OwnCounters:
    """The `Counters` of one session."""

    def __init__(self, job: Job[Any], collector: KernelCollector, results: ResultBuilder) -> None:
        self._job, self.kernels, self.results = job, collector, results
        self.replays_launches = job.replays_launches
        self.cache = job.cache or DEFAULTS["single launches"]
        self.ranges = NestedRanges(self.cache)
        self.steps: Steps | None = None
        self.point: Point = {}
        self.restores = self.replays_launches

    def take_for_launch(self, context: int) -> Hazard | None:
        return None if context == self.kernels.session.context else _ELSEWHERE

    def measuring(self, measure: Callable[[], object]) -> None:
        with self.kernels.session.gpu.current():
            measure()

    def count(self, launch: OpenRange) -> None:
        self.ranges.enter(launch)
        if not self.ranges.counting:
            self.ranges.resume(self.kernels)

    def leave(self, entered: OpenRange, *, keep: bool = True) -> None:
        self.ranges.leave(entered, keep=keep)

    def save(self) -> None:
        if steps := self.steps:
            self.measuring(lambda: steps.add(self.ranges.pause()))

    def add(self, measured: Iterable[Measured]) -> None:
        by_step = not self.replays_launches or None
        settings = self.kernels.settings(
            self.cache, self._job.repeat, restored=self.restores, per_kernel=True, by_step=by_step
        )
        self.results.add_measured((replace(each, point=self.point) for each in measured), self.kernels, settings)


class PerKernel(Launches):
    """Gives a range to each launch that the job's filter picks, inside its `range` blocks.

    It listens until the session ends, so that it knows the graphs that are made meanwhile.
    """

    WITHOUT_REPLAY = '`run --nvtx`, replay="step", or a range outside replays(), measures without replaying a launch.'
    FASTER = 'replay="step" runs the whole work once for each pass instead, and is far faster.'

    def __init__(self, job: Job[Any], collector: KernelCollector, results: ResultBuilder) -> None:
        assert job.kernels
        self._filter, self._session = job.kernels, collector.session
        self._own = _OwnCounters(job, collector, results)
        self._guard, self._lock = CallbackGuard(), threading.RLock()
        self._subscriber = Subscriber(launch=self._on_launch, launched=self._on_launched, lock=self._lock)
        self._session.scope.callback(self._subscriber.close)
        super().__init__(job, self._own, MemoryGuard(job.timeout, in_program=job.embedded), self._subscriber)
        self._session.scope.callback(self._session.gpu.when_idle, self.graphs.close)
        self._subscriber.hear_launches(False)
        self._watch.listen_on(self._subscriber, writes=False)
        self._subscriber.listen_for(ending_a_pass(), self._before_pass_must_end)
        self._inside: int | None = None  # the thread whose launches are our own
        self._launching: int | None = None  # the thread that keeps the lock until its launch has returned
        self._matched = 0
        self._warming_up = False
        self._path: tuple[str, ...] | None = None  # of the enclosing range

    def runs(self, restorer: Restorer, point: Point | None = None) -> Generator[None, None, None]:
        """Yields each time that the work must run. At a `point` of workloads, launches are numbered afresh."""
        restorer.subscriber = self._subscriber
        self._own.point = point or {}
        before, matched = len(self._own.results), self._matched
        self._matched = matched if point is None else 0
        try:
            yield from self._by_step(restorer) if self._filter.by_step else self._twice(restorer)
        finally:
            self._own.point = {}
            self._matched = self._matched if point is None else matched
        if restorer.evidence and len(self._own.results) > before:
            self._own.results.add_evidence(restorer.evidence)

    def _twice(self, restorer: Restorer) -> Iterator[None]:
        """A warm-up keeps first-call work out, and shows how many launches there will be."""
        matched, self._warming_up = self._matched, True
        try:
            with restorer.guarding():
                restorer.begin()
                self._set_up()
                with ExitStack() as scope:
                    if self._job.source:  # as for a launch's own warm-up
                        self._own.kernels.release()
                        Sampling(self._session).learn_kernels(scope)
                    yield
                restorer.warmed_up()
                restorer.restore()
        finally:
            self._warming_up = False
            expected, self._matched = self._matched - matched, matched
        self.progress = Progress("launches", min(expected - self._filter.skip, self._filter.count or expected))
        self._set_up()
        yield
        restorer.finish()
        self.progress = None

    def _by_step(self, restorer: Restorer) -> Iterator[None]:
        own = self._own
        own.steps = self.steps = steps = Steps(own, self._subscriber.hear_launches, repeat=self._job.repeat, tries=1)
        own.restores, before = restorer.restores, len(own.results)
        progress = Progress("runs")
        own.kernels.make_room()
        own.cache.prepare(self._session.flush_cache)  # which allocates, and so must precede a checkpoint
        with restorer.guarding(), self._abandoning_on_failure(steps):
            restorer.begin()
            while not steps.done:
                self._matched = 0
                self._name_omissions(steps.number >= steps.needed)
                self._set_up()
                with self._listening():
                    steps.begin()
                    yield
                    self._as_ourselves(self._end_step)
                if self._guard.failure:
                    raise WorkloadError("An interrupt was caught inside the work, so its pass is void. Measure again.")
                if steps.number == 1:
                    restorer.warmed_up()
                    progress.total = steps.needed + 1
                    progress.start_clock()
                if not steps.done:
                    restorer.restore()
                progress.advance("repeat=1 takes one sample of each launch." * (self._job.repeat > 1))
                if self._job.progress:
                    self._job.progress(steps.number, steps.needed + 1)
            restorer.finish()
        own.add(steps.results()[0])
        if differences := steps.differences():
            own.results.omit(object(), differences[0], code=RUNS_DIFFER, kernels=differences[1])
        self._warn_if_none(before)

    def _end_step(self) -> None:
        assert self.steps
        self.steps.end()
        if self.steps.number == 1:  # while launches are heard, since another thread's graph must not fall in the pass
            self._own.kernels.prime(self._own.cache)

    @contextmanager
    def _abandoning_on_failure(self, steps: Steps) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            with ExitStack() as undo:
                undo.callback(steps.abandon)
                self._abandon(error)
            raise
        finally:
            self._own.steps = self.steps = None
            self._own.ranges = NestedRanges(self._own.cache)
            self._subscriber.hear_launches(False)

    def _abandon(self, error: BaseException) -> None:
        """A pass that stayed open would be the end of the next graph, and it can close only on an idle GPU."""
        self.let_go()
        gpu = self._session.gpu
        timed_out = gpu.busy and isinstance(error, WorkloadError)
        try:
            if self._own.ranges.counting and not timed_out:
                gpu.settle(gpu.timeout)
        finally:
            self._own.ranges.abandon(error)

    def _set_up(self) -> None:
        if self._job.setup:
            self._job.setup()
            self._session.gpu.wait()

    @contextmanager
    def range(self, name: str | None) -> Iterator[None]:
        """Launches inside are measured, with the name in front of their own."""
        if self._filter.by_step and not self.steps:
            raise InputError(NEEDS_THE_LOOP.format('replay="step"'))
        self._session.gpu.hosted = True
        outer, before = self._path, len(self._own.results)
        self._path = (*(outer or ()), name) if name else outer or ()
        try:
            if outer is not None or self.steps:
                yield
                return
            self._name_omissions(not self._warming_up)
            self._own.add([])  # so that a result with no launch in it still says how it was measured
            with self._listening():
                yield
        finally:
            self._path = outer
        if not self._warming_up:
            self._warn_if_none(before)

    def _name_omissions(self, wanted: bool) -> None:
        """Of several runs, only one should."""
        self.passed_over = PassedOver(self._own.results if wanted else ResultBuilder(""), self.WITHOUT_REPLAY)

    def _warn_if_none(self, before: int) -> None:
        if len(self._own.results) == before and not self.passed_over:
            logging.getLogger("cuptiprof").warning(
                "No launch was measured; %d matched the kernel filter, before any skip.", self._matched
            )

    @contextmanager
    def _listening(self) -> Iterator[None]:
        self._guard.failure = None
        if other_threads() and not self._warming_up:  # what the program has pinned so far went unheard
            self._watch.pinned_earlier = arrays.pinned_bytes(arrays.live_objects(arrays.is_array))
        self._watch.listen_on(self._subscriber, writes=not self.steps)
        self._subscriber.hear_launches(True)
        try:
            yield
        finally:
            if not self._session.gpu.forked:
                self._subscriber.hear_launches(False)
                self._watch.listen_on(self._subscriber, writes=False)
        self._guard.raise_failure()

    # Callbacks

    def _as_ourselves(self, action: Callable[[], object]) -> None:
        with self._lock, self._guard.catching():
            self._inside = threading.get_ident()
            try:
                if not self._guard.failure:
                    action()
            except BaseException as error:
                self._abandon(error)
                raise
            finally:
                self._inside = None

    def _on_launch(self, launch: LaunchCall) -> None:
        def begin() -> None:
            if self.before(launch):
                self._lock.acquire()
                self._launching = threading.get_ident()

        if self._inside != threading.get_ident() and not (launch.symbol or "").startswith(OWN_PREFIX):
            self._on_launched(False)  # in case an interrupt kept the last one's end from us
            self._as_ourselves(begin)

    def _on_launched(self, succeeded: bool) -> None:
        if self._launching == threading.get_ident() != self._inside:
            self._launching = None
            try:
                self._as_ourselves(lambda: self.after(succeeded=succeeded))
            finally:
                self._lock.release()

    def _before_pass_must_end(self, call: DriverCall) -> None:
        if call.entering and self._own.ranges.counting and self._inside != threading.get_ident():
            self._as_ourselves(self._own.save)

    # Picking

    def _may_pick(self) -> bool:
        return self._path is not None

    def _matches(self, symbol: str | None) -> bool | None:
        pattern = self._filter.pattern
        return pattern.found_in(demangle(symbol) if symbol else GRAPH) if pattern else None

    def _pick(self, launch: LaunchCall) -> str | None:
        if not self._may_pick() or self._matches(launch.symbol) is False:
            return None
        collective = single_launch.is_collective(launch.symbol)
        if hazard := single_launch.COLLECTIVE if collective else self._own.take_for_launch(launch.context):
            self.passed_over.add(launch, hazard)
            return None
        self._matched += 1
        return str(self._matched) if self._filter.takes(self._matched) and not self._warming_up else None

    def _around(self) -> Sequence[str]:
        return self._path or ()
