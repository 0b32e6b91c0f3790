"""By kernel: each launch that is picked gets a range, as it runs or from replays before it."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.restore.guard import Hazard, MemoryGuard
from cuptiprof.engine.restore.launch_restorer import LaunchRestorer
from cuptiprof.engine.restore.signals import deferring_handlers
from cuptiprof.events.key import LaunchKey
from cuptiprof.gpu import driver
from cuptiprof.gpu.graph_nodes import KernelNode, Node, Opaque, launch_first
from cuptiprof.names.demangle import is_collective
from cuptiprof.recording import single_launch
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.graphs import Graphs, as_launch
from cuptiprof.recording.method import Method
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.schedules import Schedule
from cuptiprof.recording.scopes import Scopes
from cuptiprof.recording.stacks.each_launch import EachLaunch
from cuptiprof.result import GRAPH
from cuptiprof.result.owners import Owner

_IN_GRAPH = "their graph {}, so a filter cannot see its kernels. Filter for 'graph launch' to measure graphs whole"


class LaunchCounter(Method):
    """Hears every launch of the program's, and counts it, replays it or lets it pass."""

    def __init__(
        self, counters: Counters, scopes: Scopes, graphs: Graphs, guard: MemoryGuard, owners: EachLaunch
    ) -> None:
        super().__init__(counters, scopes)
        self._graphs, self._guard, self._owners = graphs, guard, owners
        self._owner: Owner | None = None  # of the launch under way
        self._described: dict[object, GridInfo] = {}
        self._with_lines: set[object] = set()  # the kinds of launch that have had their lines taken
        self._under_way: OpenRange | None = None
        self._is_skipping = False  # the launch under way has a range that is not wanted
        self._replaying: Generator[None, None, None] | None = None  # it waits for the launch under way
        self._alone = ExitStack()

    def start(self, schedule: Schedule) -> None:
        super().start(schedule)
        self._owners.set_wanted(self._recording.takes_stacks)

    def before_launch(self, launch: LaunchCall) -> bool:
        if not launch.during_capture and self.wants_work:
            self.before_work()
        if single_launch.only_goes_into_graph(launch):
            return False
        self._guard.allocations.note_launch(launch)
        self._owner = self._owners.of_launch(launch)
        if launch.symbol:
            self._begin(launch, self._key(launch))
        else:
            self._begin_graph(launch)
        return True

    def after_launch(self, *, succeeded: bool) -> None:
        if replaying := self._replaying:
            self._replaying = None
            self._counters.measuring(lambda: self._go_on(replaying, succeeded=succeeded))
            return
        with self._alone:
            launch, self._under_way = self._under_way, None
            if not succeeded and (launch or self._is_skipping):
                self._counters.kernels.take_back()
            self._is_skipping = False
            if launch:
                self._counters.leave(launch, keep=succeeded)

    def abandon(self) -> None:
        self._under_way, self._is_skipping = None, False
        self._alone.close()  # or other threads would be kept waiting
        if replaying := self._replaying:
            self._replaying = None
            self._counters.measuring(replaying.close)

    # Picking

    def _key(self, launch: LaunchCall, *, in_graph: bool = False) -> LaunchKey | None:
        """Applies the filter and the schedule, and returns a key if the launch is to be measured."""
        schedule, name = self._schedule, single_launch.name_of(launch)
        if not schedule.is_listening:
            return None
        kind = LaunchKey(launch.symbol or GRAPH, launch.shape)
        schedule.note_launch(kind, in_graph=in_graph)
        self._filter.offer(name)
        kind = kind._replace(device=self._device_if_in_scope())
        if kind.device is None or not self._filter.matches(kind):
            return None
        if not (key := schedule.pick(kind, launch.shared_bytes)):
            return None
        if is_collective(launch.symbol):
            schedule.skipped.add_launch(name, single_launch.COLLECTIVE)
            return None
        return schedule.accept(key, self._scope_names())

    def _device_if_in_scope(self) -> int | None:
        """Returns the GPU of a launch at this moment, unless none could be picked now, whatever its name."""
        nvtx = self._filter.rules.nvtx
        in_scope = self._filter.started and (not nvtx or nvtx.takes_launch(self._scopes.around()))
        return self._counters.device_of_launch() if in_scope else None

    def _scope_names(self) -> Sequence[str]:
        return self._scopes.names() if self._recording.names_scopes else ()

    # Graphs

    def _begin_graph(self, graph: LaunchCall) -> None:
        if graph.during_capture or not self._schedule.is_listening or self._device_if_in_scope() is None:
            self._begin(graph, self._key(graph))
            return
        try:
            nodes = self._nodes_to_launch(graph)
        except Opaque as why:
            if not self._filter.rules.takes_name(GRAPH):
                self._schedule.skipped.add_launch(GRAPH, Hazard(_IN_GRAPH.format(why)))
            self._begin(graph, self._key(graph), {"whole_graph": str(why)})
            return
        self._schedule.note_launch(LaunchKey(GRAPH), in_graph=False)
        keys = {
            node: self._key(as_launch(node, graph), in_graph=True) for node in nodes if isinstance(node, KernelNode)
        }
        if any(keys.values()) and self._can_measure(graph):
            self._launch_by_node(graph, nodes, keys)
        else:
            self._skip(graph)

    def _nodes_to_launch(self, graph: LaunchCall) -> Sequence[Node]:
        """Raises `Opaque` if it must be measured whole, as when the filter matches a graph and none of its kernels."""
        nodes, rules = self._graphs.nodes(graph), self._filter.rules
        symbols = (node.symbol for node in nodes if isinstance(node, KernelNode))
        is_named = rules.kernel and rules.takes_name(GRAPH) and not any(map(rules.takes_name, symbols))
        if self._recording.whole_graphs or is_named:
            raise Opaque("was asked for whole")
        return nodes

    def _launch_by_node(
        self, graph: LaunchCall, nodes: Sequence[Node], keys: dict[KernelNode, LaunchKey | None]
    ) -> None:
        self._counters.kernels.session.gpu.wait()  # as the graph would for its own last launch, on any stream
        waiting, nothing = deque(nodes), self._graphs.stand_in() or 0
        captured, of_graph = self._owners.of_nodes(graph, list(keys)), self._owner
        try:
            graph.replace_graph(nothing)
            while waiting:
                if isinstance(node := waiting[0], KernelNode):
                    self._owner = captured[node] or of_graph
                    self._begin(as_launch(node, graph), keys[node])
                launch_first(waiting, graph.stream)
                self.after_launch(succeeded=True)
        finally:
            graph.replace_graph(nothing)  # an interrupt may have come first
            while waiting:  # the program's work is done, whatever became of its measurement
                launch_first(waiting, graph.stream)

    # Single launches

    def _begin(self, launch: LaunchCall, key: LaunchKey | None, evidence: dict[str, Any] | None = None) -> None:
        if key and self._can_measure(launch):
            if not launch.symbol and self._counters.kernels.automatic:
                self._counters.read_out()
                self._counters.measuring(self._counters.kernels.push_from_now_on)
            if self._schedule.is_counting:
                self._measure_alone(launch, key, evidence or {})
        if not self._under_way and not self._replaying:
            self._skip(launch)

    def _can_measure(self, launch: LaunchCall) -> bool:
        hazard = single_launch.CAPTURE if launch.during_capture else self._counters.acquire_for(launch)
        if hazard:
            self._schedule.skipped.add_launch(single_launch.name_of(launch), hazard)
        else:
            self._schedule.note_measurable()
        return not hazard

    def _skip(self, launch: LaunchCall) -> None:
        """Gives a kernel that runs during a pass a range that is thrown away. Other launches end the batch."""
        if not self._counters.ranges.counting:
            return
        collector = self._counters.kernels
        is_plain = launch.symbol and not is_collective(launch.symbol)
        self._is_skipping = bool(is_plain) and launch.context == collector.session.context
        self._counters.measuring(collector.skip_launch if self._is_skipping else collector.end_batch)

    def _measure_alone(self, launch: LaunchCall, key: LaunchKey, evidence: dict[str, Any]) -> None:
        counters, name = self._counters, single_launch.name_of(launch)
        path = (*self._scope_names(), name)
        if self._recording.keeps_nvtx:
            evidence |= self._scopes.as_evidence()
        if self._schedule.replays_launches:
            replaying = self._replay(launch, path, evidence)
            counters.measuring(lambda: next(replaying, None))
            self._replaying = replaying if inspect.getgeneratorstate(replaying) == inspect.GEN_SUSPENDED else None
            return
        with ExitStack() as alone:
            if not alone.enter_context(self._guard.alone()):
                self._schedule.skipped.add_launch(name, single_launch.STUCK_THREAD)
                return
            self._count(launch, key, path, evidence)
            self._alone = alone.pop_all()
        self._schedule.note_measured()

    def _count(self, launch: LaunchCall, key: LaunchKey, path: tuple[str, ...], evidence: dict[str, Any]) -> None:
        counters = self._counters
        if counters.kernels.is_full:
            counters.read_out()
            if counters.cache.empties:
                counters.measuring(counters.kernels.make_room)
        self._under_way = OpenRange(path, self._describe(launch), key, evidence, owner=self._owner)
        self._schedule.note_counted(key, launch)
        counters.enter(self._under_way)
        counters.resume()

    def _replay(
        self, launch: LaunchCall, path: tuple[str, ...], evidence: dict[str, Any]
    ) -> Generator[None, None, None]:
        """Yields once, for the program's own launch, unless that is to run unmeasured. The replays follow it."""
        counters, collector, skipped = self._counters, self._counters.kernels, self._schedule.skipped
        kind = (launch.symbol, launch.shape)  # lines cost most of a second, so only its first gets them
        job = replace(counters.job, source=counters.job.source and kind not in self._with_lines)
        with ExitStack() as outermost, self._guard.alone() as is_alone:
            if hazard := self._guard.peers(collector.session.device) if is_alone else single_launch.STUCK_THREAD:
                skipped.add_launch(path[-1], hazard)
                return
            grid = self._describe(launch)
            restorer = LaunchRestorer(collector.session, launch, self._guard, makes_heap=not collector.wants_records)
            outermost.enter_context(deferring_handlers(of_c_too=restorer.restores_host_memory))
            with restorer.holding():
                measured, hazard = yield from single_launch.replay(restorer, grid, collector, counters.cache, job)
                if grid.timed_by_counter and not collector.automatic and not restorer.hazard:  # it was miscounted
                    grid = self._describe(launch)
                    measured, hazard = yield from single_launch.replay(restorer, grid, collector, counters.cache, job)
            if hazard:
                skipped.add_launch(path[-1], hazard, has_one_run=bool(measured))
            elif job.source:
                self._with_lines.add(kind)
            owner = self._owner
            counters.add([replace(one, path=path, owner=owner, evidence=one.evidence | evidence) for one in measured])
            self._schedule.note_measured()

    def _go_on(self, replaying: Generator[None, None, None], *, succeeded: bool) -> None:
        """If the driver has turned the launch down, the program gets the error, and nothing is measured."""
        if succeeded:
            next(replaying, None)
            return
        self._counters.kernels.take_back()
        with suppress(driver.Rejected):
            replaying.throw(driver.Rejected())

    def _describe(self, launch: LaunchCall) -> GridInfo:
        collector = self._counters.kernels
        of_launch = (launch.kernel, launch.symbol, launch.shape, launch.shared_bytes, launch.stream)
        if (known_by := (collector, collector.automatic, *of_launch)) not in self._described:
            grid = single_launch.describe(launch, collector.session.device)
            self._described[known_by] = replace(grid, timed_by_counter=collector.automatic)
        return self._described[known_by]
