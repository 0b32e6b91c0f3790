"""CUDA graphs: capturing one, and looking inside a program's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from cuptiprof.gpu.driver import api, attempt, call, failure, release
from cuptiprof.gpu.graph_nodes import all_nodes, kind_of
from cuptiprof.gpu.stream import Stream

_AUTO_FREE = 1  # each launch first frees what the last one allocated


class Graph:
    """The work that a function queues on a stream. It keeps that stream's SMs wherever it is launched."""

    def __init__(self, stream: Stream, enqueue: Callable[[], object]) -> None:
        # Relaxed, so that a framework's allocator may still ask the driver for memory.
        call("cuStreamBeginCapture", stream.handle, api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            enqueue()
        finally:
            status, captured = attempt("cuStreamEndCapture", stream.handle)
        if status:
            raise failure("cuStreamEndCapture", int(status))
        try:
            self.is_empty = not any(node_kinds(captured))
            self._handle = call("cuGraphInstantiate", captured, _AUTO_FREE)
        finally:
            release("cuGraphDestroy", captured)

    def launch(self, stream: Stream) -> None:
        call("cuGraphLaunch", self._handle, stream.handle)

    def close(self) -> None:
        release("cuGraphExecDestroy", self._handle)


def node_kinds(graph: Any) -> Iterator[str]:
    """Such as KERNEL or MEM_ALLOC, for each node of a graph and of the graphs inside it."""
    for node in all_nodes(graph):
        kind = kind_of(node)
        yield kind
        if kind == "GRAPH":
            yield from node_kinds(call("cuGraphChildGraphNodeGetGraph", node))


def empty_graph() -> int:
    """An executable graph of the current context that does nothing."""
    source = call("cuGraphCreate", 0)
    try:
        return int(call("cuGraphInstantiate", source, 0))
    finally:
        release("cuGraphDestroy", source)


def has_allocated(ordinal: int) -> bool:
    """Whether a graph with allocation nodes has run on this GPU."""
    most_used = api().CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_USED_MEM_HIGH
    return bool(int(call("cuDeviceGetGraphMemAttribute", ordinal, most_used)))


def is_capturing(stream: int) -> bool:
    """The legacy default stream, which is 0 or 1, never is."""
    if stream <= 1:
        return False
    status, *state = attempt("cuStreamIsCapturing", stream)
    return bool(status or state[0])
