"""Per-kernel mode in a `Profiler` or over workloads: each launch is caught, replayed, undone, and let go ahead."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from cuptiprof.binaries.signature import demangle
from cuptiprof.cupti.callbacks import Intercepted
from cuptiprof.engine import arrays
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.cache import DEFAULTS
from cuptiprof.engine.collector import RangeCollector
from cuptiprof.engine.job import Job
from cuptiprof.engine.launcher import Launcher
from cuptiprof.engine.restorer import Restorer, Undo
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.engine.threads import other_threads
from cuptiprof.engine.watch import Hazard, Watch
from cuptiprof.modes import single_launch
from cuptiprof.modes.callback_guard import CallbackGuard
from cuptiprof.modes.single_launch import PassedOver
from cuptiprof.result import GRAPH, Point
from cuptiprof.workloads.kernels import OWN_PREFIX

_WITHOUT_REPLAY = "`run --nvtx`, or a range outside replays(), measures without replaying."
_ELSEWHERE = Hazard("they ran in another context or on another GPU. Choose it with --device")


class PerKernel:
    """Gives a range to each launch that the job's filter picks, inside its `range` blocks."""

    def __init__(
        self, job: Job[Any], collector: RangeCollector, results: ResultBuilder, point: Point | None = None
    ) -> None:
        assert job.kernels
        self._job, self._filter = job, job.kernels
        self._collector, self._session, self._results = collector, collector.session, results
        self._point = point or {}
        self._cache = job.cache or DEFAULTS["single launches"]
        self._guard = CallbackGuard()
        self._watch = Watch(job.timeout, in_program=job.embedded)
        self._matched = 0
        self._replaying = False
        self._warming_up = False
        self._path: tuple[str, ...] = ()  # of the enclosing range

    def measure_workloads(self, launcher: Launcher, name: str | None) -> None:
        gpu = self._session.gpu
        with closing(self.twice(launcher.restorer(Undo.REPLAYS))) as runs:
            for _ in runs:
                with self.range(name):
                    for workload in launcher.workloads.values():
                        gpu.wait()
                        workload.launch()
                    gpu.wait()

    def twice(self, restorer: Restorer) -> Generator[None, None, None]:
        """Yields for a warm-up, which keeps first-call work out, and then for the run that is measured."""
        setup = self._job.setup or (lambda: None)
        self._warming_up = True
        try:
            # A restorer of the whole context listens for itself, and refuses what would be passed over here.
            with restorer.guarding(), nullcontext() if restorer.whole_context else self._watch.listening(writes=False):
                restorer.begin()
                setup()
                yield
                restorer.warmed_up()
                restorer.restore()
        finally:
            self._warming_up = False
        measured_before = len(self._results)
        setup()
        yield
        restorer.finish()
        if restorer.evidence and len(self._results) > measured_before:
            self._results.add_evidence(restorer.evidence)

    @contextmanager
    def range(self, name: str | None) -> Iterator[None]:
        """Launches inside are measured, with the name in front of their own."""
        self._session.gpu.hosted = True
        outer = self._path
        self._path = (*outer, name) if name else outer
        try:
            with nullcontext() if outer or self._warming_up else self._listening():
                yield
        finally:
            self._path = outer

    @contextmanager
    def _listening(self) -> Iterator[None]:
        before = len(self._results)
        self._guard.failure = None
        self._passed_over = PassedOver(self._results, _WITHOUT_REPLAY)
        self._add([])  # so that a result with no launch in it still says how it was measured
        if other_threads():  # what the program has pinned so far went unheard
            self._watch.pinned_earlier = arrays.pinned_bytes(arrays.live_objects(arrays.is_array))
        with self._watch.listening(writes=True, launch=self._on_launch):
            yield
        self._guard.raise_failure()
        if len(self._results) == before and not self._path and not self._passed_over:
            logging.getLogger("cuptiprof").warning(
                "No launch was measured; %d matched the kernel filter, before any skip.", self._matched
            )

    def _on_launch(self, launch: Intercepted) -> None:
        if (launch.symbol or "").startswith(OWN_PREFIX):
            return
        with self._guard.catching():
            if self._replaying or self._guard.failure or not self._wanted(launch):
                return
            if launch.during_capture:
                self._passed_over.add(launch, single_launch.CAPTURE)
                return
            with self._watch.alone() as quiet:
                hazard = single_launch.hazard_of_replay(launch, self._watch, self._session.device)
                if hazard := hazard if quiet else single_launch.STUCK_THREAD:
                    self._passed_over.add(launch, hazard)
                    return
                self._replaying = True
                try:
                    self._replay(launch)
                finally:
                    self._replaying = False

    def _wanted(self, launch: Intercepted) -> bool:
        name = demangle(launch.symbol) if launch.symbol else GRAPH
        if single_launch.only_goes_into_graph(launch):
            return False
        if self._filter.pattern and not self._filter.pattern.found_in(name):
            return False
        collective = single_launch.is_collective(launch)
        if collective or launch.context != self._session.context:
            self._passed_over.add(launch, single_launch.COLLECTIVE if collective else _ELSEWHERE)
            return False
        self._matched += 1
        place = self._matched - self._filter.skip
        return 0 < place <= (self._filter.count or place)

    def _replay(self, launch: Intercepted) -> None:
        grid = single_launch.describe(launch, self._session.device)
        measured = single_launch.replay(launch, grid, self._collector, self._cache, self._job, self._watch)
        self._add(replace(each, path=(*self._path, grid.name), point=self._point) for each in measured)

    def _add(self, measured: Iterable[Measured]) -> None:
        settings = self._collector.settings(self._cache, self._job.repeat, restored=True, per_kernel=True)
        self._results.add_measured(measured, self._collector, settings)
