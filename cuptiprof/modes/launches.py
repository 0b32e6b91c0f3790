"""By kernel: each launch that is picked gets a range, as it runs or from replays before it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from cuptiprof.cupti.callbacks import LaunchCall, Subscriber, driver_functions
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.job import Job
from cuptiprof.engine.progress import Progress
from cuptiprof.engine.restore.guard import Hazard, MemoryGuard
from cuptiprof.gpu.graph_nodes import KernelNode, Node, Opaque, launch_first
from cuptiprof.modes.counters import Counters
from cuptiprof.modes.steps import Steps
from cuptiprof.recording import single_launch
from cuptiprof.recording.graphs import Graphs, as_launch
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.single_launch import PassedOver
from cuptiprof.result import GRAPH

# A capture forbids the wait that ends a pass, and for the others the driver launches a kernel unannounced.
_ENDS_PASS = ("cuStreamBeginCapture", "cuCtxResetPersistingL2Cache", "cuLaunchGrid", "cuLaunchCooperativeKernelMulti")
_IN_GRAPH = "their graph {}, so a filter cannot see its kernels. Filter for 'graph launch' to measure graphs whole"


def ending_a_pass() -> set[str]:
    """The driver functions before which `Counters.save` must be called."""
    return {name for name in driver_functions() if name.startswith(_ENDS_PASS)}


class Launches(ABC):
    """Call `before` for every launch of the program's. If it returns True, no other may come before `after`."""

    WITHOUT_REPLAY: str  # how to measure what cannot be replayed
    FASTER: str  # than replaying each launch

    def __init__(self, job: Job[Any], counters: Counters, watch: MemoryGuard, subscriber: Subscriber) -> None:
        self._job, self._counters, self._watch = job, counters, watch
        self.graphs = Graphs(subscriber)
        self.steps: Steps | None = None
        self.passed_over = PassedOver(counters.results, self.WITHOUT_REPLAY)
        self.progress: Progress | None = None
        self._described: dict[object, GridInfo] = {}
        self._with_lines: set[object] = set()  # the kinds of launch that have had their lines taken
        self._under_way: OpenRange | None = None
        self._letting_pass = False  # the launch under way has a range that is not wanted
        self._replays = False  # as is known from the first measurement on
        self._has_measured = False
        self._alone = ExitStack()

    @abstractmethod
    def _may_pick(self) -> bool:
        """Whether a launch at this moment could be picked, whatever it is."""

    @abstractmethod
    def _matches(self, symbol: str | None) -> bool | None:
        """Whether the filter by name takes it. None if there is no such filter."""

    @abstractmethod
    def _pick(self, launch: LaunchCall) -> str | None:
        """Applies the filters, and returns a key for it if it is to be measured."""

    @abstractmethod
    def _around(self) -> Sequence[str]:
        """The names of the ranges around a launch at this moment."""

    def _evidence(self) -> dict[str, Any]:
        """For the launch that is being measured."""
        return {}

    def before(self, launch: LaunchCall) -> bool:
        if single_launch.only_goes_into_graph(launch):
            return False
        if launch.symbol:
            self._begin(launch, self._key(launch))
        else:
            self._begin_graph(launch)
        return not self._replays

    def after(self, *, succeeded: bool) -> None:
        with self._alone:
            launch, self._under_way = self._under_way, None
            if not succeeded and (launch or self._letting_pass):
                self._counters.kernels.take_back()
            self._letting_pass = False
            if launch:
                self._counters.leave(launch, keep=succeeded)

    def let_go(self) -> None:
        """After a failure, other threads must not be kept waiting."""
        self._under_way = None
        self._alone.close()

    def _key(self, launch: LaunchCall, graph_place: str = "") -> str | None:
        if not self.steps:
            return self._pick(launch)
        if not self.steps.is_heard:
            return None
        kind = single_launch.kind_of(launch.symbol, launch.shape)
        place = self.steps.place(kind, graph_place)
        return self.steps.take(kind, self._around(), place) if self._pick(launch) else None

    # Graphs

    def _opens(self, nodes: Sequence[Node]) -> bool:
        """A filter that matches a graph's name, and none of its kernels, asks for it whole."""
        symbols = (node.symbol for node in nodes if isinstance(node, KernelNode))
        return not self._matches(None) or any(map(self._matches, symbols))

    def _begin_graph(self, graph: LaunchCall) -> None:
        if graph.during_capture or not self._may_pick() or (self.steps and not self.steps.is_heard):
            self._begin(graph, self._key(graph))
            return
        try:
            if not self._opens(nodes := self.graphs.nodes(graph)):
                raise Opaque("was asked for whole")
        except Opaque as why:
            if self._matches(None) is False:
                self.passed_over.add(graph, Hazard(_IN_GRAPH.format(why)))
            self._begin(graph, self._key(graph), {"whole_graph": str(why)})
            return
        place = self.steps.place(GRAPH) if self.steps else ""
        keys = {node: self._key(as_launch(node, graph), place) for node in nodes if isinstance(node, KernelNode)}
        if any(keys.values()) and self._can_measure(graph):
            self._launch_by_node(graph, nodes, keys)
        else:
            self._let_pass(graph)

    def _launch_by_node(self, graph: LaunchCall, nodes: Sequence[Node], keys: dict[KernelNode, str | None]) -> None:
        self._counters.kernels.session.gpu.wait()  # as the graph would for its own last launch, on any stream
        waiting, nothing = deque(nodes), self.graphs.stand_in() or 0
        try:
            graph.replace_graph(nothing)
            while waiting:
                if isinstance(node := waiting[0], KernelNode):
                    self._begin(as_launch(node, graph), keys[node])
                launch_first(waiting, graph.stream)
                self.after(succeeded=True)
        finally:
            graph.replace_graph(nothing)  # an interrupt may have come first
            while waiting:  # the program's work is done, whatever became of its measurement
                launch_first(waiting, graph.stream)

    # Single launches

    def _begin(self, launch: LaunchCall, key: str | None, evidence: dict[str, Any] | None = None) -> None:
        if key and self._can_measure(launch):
            if not launch.symbol and self._counters.kernels.automatic:
                self._counters.save()
                self._counters.measuring(self._counters.kernels.push_from_now_on)
            if not self.steps or self.steps.is_counted:
                self._measure_alone(launch, key, evidence or {})
        if not self._under_way:
            self._let_pass(launch)

    def _can_measure(self, launch: LaunchCall) -> bool:
        hazard = single_launch.CAPTURE if launch.during_capture else self._counters.take_for_launch(launch.context)
        if hazard:
            self.passed_over.add(launch, hazard)
        elif self.steps:
            self.steps.has_work = True
        return not hazard

    def _let_pass(self, launch: LaunchCall) -> None:
        if not self._counters.ranges.counting:
            return
        collector = self._counters.kernels
        is_plain = launch.symbol and not single_launch.is_collective(launch.symbol)
        self._letting_pass = bool(is_plain) and launch.context == collector.session.context
        self._counters.measuring(collector.skip_launch if self._letting_pass else collector.end_batch)

    def _measure_alone(self, launch: LaunchCall, key: str, evidence: dict[str, Any]) -> None:
        counters = self._counters
        self._replays = counters.replays_launches
        with ExitStack() as alone:
            hazard = None if alone.enter_context(self._watch.alone()) else single_launch.STUCK_THREAD
            if self._replays:
                hazard = hazard or single_launch.hazard_of_replay(launch, self._watch, counters.kernels.session.device)
            if hazard:
                self.passed_over.add(launch, hazard)
                return
            path, evidence = (*self._around(), single_launch.name_of(launch)), evidence | self._evidence()
            if self._replays:
                counters.measuring(lambda: self._replay(launch, path, evidence))
            else:
                self._count(launch, key, path, evidence)
                self._alone = alone.pop_all()
        self._advance()

    def _count(self, launch: LaunchCall, key: str, path: tuple[str, ...], evidence: dict[str, Any]) -> None:
        counters = self._counters
        if counters.kernels.is_full:
            counters.save()
            if counters.cache.empties:
                counters.measuring(counters.kernels.make_room)
        self._under_way = OpenRange(path, self._describe(launch), evidence, key)
        counters.count(self._under_way)

    def _replay(self, launch: LaunchCall, path: tuple[str, ...], evidence: dict[str, Any]) -> None:
        counters, collector = self._counters, self._counters.kernels
        grid = self._describe(launch)
        kind = (launch.symbol, launch.shape)  # lines cost most of a second, so only its first gets them
        job = replace(self._job, source=self._job.source and kind not in self._with_lines)
        measured = single_launch.replay(launch, grid, collector, counters.cache, job, self._watch)
        if grid.timed_by_counter and not collector.automatic:  # those replays were miscounted
            self._replay(launch, path, evidence)
            return
        named = [replace(each, path=path, evidence=each.evidence | evidence) for each in measured]
        if job.source and named:
            self._with_lines.add(kind)
        counters.add(named)

    def _describe(self, launch: LaunchCall) -> GridInfo:
        collector = self._counters.kernels
        known_by = (
            collector,
            collector.automatic,
            launch.kernel,
            launch.symbol,
            launch.shape,
            launch.shared_bytes,
            launch.stream,
        )
        if known_by not in self._described:
            grid = single_launch.describe(launch, collector.session.device)
            self._described[known_by] = replace(grid, timed_by_counter=collector.automatic)
        return self._described[known_by]

    def _advance(self) -> None:
        if self.progress and not self._has_measured:
            self.progress.start_clock()
        self._has_measured = True
        if self.progress:
            self.progress.advance(self.FASTER if self._replays else "")
