"""The owners of a CUDA graph's kernels, which are those of the launches that were captured into it."""

from __future__ import annotations

from collections.abc import Callable

from cuptiprof.cupti.callbacks import Subscriber, functions_named
from cuptiprof.cupti.calls import BEGINS_CAPTURE, ENDS_CAPTURE, LAUNCH_IDS, DriverCall
from cuptiprof.events.stacks import Captured
from cuptiprof.recording.stacks.finder import OwnerFinder
from cuptiprof.result.owners import Owner

_MAKES, _DISCARDS = "cuGraphInstantiate", ("cuGraphExecUpdate", "cuGraphExecDestroy")
_GRAPH_LAUNCHES = {name for name in LAUNCH_IDS if "Graph" in name}
_MOST_DISCARDED = 8  # times. Then the program may be capturing in every step, and would be slowed in all
_MOST_LAUNCHES = 300_000  # that are heard in all


class Captures:
    """Hears launches while a graph is being captured. `made` gets each executable graph's handle and launches.

    It gives up on a program that keeps discarding what was heard. That is one that updates or destroys an executable
    graph, or launches a graph while its latest captures have none of their own, as XLA does with its calls of cuBLAS.
    """

    def __init__(self, subscriber: Subscriber, finder: OwnerFinder, made: Callable[[int, Captured], None]) -> None:
        self._subscriber, self._finder, self._made = subscriber, finder, made
        self._open: dict[int, list[tuple[str, Owner | None]]] = {}  # by the stream that began each
        self._of_graph: dict[int, Captured] = {}
        self._unmade: set[int] = set()  # graphs that were captured since one was last launched, and not instantiated
        self._left, self._discarded = _MOST_LAUNCHES, 0
        self._functions = functions_named((*BEGINS_CAPTURE, ENDS_CAPTURE, _MAKES, *_DISCARDS))
        self._listen()

    def close(self) -> None:
        self._left = 0
        self._listen()

    def _listen(self) -> None:
        wanted = self._functions.union(LAUNCH_IDS if self._open else (), _GRAPH_LAUNCHES if self._unmade else ())
        self._subscriber.listen_for(
            wanted if self._left > 0 and self._discarded < _MOST_DISCARDED else (), self._on_call
        )

    def _on_call(self, call: DriverCall) -> None:
        if symbol := call.symbol:
            if call.succeeded:
                self._left -= 1
                launch = symbol, self._finder.find(symbol)
                for launches in list(self._open.values()):
                    launches.append(launch)
            return
        if call.function in _GRAPH_LAUNCHES:
            self._discarded += bool(self._unmade)
            self._unmade = set()
        elif call.function.startswith(_DISCARDS):
            self._discarded += not call.entering
        elif call.succeeded and call.function.startswith(BEGINS_CAPTURE):
            self._open[call.argument(0)] = []
        elif call.succeeded and call.function.startswith(_MAKES):
            self._unmade.discard(call.argument(1))
            self._made(call.output(0), self._of_graph.get(call.argument(1), ()))
        elif not call.entering and call.function.startswith(ENDS_CAPTURE):
            graph = call.output(1) if call.succeeded and call.argument(1) else 0
            self._of_graph[graph] = self._open.pop(call.argument(0), [])
            self._unmade.add(graph)
        self._listen()
