"""The graphs that a program makes, remembered so that their kernels can be launched one by one in their place."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from cuptiprof.cupti.callbacks import Subscriber, functions_named
from cuptiprof.cupti.calls import DriverCall, LaunchCall
from cuptiprof.errors import Error
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import context_id
from cuptiprof.gpu.graph import empty_graph
from cuptiprof.gpu.graph_copy import GraphCopy
from cuptiprof.gpu.graph_nodes import KernelNode, Node, Opaque
from cuptiprof.names.demangle import is_collective

_MAKES, _UPDATES, _DESTROYS = "cuGraphInstantiate", "cuGraphExecUpdate", "cuGraphExecDestroy"
_SWITCHES, _SETS_CHILD = "cuGraphNodeSetEnabled", "cuGraphExecChildGraphNodeSetParams"
_HEARD = (_MAKES, "cuGraphExec", _SWITCHES)
_LAUNCHED_BY_KERNELS = 4  # a flag of an executable graph
_CHANGED = "had a node changed in a way that cannot be followed"
_NO_COPY = "allocates memory, has conditions, or is changed by its own kernels"


class Graphs:
    """Hears graphs being made and changed, for as long as `subscriber` lasts."""

    def __init__(self, subscriber: Subscriber) -> None:
        self._subscriber = subscriber
        self._known: dict[int, GraphCopy] = {}  # by the executable graph's handle
        self._opaque: dict[int, str] = {}
        self._kernels_launch_graphs = False
        self._empty: dict[int, int | None] = {}  # by context id; None if the driver will not launch it instead
        functions = {name for name in functions_named(_HEARD) if "Get" not in name}
        subscriber.listen_for(functions, self._on_call)

    def nodes(self, launch: LaunchCall) -> Sequence[Node]:
        """Returns the graph's nodes in order. Raises `Opaque` unless launching them in turn is the same work."""
        executable = launch.arguments[0].value
        if self._kernels_launch_graphs:
            raise Opaque("may launch other graphs from its kernels")
        if executable in self._opaque or executable not in self._known:
            raise Opaque(self._opaque.get(executable, "was made before cuptiprof was listening"))
        try:
            nodes = self._known[executable].nodes(launch.context)
            kernels = [node for node in nodes if isinstance(node, KernelNode)]
            if any(is_collective(node.symbol) for node in kernels):
                raise Opaque("has NCCL's kernels, which wait for other ranks")
            if not all(node.fits for node in kernels) or not self.stand_in():
                raise Opaque("cannot be replaced by plain launches on this driver")
        except (Opaque, Error) as why:
            self._opaque[executable] = str(why) if isinstance(why, Opaque) else "has a node that the driver hides"
            raise Opaque(self._opaque[executable]) from None
        return nodes

    def stand_in(self) -> int | None:
        """Returns an empty graph, to take the place of one whose `nodes` the caller launches."""
        context = context_id(driver.call("cuCtxGetCurrent"))
        if context not in self._empty:
            empty = empty_graph()
            with self._subscriber.replacing_graphs(empty):
                status, *_ = driver.attempt("cuGraphLaunch", 0, 0)
            self._empty[context] = None if status else empty
        return self._empty[context]

    def _on_call(self, call: DriverCall) -> None:
        if call.function.startswith(_DESTROYS):
            if call.entering:  # afterwards another thread may have its handle
                self._forget(call.argument(0))
                self._opaque.pop(call.argument(0), None)
        elif call.succeeded and call.function.startswith(_MAKES):
            self._opaque.pop(call.output(0), None)
            self._remember(call.output(0), call.argument(1))
        elif call.succeeded and call.function.startswith(_UPDATES):
            if (known := self._known.get(call.argument(0))) and known.has_nodes_off:  # which stay off
                self._opaque[call.argument(0)] = _CHANGED
            self._remember(call.argument(0), call.argument(1))
        elif call.succeeded and (known := self._known.get(call.argument(0))):
            try:
                _change_alike(known, call)
            except (Opaque, Error):
                self._opaque[call.argument(0)] = _CHANGED

    def _remember(self, executable: int, source: int) -> None:
        self._forget(executable)
        with suppress(Error):
            self._kernels_launch_graphs |= bool(
                int(driver.call("cuGraphExecGetFlags", executable)) & _LAUNCHED_BY_KERNELS
            )
            self._known[executable] = GraphCopy(source)
        if executable not in self._known:
            self._opaque[executable] = _NO_COPY

    def _forget(self, executable: int) -> None:
        if known := self._known.pop(executable, None):
            known.close()

    def close(self) -> None:
        for executable in list(self._known):
            self._forget(executable)


def _change_alike(copy: GraphCopy, call: DriverCall) -> None:
    """Makes the change that the call has made to one node of an executable graph."""
    node = call.argument(1)
    if call.function == _SWITCHES:
        copy.switch(node, is_on=bool(call.integer(2)))
    elif call.function == _SETS_CHILD:
        copy.set_child(node, call.argument(2))
    else:
        copy.set_parameters(node, call.function.replace("GraphExec", "Graph"), call.argument(2))


def as_launch(node: KernelNode, graph: LaunchCall) -> LaunchCall:
    """Returns the node's launch, as if the program had made it where it launched the graph."""
    arguments, (pointers, extra) = node.arguments(graph.stream), node.values
    placed = graph.context, node.kernel, node.shared_bytes, graph.stream
    return LaunchCall(node.FUNCTION, arguments, node.symbol, node.shape, *placed, pointers=pointers, extra=extra)
