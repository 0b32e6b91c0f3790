"""What the loop drives: the counters and the clock, together."""

from __future__ import annotations

import statistics
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

from cuptiprof.cupti.callbacks import keeping_cubins
from cuptiprof.cupti.keyed import KeyedCollection, KeyedImages
from cuptiprof.cupti.ranges import RangeProfiler
from cuptiprof.cupti.status import CuptiError
from cuptiprof.engine.assemble import Counts
from cuptiprof.engine.cache import CachePolicy
from cuptiprof.engine.collectors.clock import Clock, open_clock
from cuptiprof.engine.flusher import idle_grid
from cuptiprof.engine.grids import GridInfo, Run, Timed, untimed
from cuptiprof.engine.session import Session
from cuptiprof.formulas import FP16_FLOPS, L2_SECTORS, clashes_with_tracing, spellings
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.metrics.sets import TIME
from cuptiprof.result import RangeSettings

TIMES = -1  # in place of a pass's number: replays with the clock alone
_IDLE_KEYS = ("idle 0", "idle 1", "idle 2")
_OPEN_ENDED = 128  # the batch size when the number of ranges is not known
_MOST_SLOTS = 512  # ranges times passes. Each costs CUPTI 0.3 ms, 0.7 MB of host memory and 0.5 MB of device memory
_LEAST_CAPACITY = 16
_Timer = TypeVar("_Timer", bound="TimeCollector")
_CLASH = "tracing would add to the instructions counted"


class Collector(ABC):
    """Takes one plan's counters, and kernel times. Inside `recording`, the calls come in this order:

    `expect`; for each pass `begin_pass`, then `reserve`, `push` and `pop` for each range, and `end_pass`; `read`.
    """

    def __init__(self, session: Session, plan: Plan) -> None:
        self.session, self.plan, self._gpu = session, plan, session.gpu
        self.noise_floor: dict[str, float] = {}  # what a full grid of idle blocks is charged
        self.peaks: dict[str, float] = {"dram": session.device.dram_bytes_per_second}  # and FLOPs, a second
        self.pass_of: dict[str, int] = {}  # each counter's pass, from 1
        self._clock: Clock | None = None
        self._times_apart = False
        self._timing = True  # the current pass is timed

    @property
    def clock(self) -> Clock:
        assert self._clock, "there is a clock only once recording has begun"
        return self._clock

    @cached_property
    def _clashes_with_tracing(self) -> bool:
        """The counts that only findings and verdicts read can bear a few more instructions."""
        reported = (name for metric in self.plan.metrics if not metric.unavailable for name in metric.counters)
        return not self.plan.chip.sampling and any(map(clashes_with_tracing, reported))

    @property
    def stages(self) -> list[int]:
        """The passes that work must run in, if it can run again."""
        return [TIMES] * self._clashes_with_tracing + list(range(self.plan.passes)) or [TIMES]

    @property
    def launching(self) -> Timed:
        return self.clock.launching if self._timing else untimed

    @contextmanager
    def recording(self, *, runs_again: bool) -> Iterator[None]:
        """The clock runs inside. Work that never runs again has to give its counts and its times in one go."""
        self._runs_again = runs_again
        self._times_apart = runs_again and self._clashes_with_tracing
        obstacle = _CLASH if self._clashes_with_tracing and not runs_again else None
        self._gpu.catch_up()
        with ExitStack() as self._scope:
            try:
                with self.session.explaining():  # first to see an error, so that closing never waits for a kernel
                    self._clock = self._open_clock(obstacle)
                    yield
            except BaseException:
                self.release()  # a pass may be half done
                raise

    def _open_clock(self, obstacle: str | None) -> Clock:
        return open_clock(self.session, self._scope, obstacle)

    def release(self) -> None:  # noqa: B027
        """Frees the counters, if they are kept from one recording to the next."""

    @abstractmethod
    def expect(self, ranges: int | None) -> None:
        """Prepares for that many ranges in each pass. None if the number is not known."""

    def begin_pass(self, number: int, cache: CachePolicy) -> None:  # noqa: B027
        """`cache` is for ranges of the collector's own."""

    def reserve(self, count: int = 1) -> None:  # noqa: B027
        """Makes room for ranges that should not be parted. That can take long, so set the cache up afterwards."""

    @abstractmethod
    def push(self, grids: Sequence[GridInfo]) -> None:
        """Counting starts once all earlier work has ended."""

    @abstractmethod
    def pop(self, meanwhile: Callable[[], bool] | None = None) -> None:
        """Waits for the range's work, and stops counting."""

    @abstractmethod
    def end_pass(self) -> list[Run]:
        """When the kernels ran in each range of the pass, in push order. Empty if the pass was not timed."""

    @abstractmethod
    def read(self) -> list[Counts]:
        """After the last pass: the values of each range, in push order."""

    def empty_cache(self) -> None:
        with self.clock.paused():
            self.session.flush_cache()

    @property
    def environment(self) -> dict[str, Any]:
        return {**self.session.environment, "noise_floor": self.noise_floor, "peaks": self.peaks}

    def settings(self, cache: CachePolicy, repeat: int, **of_mode: Any) -> RangeSettings:
        """Returns the settings of the ranges that were just measured."""
        return RangeSettings(
            repeat=repeat,
            passes=self.plan.passes,
            metrics=self.plan.named,
            sets=self.plan.sets,
            labels=dict(self.plan.labels),
            sections=self.plan.sections or None,
            listed=self.plan.listed if self.plan.sections else None,
            pass_of=self.pass_of,
            fetch_granularity=self.session.fetch_granularity,
            clock=self._clock.source if self._clock else None,
            timing=self._clock.description if self._clock else None,
            times_apart=self._times_apart or None,
            cache=cache.name,
            **of_mode,
        )


