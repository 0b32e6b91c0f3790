"""A graph's nodes as plain launches and copies, where those are sure to do the same work."""

from __future__ import annotations

import ctypes
import heapq
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any

from cuptiprof.gpu.driver import api, attempt, call, failure, prepared
from cuptiprof.gpu.module import Kernel

# What a node may say of its launch, each with a field that is 0 or less where it says nothing. The other attributes
# concern only the order of kernels, and these run one at a time.
_ATTRIBUTES: dict[str, Callable[[Any], int]] = {
    "ACCESS_POLICY_WINDOW": lambda value: value.accessPolicyWindow.num_bytes,
    "COOPERATIVE": lambda value: value.cooperative,
    "CLUSTER_DIMENSION": lambda value: value.clusterDim.x,
    "CLUSTER_SCHEDULING_POLICY_PREFERENCE": lambda value: value.clusterSchedulingPolicyPreference,
    "PREFERRED_CLUSTER_DIMENSION": lambda value: value.preferredClusterDim.x,
    "PREFERRED_SHARED_MEMORY_CARVEOUT": lambda value: ctypes.c_int(value.sharedMemCarveout).value,
}
_SHAPE = ("gridDimX", "gridDimY", "gridDimZ", "blockDimX", "blockDimY", "blockDimZ")
_VALUE_BYTES = 64
_KINDS = {
    "CONDITIONAL": "has conditions or loops",
    **dict.fromkeys(("MEM_ALLOC", "MEM_FREE"), "allocates or frees memory"),
}


class Opaque(Exception):
    """A graph that cannot be launched node by node. The message says what it does."""


class KernelNode:
    """Valid for as long as its graph is, which owns the arguments."""

    FUNCTION = "cuLaunchKernelEx"

    def __init__(self, node: Any, context: int) -> None:
        self._parameters = parameters = call("cuGraphKernelNodeGetParams", node)
        if int(parameters.ctx) not in (0, context):
            raise Opaque("has kernels of another context")
        self.kernel = int(parameters.func) or int(parameters.kern)
        name = (
            call("cuFuncGetName", parameters.func) if int(parameters.func) else call("cuKernelGetName", parameters.kern)
        )
        self.symbol: str = name.decode(errors="replace")
        self.shape = tuple(int(getattr(parameters, name)) for name in _SHAPE)
        self.shared_bytes = int(parameters.sharedMemBytes)
        self._config = api().CUlaunchConfig()
        for name in (*_SHAPE, "sharedMemBytes"):
            setattr(self._config, name, getattr(parameters, name))
        if attributes := list(_attributes(node)):
            self._config.attrs, self._config.numAttrs = attributes, len(attributes)

    @property
    def fits(self) -> bool:
        """Whether the program has not since lowered the shared memory that the kernel may have."""
        if not self.shared_bytes or not int(self._parameters.func):
            return True
        return self.shared_bytes <= Kernel(self._parameters.func, self.symbol).attribute(
            "MAX_DYNAMIC_SHARED_SIZE_BYTES"
        )

    def arguments(self, stream: int) -> tuple[ctypes.c_void_p, ...]:
        """For `FUNCTION`."""
        self._config.hStream = stream
        return tuple(map(ctypes.c_void_p, (self._config.getPtr(), self.kernel, *self.values)))

    @property
    def values(self) -> tuple[int, int]:
        """Where its arguments are, as a launch's `kernelParams` and `extra`."""
        pointers = int(self._parameters.kernelParams or 0)
        return pointers, 0 if pointers else int(self._parameters.extra or 0)

    def prepare(self, stream: int) -> Callable[[], Any]:
        return prepared(self.FUNCTION, *self.arguments(stream), raw=True)


class CopyNode:
    """A copy between any two kinds of memory."""

    def __init__(self, node: Any) -> None:
        self._copy = call("cuGraphMemcpyNodeGetParams", node)

    def prepare(self, stream: int) -> Callable[[], Any]:
        return prepared("cuMemcpy3DAsync", self._copy, stream)


