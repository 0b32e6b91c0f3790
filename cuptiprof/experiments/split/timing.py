"""Times a pair on one placement: each side alone, one call of each, and both again and again."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from cuptiprof.analysis.columns import combine
from cuptiprof.analysis.contention import ENEMY, SIDES, VICTIM
from cuptiprof.analysis.sharing import time_per_call
from cuptiprof.engine.assemble import assemble
from cuptiprof.engine.cache import KEEP
from cuptiprof.engine.collectors.clock import Clock, open_clock
from cuptiprof.engine.collectors.ranges import TimeCollector
from cuptiprof.engine.grids import Timed
from cuptiprof.engine.job import Job
from cuptiprof.engine.loop import Loop
from cuptiprof.engine.restore.restorer import Restorer
from cuptiprof.experiments.contention.holding import Solo, holding
from cuptiprof.experiments.launcher import Launcher
from cuptiprof.gpu.gate import Flag
from cuptiprof.gpu.stream import Event
from cuptiprof.result import Range, Samples
from cuptiprof.workloads.spec import PythonSpec

_MOST_QUEUED = 512  # launches on a held stream. Twice as many would block the host
_GRAPH_LAUNCHES = 4  # what a graph is taken to need of that
_SHORTEST_NS = 2_000_000  # of a run, so that its start and its end count for little
_LONGEST_ROUNDS = 20  # a run is never planned to last longer than that many calls of each side

Calls = Mapping[str, Sequence[str]]  # for each grid, the sides that it calls, in order


class EventCollector(TimeCollector):
    """Times by CUDA events, as a program's author would."""

    def _open_clock(self, obstacle: str | None) -> Clock:
        return open_clock(self.session, self._scope, "tracing would slow short kernels")


class PairTimer:
    """Both sides are queued on held streams and released at once, so the host's speed plays no part."""

    def __init__(
        self, job: Job[Any], collector: EventCollector, launcher: Launcher, solos: Mapping[str, Solo], scope: ExitStack
    ) -> None:
        self._job, self._collector, self._launcher, self._solos = job, collector, launcher, solos
        self._gpu, self._gate, self._sides = collector.session.gpu, launcher.gate, launcher.workloads
        self._released = self._gpu.own(Event(timing=False), scope)
        self._warm: set[str] = set()  # the sides whose first call on these streams is past

    def alone(self, side: str, repeat: int) -> Range:
        """Its times are those of one call among several in a row."""
        calls = self._fitting(side, _SHORTEST_NS / 4 / max(self._solos[side].gpu_ns, 1))
        whole = self._measure(side, {side: [side] * calls}, repeat, before=lambda: self._run_plainly(side))
        time = Samples(tuple(combine(lambda nanoseconds: nanoseconds / calls, whole.span_ns.samples)))
        grids = (replace(grid, duration_ns=time, latency_ns=time, start_ns=(), end_ns=()) for grid in whole.grids)
        return replace(whole, span_ns=time, grids=tuple(grids), evidence={"calls": calls})

    def makespan(self, repeat: int) -> Samples:
        return self._measure("once", {side: [side] for side in SIDES}, repeat).span_ns

    def in_turn(self, alone_ns: Mapping[str, float], repeat: int) -> dict[str, float | None]:
        """From one call of a side to its next, where the two alternate on one stream."""
        wanted = max(_SHORTEST_NS / sum(alone_ns.values()), 2)
        rounds = max(min(self._fitting(side, 2 * wanted) for side in SIDES) // 2, 1)
        span_ns = self._measure("in turn", {VICTIM: SIDES * rounds}, repeat).span_ns.median
        return dict.fromkeys(SIDES, span_ns and span_ns / rounds)

    def side_by_side(self, alone_ns: Mapping[str, float], repeat: int, *, least_calls: int) -> dict[str, float | None]:
        """The same where both run at once. A first run finds the numbers of calls with which they end together."""
        longest_ns = _LONGEST_ROUNDS * sum(alone_ns.values())

        def run(expected: Mapping[str, float | None], least: int, repeat: int) -> dict[str, float | None]:
            paces = {side: time or longest_ns for side, time in expected.items()}
            length_ns = max(min(least * max(paces.values()), longest_ns), _SHORTEST_NS)
            calls = {side: self._fitting(side, length_ns / paces[side]) for side in SIDES}
            measured = self._measure("side by side", {side: [side] * calls[side] for side in SIDES}, repeat)
            return {side: _pace(measured, side, calls[side], alone_ns[side]) for side in SIDES}

        return run(run(alone_ns, 1, 1), least_calls, repeat)

    def _fitting(self, side: str, calls: float) -> int:
        spec = self._sides[side].runnable.spec
        launches = _GRAPH_LAUNCHES if isinstance(spec, PythonSpec) and spec.graph else self._solos[side].launches
        return max(min(round(calls), _MOST_QUEUED // max(launches, 1)), 1)

    def _run_plainly(self, side: str) -> None:
        self._sides[side].launch()
        self._gpu.wait()

    def _measure(self, name: str, calls: Calls, repeat: int, before: Callable[[], None] = lambda: None) -> Range:
        job, grids = self._job, [self._sides[grid].grid for grid in calls]
        loop = Loop(self._collector, KEEP, repeat=repeat, restorer=Restorer(self._launcher.buffers), setup=job.setup)
        patience = 1.0 + 5 * sum(self._solos[side].host_seconds for sides in calls.values() for side in sides)
        with closing(loop.replays()) as replays:
            for _ in replays:
                if loop.measuring:
                    before()
                else:
                    self._warm_up(calls)
                self._gate.reset()
                with loop.range(name, grids) as timed, holding(self._gate, patience):
                    if loop.measuring:
                        self._queue(calls, timed)
        return assemble(loop.measured[0], self._collector.plan)

    def _warm_up(self, calls: Calls) -> None:
        """A first call on a stream allocates, and may capture a graph, so it cannot be held."""
        for side in {side for sides in calls.values() for side in sides} - self._warm:
            if isinstance(self._sides[side].runnable.spec, PythonSpec):
                self._run_plainly(side)
            self._warm.add(side)

    def _queue(self, calls: Calls, timed: Timed) -> None:
        """Streams that each poll the flag are sometimes run one after the other, so only one polls."""
        first = self._sides[next(iter(calls))].stream
        first.wait_for(self._gate.address(Flag.GO))
        self._released.record(first)
        for grid, sides in calls.items():
            self._released.hold(self._sides[grid].stream)
            with timed(grid):
                for side in sides:
                    self._sides[side].launch()
        self._gate.set(Flag.GO)


def _pace(measured: Range, side: str, calls: int, alone_ns: float) -> float | None:
    """The median over the repeats, in which one that starved counts as the slowest."""
    own, others = (measured.grid(each).end_ns for each in (side, ENEMY if side == VICTIM else VICTIM))
    times = combine(lambda end, others_end: time_per_call(calls, end, others_end, alone_ns), own, others)
    middle = statistics.median(time or math.inf for time in times)
    return middle if middle < math.inf else None
