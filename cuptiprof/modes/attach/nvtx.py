"""Counters over a program's own NVTX ranges."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.cache import CachePolicy
from cuptiprof.engine.collector import Collector
from cuptiprof.engine.nesting import NestedRanges
from cuptiprof.errors import Error, WorkloadError, shown
from cuptiprof.modes.attach.callbacks import CallbackGuard

Path = tuple[str, ...]
# Each range is saved as it ends, for as long as that has cost no more than this and that share of the run.
_FREE_SAVING_SECONDS = 2.0
_SAVING_SHARE = 0.05


class NvtxRanges:
    """Takes one pass. Counters cover the whole context, so while one thread is in a range, others' are passed over."""

    def __init__(
        self,
        collector: Collector,
        cache: CachePolicy,
        pass_number: int,
        expected: Sequence[Path] | None,
        *,
        reruns: bool,
    ) -> None:
        """`expected` is the ranges of the program's first run, if this is a later one."""
        self._collector, self._gpu = collector, collector.session.gpu
        self._cache, self._pass_number, self._expected = cache, pass_number, expected
        self._reruns = reruns
        self.guard = CallbackGuard(self._gpu)
        self._owner = 0  # the thread whose range is open
        self._ignored: Counter[int] = Counter()  # open ranges of each thread that are not being measured
        self._path: Path = ()
        self._entered = 0
        self.measured: list[Measured] = []
        self.of_other_threads: Counter[str] = Counter()  # the names of ranges that were passed over
        self.started: Counter[str] = Counter()  # and of those that have a start and an end, not a push and a pop
        self.save: Callable[[list[Measured]], object] | None = None  # gets ranges as they finish
        self._began = time.monotonic()
        self._seconds_saving = 0.0

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._ranges = NestedRanges(self._collector, self._cache, self._pass_number, reruns=self._reruns)
        try:
            with closing(Subscriber(nvtx=self._on_range, nvtx_start=self._on_start)):
                yield
            self.guard.raise_failure()
            if self._next_expected():
                raise self._differs("ended")
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt) and not self.guard.failure
            if interrupted and self._gpu.recover(self._gpu.patience(error)):
                self.measured = self._ranges.finish()
            else:
                self._ranges.abandon(error)
            raise
        self.measured = self._ranges.finish()

    def _on_range(self, name: str | None) -> None:
        """A push, or with no name a pop."""
        thread = threading.get_ident()
        with self.guard.catching():
            if self.guard.failure:
                return
            if self._ignored[thread] or (self._path and thread != self._owner):
                self.of_other_threads.update([] if name is None else [name])
                change = -1 if name is None else 1
                self._ignored[thread] = max(self._ignored[thread] + change, 0)
                return
            with self._gpu.current():
                if name is not None:
                    self._enter(name or "(unnamed)", thread)
                elif self._path:
                    self._leave()

    def _on_start(self, name: str) -> None:
        with self.guard.catching():
            self.started[name] += 1

    def _leave(self) -> None:
        self._path = self._path[:-1]
        now = time.monotonic()
        allowed = _FREE_SAVING_SECONDS + _SAVING_SHARE * (now - self._began)
        if not self.save or self._seconds_saving > allowed:
            self._ranges.leave()
            return
        self._gpu.wait()  # the program's own work, which is no part of the cost
        now = time.monotonic()
        self._ranges.leave(self.save)
        self._seconds_saving += time.monotonic() - now

    def _enter(self, name: str, thread: int) -> None:
        self._owner = thread
        self._path = (*self._path, name)
        if self._expected is not None and self._next_expected() != self._path:
            raise self._differs(f"entered {shown('/'.join(self._path))}")
        self._entered += 1
        self._ranges.enter(name)

    def _next_expected(self) -> Path | None:
        """The range that the first run entered next."""
        return self._expected[self._entered] if self._expected and self._entered < len(self._expected) else None

    def _differs(self, did: str) -> Error:
        first = self._next_expected()
        then = f"entered {shown('/'.join(first))}" if first else "ended"
        return WorkloadError(
            f"The program's runs differ: after {self._entered} NVTX ranges this run {did}, and the first run {then}.\n"
            "Application replay needs the same ranges in every run. Fix its loop counts, or use --set one-pass."
        )
