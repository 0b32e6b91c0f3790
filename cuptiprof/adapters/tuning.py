"""What the adapters for autotuners share: one profiler for many candidates, and a candidate's time."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import cuptiprof
from cuptiprof import InputError

_NS_IN_MS = 1e6


class SharedProfiler:
    """Opens a `Profiler` for the first candidate, and has it for the next ones until `release`."""

    def __init__(self, **options: Any) -> None:
        if options.get("per_kernel"):
            raise InputError("per_kernel=True gives a range for each launch, and a candidate needs one. Leave it out.")
        cuptiprof.Profiler(**options)  # refuses a bad option now, and touches no GPU
        self._options = options
        self._lock = threading.RLock()
        self._profiler: cuptiprof.Profiler | None = None
        self._thread: threading.Thread | None = None
        self._gpu: object = None
        self._keepers = 0

    def measure(self, take: Callable[[cuptiprof.Profiler], cuptiprof.Range], gpu: object) -> cuptiprof.Range:
        """`gpu` is any name for the current GPU. After an error, the next candidate gets a new profiler."""
        with self._lock:
            profiler = self._opened(gpu)
            try:
                return take(profiler)
            except BaseException:
                self._close()
                raise

    def keep(self) -> None:
        """Makes `release` do nothing until `let_go`."""
        self._keepers += 1

    def let_go(self) -> None:
        self._keepers -= 1
        self.release()

    def release(self) -> None:
        """Frees the counters, unless they are being kept."""
        with self._lock:
            if not self._keepers:
                self._close()

    def _opened(self, gpu: object) -> cuptiprof.Profiler:
        if self._profiler and gpu != self._gpu:
            raise InputError(
                f"The counters are open on GPU {self._gpu}, and this kernel is on GPU {gpu}. "
                "Use a `with` block for each GPU."
            )
        if threading.current_thread() is not self._thread:  # PyTorch's backward pass has a thread of its own
            self._close()
        if not self._profiler:
            self._profiler = cuptiprof.Profiler(**self._options).__enter__()
            self._thread, self._gpu = threading.current_thread(), gpu
        return self._profiler

    def _close(self) -> None:
        profiler, self._profiler = self._profiler, None
        if profiler:
            profiler.close()


def busy_ms(measured: cuptiprof.Range) -> cuptiprof.Samples:
    """The time in which its kernels ran, without the host's gaps. It has no samples if none ran."""
    nanoseconds = measured.grids[0].duration_ns.values if measured.grids else []
    return cuptiprof.Samples(tuple(each / _NS_IN_MS for each in nanoseconds))
