"""The collector of single launches."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cuptiprof.cupti.keyed import KeyedImages
from cuptiprof.cupti.ranges import RangeProfiler
from cuptiprof.engine.cache import CachePolicy
from cuptiprof.engine.collectors.clock import Clock, CounterClock
from cuptiprof.engine.collectors.ranges import TIMES, RangeCollector, TimeCollector
from cuptiprof.engine.grids import GridInfo, Run
from cuptiprof.engine.session import Session
from cuptiprof.formulas import RANGE_TIME
from cuptiprof.launch_metrics import FROM_RECORDS
from cuptiprof.metrics.plan import Plan
from cuptiprof.result.settings import ACTIVITY_RECORDS

_RANGES_OF_A_LAUNCH = 4  # at most: a flush, the kernel, and the clock's marker on either side
# Room for a range costs 1.4 ms when the counters are taken, and a new batch 20 ms.
_FEW, _MANY = 32, 256
_MOST_SLOTS = 2048  # ranges times passes
_MOST_IMAGE_BYTES = 128 << 20  # a range takes from 10 KB, to 3 MB with the full set
_MISCOUNTED = (
    "The driver ran a kernel of its own among the program's, so a batch of counts could not be assigned to launches. "
    "From here on each launch gets a pushed range, which is slower."
)


class KernelCollector(RangeCollector):
    """Counts each kernel in a range that CUPTI makes, which costs 0.05 ms and is as tight as ncu's.

    CUPTI then counts every kernel, so call `skip_launch` before any other, and `end_batch` before a graph. After
    `push_from_now_on`, ranges are pushed instead. Those can hold a graph, cost 0.9 ms, and are timed by the clock.
    """

    def __init__(self, session: Session, plan: Plan, images: KeyedImages | None = None) -> None:
        super().__init__(session, plan, images)
        self.automatic = RANGE_TIME in plan.units
        self.capacity = _FEW  # for when the counters are next taken
        self.may_need_clock = False  # set it where the passes must be known before any launch has been seen
        self.wants_records = any(metric.name in FROM_RECORDS for metric in plan.metrics)
        self._counting = False
        self._is_behind_all = False  # a flush has just been queued, and waits for all earlier work

    @property
    def _traces(self) -> bool:
        return self.wants_records or not self.automatic

    @property
    def stages(self) -> list[int]:
        stages = super().stages
        return stages if self._traces or self.may_need_clock else [each for each in stages if each != TIMES]

    @contextmanager
    def recording(self, *, runs_again: bool) -> Iterator[None]:
        try:
            with super().recording(runs_again=runs_again):
                yield
        finally:
            self._counting = False
        if self.automatic and self.holds_counters and self._collection.miscounted:
            logging.getLogger("cuptiprof").warning("%s", _MISCOUNTED)
            self.push_from_now_on()

    def _open_clock(self, obstacle: str | None) -> Clock:
        if self._traces and not (self.automatic and obstacle):
            return super()._open_clock(obstacle)
        return CounterClock()

    def push_from_now_on(self) -> None:
        """Call it between recordings. There is no way back, since each change costs half a second."""
        if self.automatic:
            self.release()
            self.automatic = False

    def make_room(self) -> None:
        """For many launches. Call it between recordings: it takes the counters anew, which empties L2."""
        wanted = max(min(_MANY, _MOST_SLOTS // self.plan.passes), _FEW)
        if self.capacity < wanted:
            self.release()
            self.capacity = wanted

    def prime(self, cache: CachePolicy) -> None:
        """Takes the counters now, if the cache is to be kept. Call it between recordings."""
        if not cache.empties and not self.holds_counters:
            with self.recording(runs_again=True):
                self.expect(None)
                self._collection.reserve()
                self._collection.end()

    def _profiler_for(self, ranges: int | None) -> RangeProfiler:
        if not self._profiler:
            context, config = self.session.context, self.plan.config
            self._profiler = RangeProfiler(context, config, self.capacity, automatic=self.automatic)
            if self.capacity > _FEW:
                fitting = self.capacity * _MOST_IMAGE_BYTES // self._profiler.image_bytes(self.capacity)
                self._profiler.capacity = min(self.capacity, max(fitting, _FEW))
        return self._profiler

    def _most_in_a_pass(self, ranges: int, cache: CachePolicy) -> int:
        """Unless L2 is just emptied, more may run between launches. One spare range shows a kernel of the driver's."""
        return _RANGES_OF_A_LAUNCH * ranges * (1 if cache.empties and not cache.fills else 2) + 1

    def begin_pass(self, number: int, cache: CachePolicy) -> None:
        if cache.empties:
            self._gpu.demote_persisting_lines()  # the driver does that with a kernel of its own, so not in a pass
        super().begin_pass(number, cache)

    @property
    def is_full(self) -> bool:
        return self._counting and (room := self._collection.room) is not None and room < _RANGES_OF_A_LAUNCH

    def _room_for(self, ranges: int) -> int:
        return _RANGES_OF_A_LAUNCH if self.automatic else 1

    def skip_launch(self) -> None:
        if self._counting:
            self._collection.skip_launch()

    def take_back(self) -> None:
        """After a `push` or `skip_launch` that no kernel followed."""
        if self._counting:
            self._collection.take_back()

    def end_batch(self) -> None:
        """Until the next `reserve`, kernels run as usual."""
        if self._counting and self.automatic:
            self._collection.end()

    def empty_cache(self) -> None:
        self.skip_launch()
        with self.clock.paused():
            self.session.flusher.flush()
        self._is_behind_all = self.automatic and self._counting

    def push(self, grids: Sequence[GridInfo]) -> None:
        self._pushed += 1
        self._let_marker_pass()
        if self._timing:
            self.clock.begin(grids)
        if not self._is_behind_all:
            self._gpu.wait()  # an automatic range waits for earlier kernels, but not for copies
        self._is_behind_all = False
        if self._counting:
            self._collection.push()

    def pop(self, meanwhile: Callable[[], bool] | None = None) -> None:
        self._let_marker_pass()
        super().pop(meanwhile)

    def _let_marker_pass(self) -> None:
        if self._timing and self.clock.source == ACTIVITY_RECORDS:
            self.skip_launch()

    def end_pass(self) -> list[Run]:
        runs = super().end_pass()
        self._counting = False
        return runs


def new_collector(
    session: Session, plan: Plan, *, by_kernel: bool, images: KeyedImages | None = None
) -> RangeCollector:
    if not plan.passes:
        return TimeCollector(session, plan)
    return (KernelCollector if by_kernel else RangeCollector)(session, plan, images)
