"""PC sampling by kernel, which is of the program's own launch.

A replay is launched from inside a callback, and CUPTI counts such a kernel's samples but keeps no record of them.
"""

from __future__ import annotations

from contextlib import ExitStack

from cuptiprof.engine.assemble import Measured, without_lines
from cuptiprof.engine.cache import CachePolicy
from cuptiprof.engine.collector import Collector
from cuptiprof.engine.source import Observed, Sampling

_IN_GRAPH = "A graph's kernels are launched one by one from a callback, where it sees nothing. Use --graphs whole."


def leave_unsampled(node: Measured) -> None:
    if node.observed:
        node.observed.obstacles[Sampling.name] = _IN_GRAPH


class SampledLaunch:
    """Make it after a launch's replays. Once the launch itself has been made, `finish` it, or else `close` it."""

    def __init__(self, measured: Measured, collector: Collector, cache: CachePolicy) -> None:
        self._measured, self._gpu = measured, collector.session.gpu
        self._observed = measured.observed = measured.observed or Observed()
        self._probe = Sampling(collector.session)
        nanoseconds = without_lines(measured, collector.plan).span_ns.median or 0
        with ExitStack() as scope:
            self._is_open = self._probe.open([self._observed], nanoseconds, scope)
            if self._is_open:
                cache.prepare(collector.session.flush_cache)
                self._gpu.wait()
                self._probe.start()
            self._scope = scope.pop_all()

    def finish(self) -> Measured:
        with self._scope:
            if self._is_open:
                self._gpu.wait()
                self._probe.stop(self._observed)
        return self._measured

    def close(self) -> None:
        self._scope.close()
