"""What measuring by kernel needs of whoever holds the counters: a guest in a command, or a `Profiler`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.cache import CachePolicy
from cuptiprof.engine.collectors.kernels import KernelCollector
from cuptiprof.engine.restore.guard import Hazard
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.recording.nesting import NestedRanges, OpenRange


class Counters(Protocol):
    """`kernels` and `replays_launches` can be read once `take_for_launch` has succeeded."""

    cache: CachePolicy
    results: ResultBuilder
    ranges: NestedRanges

    @property
    def kernels(self) -> KernelCollector: ...

    @property
    def replays_launches(self) -> bool:
        """Whether one run of a launch is too few."""

    def take_for_launch(self, context: int) -> Hazard | None:
        """Returns why a launch in that context cannot be measured now, if it cannot."""

    def measuring(self, measure: Callable[[], object]) -> None:
        """Calls it with the counters' context current."""

    def count(self, launch: OpenRange) -> None:
        """Enters its range."""

    def leave(self, entered: OpenRange, *, keep: bool = True) -> None: ...

    def save(self) -> None:
        """Stops counting, and reads out the launches so far."""

    def add(self, measured: Iterable[Measured]) -> None: ...
