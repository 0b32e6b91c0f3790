"""A probe in the victim's place, which tells how long a read takes beside an enemy or a stand-in."""

from __future__ import annotations

from dataclasses import replace

from cuptiprof.analysis.causes import Latency
from cuptiprof.analysis.contention import VICTIM, ContentionPoint, grid_named
from cuptiprof.engine.cache import COLD
from cuptiprof.engine.collectors.ranges import Collector
from cuptiprof.experiments.contention.pair import Setup, run_once
from cuptiprof.experiments.contention.scenarios import UNTAGGED, VICTIM_ALONE, Scenario

_BLOCKS = 16  # few, so that the probe adds no load of its own
_LANES = 8  # of a block. A warp waits for its slowest read, and queues differ more in that than in their mean
_USUAL_READ_NS = 600
_LEAST_READS, _MOST_AT_FIRST, _MOST_READS = 256, 2048, 16_384  # of each thread. The last take 512 MiB
_LINE_BYTES, _APART_BYTES = 128, 256
_REPEATS = 2


class LatencyProbe:
    """Follows pointers for about as long as the victim runs, and so sees the same part of the enemy's work."""

    def __init__(self, collector: Collector, point: ContentionPoint) -> None:
        self._collector, self._victim_ns = collector, point.times[1].median or 0
        self._reads = min(max(self._reads_in_victims_time(_USUAL_READ_NS), _LEAST_READS), _MOST_AT_FIRST)

    def _reads_in_victims_time(self, read_ns: float) -> int:
        return 2 * round(self._victim_ns / max(read_ns, 1) / 2)

    def beside_real(self, setup: Setup) -> Latency:
        """Also makes the probe longer from now on, if it saw under half of the victim's time.

        A stand-in's queues are deepest at its start, so a short probe overrates it.
        """
        latency = self.beside(setup)
        if (reads := self._reads_in_victims_time(latency.dram)) <= 2 * self._reads:
            return latency
        self._reads = min(reads, _MOST_READS)
        return self.beside(setup)

    def beside(self, setup: Setup) -> Latency:
        """Of that setup's enemy."""
        return self._latency(setup, UNTAGGED)

    def alone(self, setup: Setup) -> Latency:
        return self._latency(setup, VICTIM_ALONE)

    def _latency(self, setup: Setup, scenario: Scenario) -> Latency:
        """An enemy can turn all of L2 over in microseconds. So to hit, each thread has only two lines."""
        setup = replace(setup, persist_bytes=0).with_job(repeat=_REPEATS, cache=COLD)
        chase, threads = f"chase:blocks={_BLOCKS},threads={_LANES}", _BLOCKS * _LANES
        hitting = f"size={2 * threads * _LINE_BYTES},reps={self._reads // 2}"
        missing = f"size={self._reads * threads * _APART_BYTES},stride={_APART_BYTES}"
        probes = (setup.with_side(VICTIM, f"{chase},{each}") for each in (hitting, missing))
        ranges = (run_once(each, self._collector, scenario).ranges[scenario] for each in probes)
        return Latency(*((grid_named(each, VICTIM).duration_ns.median or 0) / self._reads for each in ranges))
