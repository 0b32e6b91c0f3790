"""Per-kernel mode: each launch is caught, replayed by itself, undone, and then allowed to go ahead.

CUPTI's own kernel replay cannot set the cache up between passes, so a cold kernel would be warm from the second on.
Here a launch goes through the same loop as any other work, with a checkpoint to restore from.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

from cuptiprof.binaries.signature import demangle, plain_name
from cuptiprof.cupti.callbacks import Intercepted
from cuptiprof.engine import arrays
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.cache import DEFAULTS
from cuptiprof.engine.collector import RangeCollector
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.job import Job
from cuptiprof.engine.launcher import Launcher
from cuptiprof.engine.loop import Loop
from cuptiprof.engine.restorer import LaunchRestorer, Restorer, Undo
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.engine.threads import other_threads
from cuptiprof.engine.watch import Watch
from cuptiprof.gpu import driver
from cuptiprof.modes.attach.callbacks import CallbackGuard
from cuptiprof.result import Point
from cuptiprof.workloads.kernels import OWN_PREFIX

_GRAPH = "graph launch"
_SAFE = "`run --nvtx`, or a range outside replays(), measures without replaying."
_ELSEWHERE = "they ran in another context or on another GPU. Choose it with --device."
_COLLECTIVE = f"they are NCCL's, and wait for other ranks. {_SAFE}"
_UNREPEATABLE = f"they are graphs that allocate memory or call the host, and cannot run twice. {_SAFE}"
_STUCK_THREAD = f"another thread stayed in a CUDA call past the time-out. {_SAFE}"


class PerKernel:
    """Gives a range to each launch that the job's filter picks, inside its `range` blocks."""

    def __init__(
        self,
        job: Job[Any],
        collector: RangeCollector,
        results: ResultBuilder,
        point: Point | None = None,
        *,
        program: str | None = None,
    ) -> None:
        assert job.kernels
        self._job, self._filter = job, job.kernels
        self._collector, self._session, self._results = collector, collector.session, results
        self._point, self._program = point, program
        self._cache = job.cache or DEFAULTS["single launches"]
        self.guard = CallbackGuard(self._session.gpu)
        self._watch = Watch(self._session.gpu, in_program=job.embedded or bool(program))
        self._matched = 0
        self._passed_over: dict[str, Counter[str]] = {}  # the kernels, by reason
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
        self.guard.failure = None
        self._passed_over.clear()
        self._stretch = object()
        self._add([])  # so that a result with no launch in it still says how it was measured
        if other_threads():  # what the program has pinned so far went unheard
            self._watch.pinned_earlier = arrays.pinned_bytes(arrays.live_objects(arrays.is_array))
        with self._watch.listening(writes=True, launch=self._on_launch):
            yield
        self.guard.raise_failure()
        if len(self._results) == before and not self._path and not self._passed_over:
            logging.getLogger("cuptiprof").warning(
                "No launch was measured; %d matched the kernel filter, before any skip.", self._matched
            )

    def _on_launch(self, launch: Intercepted) -> None:
        if (launch.symbol or "").startswith(OWN_PREFIX):
            return
        with self.guard.catching():
            if self._replaying or self.guard.failure or not self._wanted(launch):
                return
            with self._watch.alone() as quiet:
                if hazard := self._hazard(launch, quiet=quiet):
                    self._pass_over(launch, hazard)
                    return
                self._replaying = True
                try:
                    self._replay(launch)
                finally:
                    self._replaying = False

    def _wanted(self, launch: Intercepted) -> bool:
        name = demangle(launch.symbol) if launch.symbol else _GRAPH
        if self._filter.pattern and not self._filter.pattern.found_in(name):
            return False
        if name.startswith("nccl") or launch.context != self._session.context:
            self._pass_over(launch, _COLLECTIVE if name.startswith("nccl") else _ELSEWHERE)
            return False
        self._matched += 1
        place = self._matched - self._filter.skip
        return 0 < place <= (self._filter.count or place)

    def _hazard(self, launch: Intercepted, *, quiet: bool) -> str | None:
        """Why replaying this launch now could change what the program computes."""
        if not quiet:
            return _STUCK_THREAD
        if not launch.symbol and not self._watch.can_repeat(launch.arguments[0].value):
            return _UNREPEATABLE
        hazard = self._watch.hazard(alone=True)
        return hazard and f"{hazard}. {_SAFE}"

    def _pass_over(self, launch: Intercepted, reason: str) -> None:
        kernels = self._passed_over.setdefault(reason, Counter())
        kernels[plain_name(launch.symbol) if launch.symbol else _GRAPH] += 1
        count, names = kernels.total(), [name[:60] for name in islice(kernels, 3)]
        self._results.omit(
            (self._stretch, reason),
            f"{count:,} launch{'es' * (count != 1)}, such as {', '.join(names)}, ran unmeasured: {reason}",
            launches=count,
        )

    def _replay(self, launch: Intercepted) -> None:
        name = plain_name(launch.symbol) if launch.symbol else _GRAPH
        shape = {"grid": list(launch.shape[:3]), "block": list(launch.shape[3:])} if launch.shape else {}
        restorer = LaunchRestorer(self._session)
        loop = Loop(
            self._collector, self._cache, repeat=self._job.repeat, restorer=restorer, progress=self._job.progress
        )
        with closing(loop.replays()) as replays:
            for _ in replays:
                with loop.range(name, [GridInfo(name, facts=shape)], point=self._point) as timed, timed(name):
                    driver.call_raw(launch.function, *launch.arguments)
        self._add(replace(each, path=(*self._path, name)) for each in loop.measured)

    def _add(self, measured: Iterable[Measured]) -> None:
        settings = self._collector.settings(
            self._cache, self._job.repeat, restored=True, per_kernel=True, program=self._program
        )
        self._results.add_measured(measured, self._collector, settings)
