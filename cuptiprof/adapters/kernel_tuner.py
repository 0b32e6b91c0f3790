"""An observer for Kernel Tuner, which adds counters to each configuration's results."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import cuptiprof
from cuptiprof import InputError
from cuptiprof.adapters.tuning import SharedProfiler, busy_ms

KERNEL_TIME = "kernel_time"


class Observer:
    """Give it to `tune_kernel` in `observers=`. Its keywords are those of `Profiler`.

    Each configuration's results gain the median of each metric, and `kernel_time` in milliseconds. Kernel Tuner gives
    an observer too few launches for several passes, so this one repeats the last launch after Kernel Tuner's timing.

    The counters are held for one configuration at a time, or in a `with` block until its end. `ranges` has what was
    measured, in order.
    """

    def __init__(self, metrics: str | list[str] | None = None, **options: Any) -> None:
        from kernel_tuner.observers import BenchmarkObserver

        BenchmarkObserver.register(Observer)  # as a base class, it would be imported with this module
        self._shared = SharedProfiler(metrics=metrics, **options)
        self._gpu: object = None
        self._name = "configuration"
        self._last_launch: Callable[[], object] | None = None
        self.ranges: list[cuptiprof.Range] = []

    def __enter__(self) -> Observer:
        self._shared.keep()
        return self

    def __exit__(self, *error: object) -> None:
        self._shared.let_go()

    def register_device(self, dev: Any) -> None:
        """An observer is not told a launch's arguments, so it notes them as they pass through the backend."""
        run_kernel = dev.run_kernel

        def noting(*args: object, **keywords: object) -> object:
            self._last_launch = partial(run_kernel, *args, **keywords)
            return self._last_launch()

        dev.run_kernel = noting
        self._gpu = getattr(dev, "env", {}).get("pci_bus_id", "")

    def register_configuration(self, params: Mapping[str, object]) -> None:
        """Names the next range."""
        self._name = ", ".join(f"{name}={value}" for name, value in params.items()) or self._name

    def _leave_timing_alone(self) -> None:
        """Nothing is counted during Kernel Tuner's own iterations, so that their times stay what they were."""

    before_start = after_start = during = after_finish = _leave_timing_alone

    def get_results(self) -> dict[str, float | None]:
        """Measures the configuration that has just been timed. What has no value is None."""
        try:
            measured = self._shared.measure(self._measure, self._gpu)
        finally:
            self._last_launch = None  # it holds the kernel's arrays
            self._shared.release()
        self.ranges.append(measured)
        results = {KERNEL_TIME: busy_ms(measured).median}
        for name, value in measured.metrics.items():
            results[name] = None if value.median is None else float(value.median)  # an objective must be a float
            if value.median is None:
                logging.getLogger("cuptiprof").warning("%s has no value for %s: %s", name, self._name, value.reason)
        return results

    def _measure(self, profiler: cuptiprof.Profiler) -> cuptiprof.Range:
        if not self._last_launch:
            raise InputError("The observer has seen no launch. Give it to tune_kernel in observers=[...].")
        [measured] = profiler.profile(self._last_launch, name=self._name)
        if not measured.grids:
            raise InputError(f"No CUDA kernel ran for {self._name}. Give tune_kernel lang='nvcuda' or lang='cupy'.")
        return measured
