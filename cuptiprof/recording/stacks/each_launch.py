"""Owners for launches that are counted exactly. Those are all heard anyway, so each has its own stack taken."""

from __future__ import annotations

from collections.abc import Sequence

from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.events.log import Log
from cuptiprof.events.stacks import GRAPH_LAUNCH, Captured, owners_in_graph
from cuptiprof.gpu.graph_nodes import KernelNode
from cuptiprof.recording.scopes import Scopes
from cuptiprof.recording.stacks.captures import Captures
from cuptiprof.recording.stacks.finder import OwnerFinder
from cuptiprof.result.owners import Owner


class EachLaunch:
    """Finds none until they are wanted. From then on it hears captures, also between recordings."""

    def __init__(self, subscriber: Subscriber, log: Log, scopes: Scopes) -> None:
        self._subscriber, self._finder = subscriber, OwnerFinder(log, scopes)
        self._captures: Captures | None = None
        self._graphs: dict[int, Captured] = {}  # by the executable graph's handle

    def set_wanted(self, wanted: bool) -> None:
        if wanted and not self._captures:
            self._captures = Captures(self._subscriber, self._finder, self._graphs.__setitem__)

    def of_launch(self, launch: LaunchCall) -> Owner | None:
        return self._finder.find(launch.symbol or GRAPH_LAUNCH) if self._captures else None

    def of_nodes(self, graph: LaunchCall, nodes: Sequence[KernelNode]) -> dict[KernelNode, Owner | None]:
        captured = self._graphs.get(graph.arguments[0].value, ())
        return dict(zip(nodes, owners_in_graph([node.symbol for node in nodes], captured), strict=True))
