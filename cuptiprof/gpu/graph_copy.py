"""A copy of the graph that an executable one was made from, which is changed as that one is."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from cuptiprof.gpu.driver import attempt, call, call_raw, release
from cuptiprof.gpu.graph_nodes import Node, Opaque, all_nodes, kind_of, nodes_in_order

_SETTERS = {f"cuGraph{kind}NodeSetParams" for kind in ("Kernel", "Memcpy", "Memset", "Host", "")}


class GraphCopy:
    """An executable graph cannot be asked for its nodes, and programs destroy the original.

    The methods take the original's nodes, and raise `Opaque` for a change that they cannot make.
    """

    def __init__(self, source: int) -> None:
        self._graph = int(call("cuGraphClone", source))
        self._replaced: dict[int, int | None] = {}  # by the copy's nodes: another child graph, or None if it is off
        self._nodes: Sequence[Node] | None = None

    def nodes(self, context: int) -> Sequence[Node]:
        """Returns them in an order in which they can be launched. They are valid until the next change."""
        if self._nodes is None:
            self._nodes = list(nodes_in_order(self._graph, context, self._replaced))
        return self._nodes

    @property
    def has_nodes_off(self) -> bool:
        return None in self._replaced.values()

    def set_parameters(self, node: int, setter: str, address: int) -> None:
        """`setter` is the driver's function for the struct at that address."""
        if setter.removesuffix("_v2") not in _SETTERS:
            raise Opaque
        call_raw(setter, ctypes.c_void_p(self._to_change(node)), ctypes.c_void_p(address))

    def switch(self, node: int, *, is_on: bool) -> None:
        own = self._to_change(node)
        if is_on:
            self._replaced.pop(own, None)
        else:
            self._replaced[own] = None

    def set_child(self, node: int, graph: int) -> None:
        if self.has_nodes_off:  # one inside the child would stay off
            raise Opaque
        own = self._to_change(node)
        earlier, self._replaced[own] = self._replaced.get(own), int(call("cuGraphClone", graph))
        if earlier:
            release("cuGraphDestroy", earlier)

    def _to_change(self, node: int) -> int:
        """Returns the copy's node for one of the original's."""
        self._nodes = None
        for graph in self._graphs_from(self._graph):
            status, found = attempt("cuGraphNodeFindInClone", node, graph)
            if not status:
                return int(found)
        raise Opaque

    def _graphs_from(self, graph: Any) -> Iterator[Any]:
        """Yields it, and the child graphs that have not been replaced."""
        yield graph
        for node in all_nodes(graph):
            if kind_of(node) == "GRAPH" and int(node) not in self._replaced:
                yield from self._graphs_from(call("cuGraphChildGraphNodeGetGraph", node))

    def close(self) -> None:
        for graph in filter(None, (self._graph, *self._replaced.values())):
            release("cuGraphDestroy", graph)
