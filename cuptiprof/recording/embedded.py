"""Drives a recorder for a `Profiler` or for workloads, which mark their ranges and run the work again."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuptiprof import limits
from cuptiprof.cupti import interrupts
from cuptiprof.cupti.nvtx import Edge, NvtxCall
from cuptiprof.engine.cache import DEFAULTS
from cuptiprof.engine.collectors.probes import Sampling
from cuptiprof.engine.collectors.ranges import RangeCollector
from cuptiprof.engine.job import Job
from cuptiprof.engine.restore import arrays
from cuptiprof.engine.restore.guard import MemoryGuard
from cuptiprof.engine.restore.restorer import Restorer
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import Error, InputError, WorkloadError
from cuptiprof.events.filter import LaunchFilter
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.options import Recording, Unit
from cuptiprof.recording.pace import warm_up_tracing
from cuptiprof.recording.recorder import Recorder
from cuptiprof.result import Point

NEEDS_THE_LOOP = "{} runs the work more than once, so put the range inside `for _ in prof.replays():`."
_WITHOUT_REPLAY = '`run --nvtx`, replay="step", or a range outside replays(), measures without replaying a launch.'
_FASTER = 'replay="step" runs the whole work once for each pass instead, and is far faster.'


class EmbeddedRecorder:
    """Records launches inside `range` blocks, or by range the blocks themselves. It lasts as long as the session."""

    def __init__(
        self, job: Job[Any], collector: RangeCollector, results: ResultBuilder, sampler: Path | None = None
    ) -> None:
        """`sampler` is the folder of one that is to hear of the launches."""
        self._job, self._collector, self._session, self._results = job, collector, collector.session, results
        unit = Unit.LAUNCH if job.by_kernel else Unit.SCOPE
        cache = DEFAULTS["single launches" if job.counts_launches else "ranges that run once"]
        has_owners = job.embedded and (job.counts_launches or bool(sampler))
        self._recording = Recording(unit, cache, _WITHOUT_REPLAY, _FASTER, takes_stacks=has_owners and job.stacks)
        if sampler:
            self._recording = replace(
                self._recording, settings={"all_launches": True}, sampler=sampler, may_be_brief=True
            )
        self._filter = LaunchFilter(job.filter)  # which counts on from range to range
        self._guard = MemoryGuard(job.timeout, in_program=job.embedded)
        self._recorder = Recorder(Counters(job, results, collector), self._guard)
        self._session.scope.callback(self._recorder.close)
        self.in_runs = False
        self.depth = 0  # of the ranges that are open
        if job.counts_launches:
            self._session.scope.callback(self._session.gpu.when_idle, self._recorder.graphs.close)

    def prepare(self) -> None:
        """Starts and stops once, so that what empties L2 or cannot work here comes before the program's own work."""
        if self._job.by_kernel and not self._job.by_step:
            with self._recorded(self._recording, self._filter):
                pass

    @property
    def is_recording(self) -> bool:
        return self._recorder.is_recording

    def runs(self, restorer: Restorer, point: Point | None = None) -> Generator[None, None, None]:
        """By kernel: yields each time that the work must run. At a sweep's `point`, launches are numbered afresh."""
        job, before = self._job, self._results.position()
        restorer.subscriber = self._recorder.subscriber
        recording = replace(self._recording, point=point or {}, restores=restorer.restores)
        launch_filter = self._filter if point is None else LaunchFilter(job.filter)
        runs = self._repeats if job.traces else self._steps if job.by_step else self._warm_up_and_run
        self.in_runs, self._recorder.failure = True, None
        try:
            yield from runs(restorer, recording, launch_filter)
        except BaseException:
            self._results.drop_traces(before)  # which lack some of their repeats
            raise
        finally:
            self.in_runs = False
        if restorer.evidence and self._results.position().counted > before.counted:
            self._results.add_evidence(restorer.evidence)
        self._warn_if_nothing(before, launch_filter)

    def _repeats(self, restorer: Restorer, recording: Recording, launch_filter: LaunchFilter) -> Iterator[None]:
        """Runs the work to warm up, and then traces each repeat by itself."""
        with restorer.guarding():
            restorer.begin()
            self._set_up()
            yield
            yield from self._end_warm_up(restorer)
            for repeat in range(self._job.repeat):
                restorer.restore()
                self._set_up()
                with self._recorded(replace(recording, repeat=repeat), launch_filter):
                    yield
            restorer.finish()

    def _steps(self, restorer: Restorer, recording: Recording, launch_filter: LaunchFilter) -> Iterator[None]:
        """Runs the work for as many steps as its schedule wants."""
        recorder, is_first = self._recorder, True
        cache = self._job.cache or recording.default_cache
        cache.prepare(self._session.flush_cache)  # the first flush allocates, so it must precede a checkpoint
        with restorer.guarding(), self._recorded(recording, launch_filter):
            restorer.begin()
            while recorder.is_recording:
                self._set_up()
                recorder.begin_step()
                yield
                recorder.end_step()
                self._raise_failure()
                if recorder.failure:
                    raise WorkloadError("An interrupt was caught inside the work, so its pass is void. Measure again.")
                if is_first:
                    is_first = False
                    yield from self._end_warm_up(restorer)
                if recorder.is_recording:
                    restorer.restore()
            restorer.finish()

    def _warm_up_and_run(self, restorer: Restorer, recording: Recording, launch_filter: LaunchFilter) -> Iterator[None]:
        """Runs the work twice. The first time keeps first-call work out, and shows how many launches there will be."""
        rehearsal = launch_filter.copy()
        with restorer.guarding():
            restorer.begin()
            self._set_up()
            with ExitStack() as scope:
                if self._job.source:  # as for a launch's own warm-up
                    self._collector.release()
                    Sampling(self._session).learn_kernels(scope)
                with self._recorded(replace(recording, is_warm_up=True), rehearsal):
                    yield
            yield from self._end_warm_up(restorer)
            restorer.restore()
        self._set_up()
        with self._recorded(replace(recording, expected_launches=rehearsal.taken - launch_filter.taken), launch_filter):
            yield
        restorer.finish()

    def _end_warm_up(self, restorer: Restorer) -> Iterator[None]:
        if restorer.wants_second_warm_up():
            self._set_up()
            yield
        restorer.warmed_up()

    def _set_up(self) -> None:
        if self._job.setup:
            self._job.setup()
            self._session.gpu.wait()

    @contextmanager
    def _recorded(self, recording: Recording, launch_filter: LaunchFilter) -> Iterator[None]:
        """Records by kernel. Launches are wanted only inside `range`."""
        if self._job.embedded and self._job.replays_launches and not recording.is_warm_up:
            older = arrays.on_gpu(arrays.live_objects(arrays.is_array))
            self._guard.allocations.note_unheard(array.memory for array in older)
        launch_filter.started = False
        with self._session.explaining():
            self._recorder.start(recording, launch_filter)
            try:
                if self._job.traces:
                    warm_up_tracing(self._session)
                yield
                if self._job.traces:
                    self._session.gpu.wait()
            except BaseException as error:
                if self._job.traces:  # a kernel has its times only once it has ended
                    self._session.gpu.settle(self._session.gpu.patience(error))
                if self._recorder.is_recording:
                    self._recorder.abandon(error)
                raise
            self._recorder.stop()
        self._raise_failure()

    def _raise_failure(self) -> None:
        """Raises what went wrong in a callback."""
        if self._recorder.failure:
            if not interrupts.is_the_programs(self._recorder.failure):
                raise self._recorder.failure  # a local name for it would be a cycle through its traceback
            interrupts.raise_now()  # or it could fall in the next measurement's callbacks, again and again

    def _warn_if_nothing(self, before: object, launch_filter: LaunchFilter) -> None:
        if self._results.position() == before:
            logging.getLogger("cuptiprof").warning(
                "No launch was measured; %d matched the kernel filter, before any skip.", launch_filter.matched
            )

    @contextmanager
    def range(self, name: str | None) -> Iterator[None]:
        """Marks a range. With no name, it only says that the launches inside are wanted."""
        if self._job.by_step and not self._job.traces and not self.in_runs:
            raise InputError(NEEDS_THE_LOOP.format('replay="step"'))
        if not self._job.by_kernel:
            limits.require(self.depth + 1, limits.NESTING, "nested ranges", "Flatten them.")
        self._session.gpu.hosted = True
        with nullcontext() if self.depth else self._outermost():
            self.depth += 1
            try:
                with self._scope(name) if name else nullcontext():
                    yield
            finally:
                self.depth -= 1

    @contextmanager
    def _outermost(self) -> Iterator[None]:
        recorder, before = self._recorder, self._results.position()
        if not self._job.by_kernel:  # one pass stays open until `finish`, since starting it costs as much as 20 ranges
            if not recorder.is_recording:
                recorder.start(self._recording, self._filter)
            yield
            return
        with nullcontext() if self.in_runs else self._recorded(self._recording, self._filter):
            recorder.set_started(True)
            try:
                yield
            finally:
                if not self._session.gpu.forked:
                    recorder.set_started(False)
        if self.in_runs:
            self._raise_failure()
        else:
            self._warn_if_nothing(before, self._filter)

    @contextmanager
    def _scope(self, name: str) -> Iterator[None]:
        try:
            self._recorder.mark(NvtxCall(Edge.PUSH, name=name))
            yield
        except BaseException as error:
            with suppress(Error):
                self.abandon_if_busy(error)
            with suppress(Error):  # the earlier ranges cannot be run again, so keep them
                self._recorder.mark(NvtxCall(Edge.POP))
            raise
        self._recorder.mark(NvtxCall(Edge.POP))

    def abandon_if_busy(self, error: BaseException) -> None:
        """Gives up the ranges that have not been read out, rather than have an interrupt wait for the GPU."""
        gpu = self._session.gpu
        if not self._recorder.is_recording or self._job.by_kernel:
            return
        if gpu.forked or (isinstance(error, KeyboardInterrupt) and not gpu.recover(gpu.patience(error))):
            self._recorder.abandon(error)

    def flush(self) -> None:
        """By kernel: logs the launches that have been counted so far."""
        self._recorder.flush()

    def finish(self, *, at_exit: bool = False) -> None:
        """Logs the ranges that ran once. At the process's exit it gives them up, and waits for nothing."""
        if self._recorder.is_recording and (at_exit or self._session.gpu.forked):
            self._recorder.abandon(SystemExit(), read_out=False)
        self._recorder.stop()
