"""The counters and the clock, driven together over one stretch of measuring."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from cuptiprof.cupti.collection import Collection, ImageStore, capacity_for
from cuptiprof.cupti.ranges import RangeProfiler
from cuptiprof.engine.assemble import Counts
from cuptiprof.engine.cache import idle_grid
from cuptiprof.engine.clock import Clock, GridInfo, Run, open_clock
from cuptiprof.engine.session import Session
from cuptiprof.formulas import L2_SECTORS, spellings
from cuptiprof.metrics.plan import Plan

_NOISE_SAMPLES = 3
_OPEN_ENDED = 128  # the batch size when the number of ranges is not known
_SHELF_IN_MEMORY = 32 << 20


class Recorder:
    """Holds the counters for one plan, from the first range until `release`."""

    def __init__(self, session: Session, plan: Plan) -> None:
        self.session, self.plan, self._gpu = session, plan, session.gpu
        self.noise_floor: dict[str, float] = {}  # what a full grid of idle blocks is charged
        self._gauges = [name for name in (L2_SECTORS, *spellings("dram__bytes_read.sum")) if name in plan.units]
        self.pass_of: dict[str, int] = {}
        self._profiler: RangeProfiler | None = None
        self.timing: str | None = None  # where kernel times came from
        self.clock: Clock
        session.scope.callback(self.release)

    def release(self) -> None:
        """Frees the counters. Taking them again costs about 0.2 s."""
        if profiler := self._profiler:
            self._profiler = None
            self._gpu.when_idle(profiler.close)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """The clock runs inside. After any error the counters are released, since a pass may be half done."""
        self._gpu.catch_up()
        with ExitStack() as self._scope:
            try:
                with self.session.explaining():
                    self.clock = open_clock(self.session, self._scope, self.plan.config.metrics)
                    self.timing = self.clock.source
                    yield
            except BaseException:
                self.release()
                raise

    def collect(self, ranges: int | None, shelf: ImageStore | None = None) -> None:
        """Prepares for `ranges` ranges a pass. Follow it with `begin_pass` and `end_pass` for each pass."""
        self._noise_samples = _NOISE_SAMPLES if self._gauges and not self.noise_floor else 0
        total = None if ranges is None else ranges + self._noise_samples
        capacity = capacity_for(total or _OPEN_ENDED, self.plan.config)
        if self._profiler and capacity > 4 * self._profiler.capacity:
            self.release()
        self._profiler = self._profiler or RangeProfiler(self.session.context, self.plan.config, capacity)
        if shelf is None:
            shelf = ImageStore(self._scope.enter_context(tempfile.SpooledTemporaryFile(_SHELF_IN_MEMORY)))  # noqa: SIM115
        self._collection = Collection(self._profiler, self.plan.chip, shelf, self._gpu.wait, total, self.pass_of)
        self.reserve = self._collection.reserve

    def begin_pass(self, number: int, *, cold: bool) -> None:
        self._collection.begin(number)
        if self._noise_samples:
            idle = idle_grid(self._gpu, self.session.kernels)
            idle(self.session.stream)
        for _ in range(self._noise_samples):
            self.reserve()
            if cold:
                self.flush_cache()
            self._collection.push()
            idle(self.session.stream)
            self._collection.pop()

    def end_pass(self) -> None:
        self._collection.end()

    def flush_cache(self) -> None:
        with self.clock.paused():
            self.session.flusher.flush()

    def open(self, lanes: Sequence[GridInfo]) -> None:
        self.clock.begin(lanes)
        self._collection.push()

    def shut(self, meanwhile: Callable[[], bool] | None = None) -> None:
        self._gpu.wait(meanwhile)
        with self.clock.paused():  # a pop launches a kernel
            self._collection.pop()
        self.clock.end()

    def runs(self) -> list[Run]:
        """When the kernels ran in each range since the last call."""
        self._gpu.wait()
        return self.clock.read()

    def counts(self) -> list[Counts]:
        """After the last pass: the values of each range, in push order."""
        names = self.plan.config.metrics
        rows = [dict(zip(names, row, strict=True)) for row in self._collection.rows]
        idle, rows = rows[: self._noise_samples], rows[self._noise_samples :]
        for name in self._gauges if idle else ():
            if (floor := statistics.median(row[name] for row in idle)) >= 0:  # NaN is not
                self.noise_floor[name] = floor
        self.pass_of = self._collection.pass_of
        return list(rows)