class FillNode:
    """A fill of one row or several."""

    def __init__(self, node: Any) -> None:
        self._fill = call("cuGraphMemsetNodeGetParams", node)

    def prepare(self, stream: int) -> Callable[[], Any]:
        fill, bits = self._fill, 8 * self._fill.elementSize
        value = fill.value & ((1 << bits) - 1)
        if fill.height > 1:
            return prepared(f"cuMemsetD2D{bits}Async", fill.dst, fill.pitch, value, fill.width, fill.height, stream)
        return prepared(f"cuMemsetD{bits}Async", fill.dst, value, fill.width, stream)


class HostNode:
    """A call of one of the program's functions."""

    def __init__(self, node: Any) -> None:
        called = call("cuGraphHostNodeGetParams", node)
        self._arguments = int(called.fn), int(called.userData or 0)

    def prepare(self, stream: int) -> Callable[[], Any]:
        return prepared("cuLaunchHostFunc", *map(ctypes.c_void_p, (stream, *self._arguments)), raw=True)


Node = KernelNode | CopyNode | FillNode | HostNode
_PLAIN_NODES: dict[str, Callable[[Any], Node]] = {"MEMCPY": CopyNode, "MEMSET": FillNode, "HOST": HostNode}


def launch_first(waiting: deque[Node], stream: int) -> None:
    """Takes it out. Wherever an interrupt falls, the node is either launched or still waiting."""
    launch = waiting[0].prepare(stream)
    del waiting[0]  # Python runs no signal handler between this and the driver's call, as it could after a popleft()
    outcome = launch()
    if status := int(outcome[0] if isinstance(outcome, tuple) else outcome):
        raise failure("a graph node's launch", status)


def nodes_in_order(graph: Any, context: int, replaced: Mapping[int, int | None]) -> Iterator[Node]:
    """Each comes after all that it depends on, and otherwise in the order in which they were added.

    `replaced` has, by a node's handle, a graph to take its place, or None to leave it out.
    """
    for node in _sorted_nodes(graph):
        kind = kind_of(node)
        if int(node) in replaced:
            if other := replaced[int(node)]:
                yield from nodes_in_order(other, context, replaced)
        elif kind == "KERNEL":
            yield KernelNode(node, context)
        elif kind == "GRAPH":
            yield from nodes_in_order(call("cuGraphChildGraphNodeGetGraph", node), context, replaced)
        elif kind in _PLAIN_NODES:
            yield _PLAIN_NODES[kind](node)
        elif kind != "EMPTY":
            raise Opaque(_KINDS.get(kind, "waits for or signals work outside it"))


def all_nodes(graph: Any) -> list[Any]:
    _, count = call("cuGraphGetNodes", graph, 0)
    return list(call("cuGraphGetNodes", graph, count)[0]) if count else []


def kind_of(node: Any) -> str:
    """Such as KERNEL or MEM_ALLOC."""
    return str(call("cuGraphNodeGetType", node).name.removeprefix("CU_GRAPH_NODE_TYPE_"))


def _sorted_nodes(graph: Any) -> Iterator[Any]:
    nodes = all_nodes(graph)
    places = {int(node): place for place, node in enumerate(nodes)}
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(places.values(), ()))
    for earlier, later in _edges(graph):
        sorter.add(places[int(later)], places[int(earlier)])
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, place)
        place = heapq.heappop(ready)
        sorter.done(place)
        yield nodes[place]


def _edges(graph: Any) -> Iterator[tuple[Any, Any]]:
    """An edge may let a kernel start before the one before has ended. Waiting for its end is stricter."""
    function = "cuGraphGetEdges_v2" if hasattr(api(), "cuGraphGetEdges_v2") else "cuGraphGetEdges"  # CUDA 12, 13
    if count := call(function, graph, 0)[-1]:
        earlier, later, *_ = call(function, graph, count)
        yield from zip(earlier, later, strict=True)


def _attributes(node: Any) -> Iterator[Any]:
    for name, amount in _ATTRIBUTES.items():
        key = f"CU_LAUNCH_ATTRIBUTE_{name}"
        status, value = attempt("cuGraphKernelNodeGetAttribute", node, getattr(api().CUkernelNodeAttrID, key))
        if not status and amount(value) > 0:  # an older GPU may not know the attribute
            attribute = api().CUlaunchAttribute()
            attribute.id = getattr(api().CUlaunchAttributeID, key)
            ctypes.memmove(attribute.value.getPtr(), value.getPtr(), _VALUE_BYTES)
            yield attribute
