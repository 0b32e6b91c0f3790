"""Per-kernel mode with the set `time`, in a `Profiler` or over workloads: kernels run as usual, and are traced."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from cuptiprof.cupti import activity
from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.engine.cache import KEEP
from cuptiprof.engine.collectors.ranges import RangeCollector
from cuptiprof.engine.job import Job
from cuptiprof.engine.pace import CallNumbers, Paced, Stretch, at_own_pace, ranges_around, timed_range, timed_settings
from cuptiprof.engine.restore.restorer import Restorer
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import UnavailableError
from cuptiprof.modes.steps import Names
from cuptiprof.names.demangle import demangle
from cuptiprof.recording.single_launch import kind_of
from cuptiprof.result import Point


class KernelTimes:
    """Used as `PerKernel` is. A range outside `runs` takes one sample."""

    def __init__(self, job: Job[Any], collector: RangeCollector, results: ResultBuilder) -> None:
        assert job.kernels
        if obstacle := activity.obstacle():
            raise UnavailableError(f"Kernels cannot be timed one by one here: {obstacle}.")
        self._job, self._filter = job, job.kernels
        self._collector, self._session, self._results = collector, collector.session, results
        self._subscriber = self._session.scope.enter_context(closing(Subscriber()))
        self._calls = CallNumbers(self._subscriber)
        self._stretches: list[Stretch] = []
        self._matched = 0  # in ranges outside `runs`, which skip and count as one
        self._launches: dict[str, tuple[tuple[str, ...], list[Paced]]] | None = None  # each one's ranges and repeats

    def runs(self, restorer: Restorer, point: Point | None = None) -> Generator[None, None, None]:
        restorer.subscriber = self._subscriber
        with restorer.guarding(), self._gathering(self._job.repeat, point or {}):
            restorer.begin()
            for repeat in range(1 + self._job.repeat):
                if repeat:
                    restorer.restore()
                if self._job.setup:
                    self._job.setup()
                with self._one_run(afresh=True) if repeat else nullcontext():
                    yield
                if not repeat:
                    restorer.warmed_up()
            restorer.finish()

    @contextmanager
    def range(self, name: str | None) -> Iterator[None]:
        self._session.gpu.hosted = True
        if self._launches is None:
            with self._gathering(1, {}), self._one_run(afresh=False), self.range(name):
                yield
            return
        outer = self._stretches[-1].around
        self._stretches.append(Stretch(self._calls.now(), (*(outer or ()), *filter(None, [name]))))
        try:
            yield
        finally:
            self._stretches.append(Stretch(self._calls.now(), outer))

    @contextmanager
    def _gathering(self, repeat: int, point: Point) -> Iterator[None]:
        self._launches, self._stretches = {}, [Stretch(0, None)]
        try:
            yield
            ranges = [replace(timed_range(times, around), point=point) for around, times in self._launches.values()]
        finally:
            self._launches = None
        self._results.add(ranges, self._collector, timed_settings(self._collector.settings(KEEP, repeat)))

    @contextmanager
    def _one_run(self, *, afresh: bool) -> Iterator[None]:
        kernels: list[Paced] = []
        self._stretches = [Stretch(0, None)]
        with self._session.explaining(), at_own_pace(self._session, kernels):
            yield
        assert self._launches is not None
        names, matched, pattern = Names(), 0 if afresh else self._matched, self._filter.pattern
        for each in kernels:
            around = ranges_around(self._stretches, each.record)
            if around is None or (pattern and not pattern.found_in(demangle(each.record.name))):
                continue
            matched += 1
            if self._filter.takes(matched):
                key = names.next(f"{around} {kind_of(each.record.name, each.record.shape)}")
                self._launches.setdefault(key, (tuple(around), []))[1].append(each)
        if not afresh:
            self._matched = matched
