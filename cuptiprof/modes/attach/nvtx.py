"""Counters over a program's own NVTX ranges."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.collection import ImageStore
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.collector import Recorder
from cuptiprof.engine.nesting import Once
from cuptiprof.errors import Error, WorkloadError, shown
from cuptiprof.modes.attach.callbacks import CallbackGuard

Path = tuple[str, ...]


class NvtxRanges(CallbackGuard):
    """Takes one pass. Counters cover the whole context, so while one thread is in a range, others' are passed over."""

    def __init__(self, recorder: Recorder, run: int, shelf: ImageStore, expected: Sequence[Path] | None) -> None:
        """`expected` is the ranges of the program's first run, if this is a later one."""
        super().__init__(recorder.session.gpu)
        self._recorder, self._run, self._shelf, self._expected = recorder, run, shelf, expected
        self._owner = 0
        self._ignored: Counter[int] = Counter()  # open ranges of each thread that are not being measured
        self._path: Path = ()
        self._entered = 0
        self.measured: list[Measured] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._once = Once(
            self._recorder, cold=self._recorder.session.options.cache == "cold", run=self._run, shelf=self._shelf
        )
        try:
            with closing(Subscriber(nvtx=self._on_range)):
                yield
            self.raise_failure()
            if self._expected and self._entered < len(self._expected):
                raise self._differs("ended")
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt) and not self.failure
            if interrupted and self._gpu.recover(self._gpu.patience(error)):
                self.measured = self._once.finish()
            else:
                self._once.abandon(error)
            raise
        self.measured = self._once.finish()

    def _on_range(self, name: str | None) -> None:
        thread = threading.get_ident()
        with self.catching():
            if self.failure:
                return
            if self._ignored[thread] or (self._path and thread != self._owner):
                self._ignored[thread] = max(self._ignored[thread] + (-1 if name is None else 1), 0)
                return
            with self._gpu.current():
                if name is not None:
                    self._enter(name or "(unnamed)", thread)
                elif self._path:
                    self._path = self._path[:-1]
                    self._once.leave()

    def _enter(self, name: str, thread: int) -> None:
        self._owner, self._path = thread, (*self._path, name)
        if self._expected is not None and list(self._expected[self._entered : self._entered + 1]) != [self._path]:
            raise self._differs(f"entered {shown('/'.join(self._path))}")
        self._entered += 1
        self._once.enter(name)

    def _differs(self, did: str) -> Error:
        first = self._expected[self._entered : self._entered + 1] if self._expected else ()
        then = f"entered {shown('/'.join(first[0]))}" if first else "ended"
        return WorkloadError(
            f"The program's runs differ: after {self._entered} NVTX ranges this run {did}, and the first run {then}.\n"
            "Application replay needs the same ranges in every run. Fix its loop counts, or use --set one-pass."
        )
