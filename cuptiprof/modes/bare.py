"""A `Profiler`'s ranges outside `replays()`. Their work runs once, so each takes one sample of one pass."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cuptiprof import limits
from cuptiprof.engine.cache import DEFAULTS
from cuptiprof.engine.collectors.ranges import RangeCollector
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.job import Job
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import Error, InputError, shown
from cuptiprof.recording.nesting import NestedRanges, OpenRange

_LOOP = """    for _ in prof.replays():
        with prof.range({}):
            ..."""


class BareRanges:
    """Keeps one pass open from the first range until `finish`, since starting one costs as much as twenty ranges."""

    def __init__(self, job: Job[Any], collector: RangeCollector, results: ResultBuilder) -> None:
        self._job, self._collector, self._results = job, collector, results
        self._gpu = collector.session.gpu
        self._cache = job.cache or DEFAULTS["ranges that run once"]
        self._ranges: NestedRanges | None = None
        self._entered: list[OpenRange] = []

    @property
    def pending(self) -> bool:
        """Whether there are ranges that `finish` has still to add to the result."""
        return self._ranges is not None

    @property
    def inside(self) -> bool:
        return bool(self._ranges and self._ranges.open)

    @contextmanager
    def range(self, name: str) -> Iterator[None]:
        ranges = self._ranges or self._start(name)
        limits.require_room_for_range(len(self._entered), depth=len(ranges.open) + 1)
        outer = ranges.open[-1].path if ranges.open else ()
        self._entered.append(OpenRange((*outer, name), GridInfo(name)))
        with self._abandoning_on_failure():
            ranges.enter(self._entered[-1])
        try:
            yield
        except BaseException as error:
            with suppress(Error):  # the earlier ranges cannot be run again, so keep them
                self.abandon_if_busy(error)
                self._leave(ranges)
            raise
        self._leave(ranges)

    def finish(self) -> None:
        if self._ranges and not self._gpu.forked:
            with self._abandoning_on_failure():
                self._ranges.pause()
            self._ranges = None
            settings = self._collector.settings(self._cache, repeat=1, restored=False)
            self._results.add_measured((each.whole() for each in self._entered), self._collector, settings)
        self._ranges = None

    def abandon(self, error: BaseException) -> None:
        ranges, self._ranges = self._ranges, None
        if ranges:
            ranges.abandon(error)

    def abandon_if_busy(self, error: BaseException) -> None:
        """An interrupt must not wait for the GPU."""
        if self._ranges and isinstance(error, KeyboardInterrupt) and not self._gpu.recover(self._gpu.patience(error)):
            self.abandon(error)

    def _start(self, name: str) -> NestedRanges:
        loop, passes = _LOOP.format(shown(name)), self._collector.plan.passes
        if passes > 1:
            raise InputError(
                f"These metrics need {passes} passes, so the work must run more than once:\n{loop}\n"
                'For work that cannot be replayed, use set="one-pass".'
            )
        if self._cache.fills or self._job.setup or self._job.restore:
            raise InputError(f'cache="warm", setup= and restore= act between replays, so they need the loop:\n{loop}')
        self._gpu.hosted = True
        ranges = NestedRanges(self._cache)
        ranges.resume(self._collector)
        self._ranges, self._entered = ranges, []
        return ranges

    def _leave(self, ranges: NestedRanges) -> None:
        if ranges is self._ranges:  # else they have been given up, or the profiler closed
            with self._abandoning_on_failure():
                ranges.leave(ranges.open[-1])

    @contextmanager
    def _abandoning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except BaseException as error:
            self.abandon(error)
            raise