class RangeCollector(Collector):
    """Counts with the Range Profiler, which it holds from the first range until `release`.

    The first ranges of its first measurement are its own: idle grids, for the noise floor.
    Tracing adds instructions to a kernel, and `sass` metrics slow it. With those, one pass is timed and not counted,
    and the others are counted and not timed.
    """

    def __init__(self, session: Session, plan: Plan, images: KeyedImages | None = None) -> None:
        """`images` has the passes that were taken earlier, if those outlast the session."""
        super().__init__(session, plan)
        self.images = images or KeyedImages.temporary(session.scope)
        self._gauges = [name for name in (L2_SECTORS, *spellings("dram__bytes_read.sum")) if name in plan.units]
        self._profiler: RangeProfiler | None = None
        self._expected: int | None = None  # ranges in each pass
        self._done = Counter[str]()  # the operations so far, by counter
        session.scope.callback(self.release)

    @property
    def holds_counters(self) -> bool:
        return self._profiler is not None

    def release(self) -> None:
        """Taking the counters again costs about 0.2 s."""
        profiler, self._profiler = self._profiler, None
        if profiler:
            self._gpu.when_idle(profiler.close)

    def expect(self, ranges: int | None) -> None:
        if FP16_FLOPS in self.plan.peaks:  # whose count goes by the kernels' code
            with suppress(CuptiError):  # another tool has the callbacks
                self._scope.enter_context(keeping_cubins())
        self._expected = ranges
        if self._numbers_ranges or not self._runs_again:
            self.images.clear()
        self.images.is_replayed = self._numbers_ranges
        self._profiler = self._profiler_for(ranges and ranges + self._idle_ranges_wanted)
        self._collection = KeyedCollection(self._profiler, self.plan.chip, self.images, self._gpu.wait, self.pass_of)

    @property
    def _numbers_ranges(self) -> bool:
        """Else the caller gives each its key."""
        return self._expected is not None

    def _profiler_for(self, ranges: int | None) -> RangeProfiler:
        self.images.any_pass_first = self._numbers_ranges
        capacity = max(min(ranges or _OPEN_ENDED, _MOST_SLOTS // self.plan.passes), _LEAST_CAPACITY)
        if self._profiler and capacity > 4 * self._profiler.capacity:
            self.release()
        return self._profiler or RangeProfiler(self.session.context, self.plan.config, capacity)

    def _most_in_a_pass(self, ranges: int, cache: CachePolicy) -> int:
        """Returns how many of CUPTI's ranges a pass with that many may take."""
        return ranges

    @property
    def _idle_ranges_wanted(self) -> int:
        return len(_IDLE_KEYS) if self._gauges and not self.noise_floor else 0

    def begin_pass(self, number: int, cache: CachePolicy) -> None:
        has_had_them = len(self.images.slots.get(_IDLE_KEYS[0], ())) > number  # in an earlier part of this run
        self._idle_ranges, self._pushed = 0 if has_had_them else self._idle_ranges_wanted, 0
        self._counting = number != TIMES
        self._timing = not (self._times_apart and self._counting)
        self._pass_scope = self._scope.enter_context(ExitStack())
        if not self._timing:
            self._pass_scope.enter_context(self.clock.paused())
        if self._counting:
            self._collection.begin(self._expected and self._most_in_a_pass(self._expected + self._idle_ranges, cache))
            self._count_idle_grids(cache)

    def _count_idle_grids(self, cache: CachePolicy) -> None:
        if not self._idle_ranges:
            return
        idle = idle_grid(self._gpu, self.session.kernels)
        idle(self.session.stream)
        for key in _IDLE_KEYS:
            self.images.next_key = key
            self._collection.reserve(self._room_for(1))
            cache.prepare(self.empty_cache)
            self._collection.push()
            idle(self.session.stream)
            self._collection.pop()

    def _room_for(self, ranges: int) -> int:
        """Returns how many of CUPTI's ranges they may take."""
        return ranges

    def reserve(self, count: int = 1) -> None:
        if self._numbers_ranges:
            self.images.next_key = self._pushed
        if self._counting:
            self._collection.reserve(self._room_for(count))

    def push(self, grids: Sequence[GridInfo]) -> None:
        self._pushed += 1
        if self._timing:
            self.clock.begin(grids)
        if self._counting:
            self._collection.push()
        else:
            self._gpu.wait()

    def pop(self, meanwhile: Callable[[], bool] | None = None) -> None:
        self._gpu.wait(meanwhile)
        if self._counting:
            with self.clock.paused():  # a pop launches a kernel
                self._collection.pop()
        if self._timing:
            self.clock.end()

    def end_pass(self) -> list[Run]:
        self._collection.end()
        self.pass_of = self._collection.pass_of
        if self.images.are_all_held and len(floors := self._floors()) == len(self._gauges):
            self.noise_floor.update(floors)  # and so the remaining passes need no idle grids
        self._gpu.wait()
        self._pass_scope.close()
        return self.clock.read() if self._timing else []

    def _floors(self) -> dict[str, float]:
        """Returns the idle grids' median counts, if this pass had such grids, for the gauges that have been counted."""
        if not self._idle_ranges:
            return {}
        idle = self.counts_of(_IDLE_KEYS)
        medians = {name: statistics.median(row[name] for row in idle) for name in self._gauges}
        return {name: floor for name, floor in medians.items() if floor >= 0}  # NaN is not

    def counts_of(self, keys: Sequence[Hashable]) -> list[Counts]:
        """Returns the counts of those ranges, from whichever passes they have had."""
        names, rows = self.plan.config.metrics, self.images.rows(self.plan.chip, self.plan.config, keys)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def read(self) -> list[Counts]:
        self.noise_floor.update(self._floors())
        work = self.counts_of(self._collection.keys[self._idle_ranges :])
        for name, peak in self.plan.peaks.items() if work else ():
            self._done.update({each: sum(row[each] for row in work if row[each] > 0) for each in peak.counters})
            if (each_cycle := peak.each_cycle(work[-1], self._done)) > 0:
                self.peaks[name] = each_cycle * self.session.device.clock_hz
        return work


class TimeCollector(RangeCollector):
    """Takes times alone. It never touches the counters."""

    @classmethod
    def of(cls: type[_Timer], session: Session) -> _Timer:
        return cls(session, make_plan(session.chip, Selection(sets=(TIME,))))

    def expect(self, ranges: int | None) -> None:
        pass

    def begin_pass(self, number: int, cache: CachePolicy) -> None:
        self._counting, self._pushed = False, 0

    def end_pass(self) -> list[Run]:
        self._gpu.wait()
        return self.clock.read()

    def read(self) -> list[Counts]:
        return [{}] * self._pushed
