"""The driver's graphs. A graph is a list of nodes, each of which runs after those that it names."""

import ctypes
import threading
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from cuda.bindings import driver as real

from cuptiprof.cupti.calls import LaunchConfig


@dataclass
class Node:
    """A launch that was captured. `kind=` among its work makes it another kind, and `after=` gives its edges."""

    name: str
    work: dict
    kind: str = "KERNEL"
    after: list = field(default_factory=list)  # places in its graph
    original: int = 0  # that it was cloned from


class Graphs:
    """The part of `Fake` that captures, describes and launches graphs."""

    def __init__(self):
        self.obeys_replacements = True  # of the graph among a launch's arguments
        self._capturing = {}  # the nodes so far, on each stream that is being captured
        self._graph_order = 0
        self.instantiated = []  # the thread's name and the number of nodes, each time

    def graph_of(self, work, stream=5):
        """As a program would: it captures what `work(stream)` launches, makes it executable, and destroys the graph."""
        source = self.captured(work, stream)
        executable = self.cuGraphInstantiate(source, 0)
        self.cuGraphDestroy(source)
        return executable

    def captured(self, work, stream=5):
        """The graph of what `work(stream)` launches, which is not executable."""
        self.program_calls("cuStreamBeginCapture_v2", stream)
        self.cuStreamBeginCapture(stream, 0)
        work(stream)
        source = self.cuStreamEndCapture(stream)
        made = ctypes.c_uint64(source)
        self.program_calls("cuStreamEndCapture", stream, ctypes.addressof(made))
        return source

    def update_graph(self, executable, other):
        self._objects[executable] = self._objects[other]
        self.program_calls("cuGraphExecUpdate_v2", executable, other)

    def switch_node(self, executable, place, is_on):
        self.program_calls("cuGraphNodeSetEnabled", executable, self._objects[executable][place], is_on)

    def set_node(self, executable, place, other):
        """Gives that node the work of another graph's first."""
        node, like = self._objects[executable][place], self._objects[other][0]
        self.program_calls("cuGraphExecKernelNodeSetParams_v2", executable, node, like)

    def cuGraphKernelNodeSetParams_v2(self, node, like):
        self._objects[node.value].work = self._objects[like.value].work

    def cuGraphNodeFindInClone(self, node, graph):
        found = [each for each in self._objects[graph] if self._objects[each].original == node]
        return (0, *found) if found else (1, None)

    def cuGraphHostNodeGetParams(self, node):
        return SimpleNamespace(fn=node, userData=0)

    def capture(self, stream, name, work):
        nodes = self._capturing[stream]
        kind, after = work.pop("kind", "KERNEL"), work.pop("after", [len(nodes) - 1] if nodes else [])
        nodes.append(self._new(Node(name, work, kind, after)))

    def cuStreamBeginCapture(self, stream, mode):
        self._capturing[stream] = []

    def cuStreamIsCapturing(self, stream):
        return stream in self._capturing

    def cuStreamEndCapture(self, stream):
        return self._new(self._capturing.pop(stream))

    def cuGraphCreate(self, flags):
        return self._new([])

    def cuGraphClone(self, graph):
        if not self._objects[graph]:
            return self._new([])
        self.live.append("cuGraphDestroy of a copy")
        return self._new((*(self._new(replace(self._objects[node], original=node)) for node in self._objects[graph]),))

    def cuGraphExecDestroy(self, executable):
        self.program_calls("cuGraphExecDestroy", executable)

    def cuGraphDestroy(self, graph):
        if isinstance(self._objects.pop(graph), tuple):
            self.live.remove("cuGraphDestroy of a copy")

    def cuGraphGetNodes(self, graph, count):
        return self._objects[graph][:count], len(self._objects[graph])

    def cuGraphGetEdges(self, graph, count):
        nodes = self._objects[graph]
        edges = [(nodes[place], node) for node in nodes for place in self._objects[node].after]
        return [earlier for earlier, _ in edges[:count]], [later for _, later in edges[:count]], [], len(edges)

    cuGraphGetEdges_v2 = cuGraphGetEdges  # its name for CUDA 12

    def cuGraphNodeGetType(self, node):
        return getattr(real.CUgraphNodeType, f"CU_GRAPH_NODE_TYPE_{self._objects[node].kind}")

    def cuGraphKernelNodeGetParams(self, node):
        work = self._objects[node].work
        names = ("gridDimX", "gridDimY", "gridDimZ", "blockDimX", "blockDimY", "blockDimZ")
        shape = dict(zip(names, work["shape"], strict=True))
        shared = work.get("dynamic_shared_bytes", 0)
        return SimpleNamespace(
            func=node, kern=0, ctx=work["context"], sharedMemBytes=shared, kernelParams=0, extra=0, **shape
        )

    def cuGraphKernelNodeGetAttribute(self, node, key):
        return real.CUkernelNodeAttrValue()

    def cuFuncGetName(self, node):
        return self._objects[node].name.encode()

    def cuGraphExecGetFlags(self, executable):
        return 0

    def cuGraphInstantiate(self, graph, flags):
        status, executable = self.instantiate(graph, flags)
        assert not status
        return executable

    def instantiate(self, graph, flags):
        """As with the driver, what is instantiated is what the arguments say after the callback."""
        handle = ctypes.c_uint64()
        arguments = (ctypes.c_uint64 * 3)(*(own := (ctypes.addressof(handle), graph, flags)))
        with self.heard(
            "cuGraphInstantiateWithFlags", arguments, status=int(not graph and not self.obeys_replacements)
        ):
            place, graph, _ = arguments if self.obeys_replacements else own
            if graph:
                ctypes.c_uint64.from_address(place).value = self._new(self._objects[graph])
                self.instantiated.append((threading.current_thread().name, len(self._objects[graph])))
        return int(not graph), handle.value

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return mode

    def cuDeviceGetGraphMemAttribute(self, ordinal, key):
        return 0

    def run_graph(self, graph, stream):
        """Its kernels keep the SMs of the stream that they were captured on."""
        self._graph_order = self._order_of_call()
        for place, node in enumerate(map(self._objects.get, self._objects[graph])):
            self.note_launch(node.name, stream, **node.work, in_graph=True, graph=int(graph), node=place)

    def launch_node(self, config, function, *arguments):
        node, stream = self._objects[function.value], LaunchConfig.from_address(config.value).hStream
        self.note_launch(node.name, stream or 0, **node.work)
