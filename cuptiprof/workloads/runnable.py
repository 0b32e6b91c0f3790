"""Workloads made ready to launch."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from cuptiprof.errors import InputError, shown
from cuptiprof.gpu.device import Gpu
from cuptiprof.gpu.graph import Graph
from cuptiprof.gpu.memory import AddressRange, PinnedBuffer
from cuptiprof.gpu.module import Kernel, KernelCall, find_variable
from cuptiprof.gpu.stream import Stream
from cuptiprof.names.demangle import OWN_PREFIX
from cuptiprof.workloads.buffers import Buffers
from cuptiprof.workloads.catalog import BUILTINS, VECTOR_BYTES, expected_sectors
from cuptiprof.workloads.kernels import Kernels, source, u32, u64
from cuptiprof.workloads.spec import BuiltinSpec, KernelSpec, PythonSpec, Spec
from cuptiprof.workloads.stand_ins import PacedSpec, SpinSpec

STREAM_FIX = """A plain function must keep to PyTorch's or CuPy's current stream, which Triton follows.
Give other code as Launch(function), with a function that takes the stream, and make an ExternalStream of int(stream).
Work that forks onto streams of its own can be captured: Launch(..., graph=True)."""
_GOLDEN = (math.sqrt(5) - 1) / 2
_LOADS_IN_FLIGHT = 4  # in the kernels that touch every byte
_SHORTEST_CHAIN = 64


@dataclass(frozen=True)
class Runnable:
    """A workload with its kernel loaded and its arguments packed."""

    spec: Spec
    launch: Callable[[Stream], None]
    launches: int | None  # kernels and copies in one launch; None for Python code
    facts: dict[str, Any] = field(default_factory=dict)
    call: KernelCall | None = None

    @property
    def has_ptx(self) -> bool:
        return self.spec.program.ptx is not None if isinstance(self.spec, KernelSpec) else bool(self.call)


@dataclass(frozen=True)
class RunnableBuilder:
    """Builds runnables. What it allocates lasts as long as `scope`."""

    gpu: Gpu
    kernels: Kernels
    buffers: Buffers
    scope: ExitStack

    def build(self, spec: Spec, stream: Stream) -> Runnable:
        if isinstance(spec, PythonSpec):
            self.gpu.hosted = True
            return Runnable(spec, self._graph_launcher(spec) if spec.graph else _python_launcher(spec), None)
        if isinstance(spec, KernelSpec):
            call = self.user_call(spec, spec.program.image)
            _check_room_for_grid(call.kernel, spec, stream.sm_count)
            return Runnable(spec, call, 1, describe(spec), call)
        assert isinstance(spec, BuiltinSpec)
        if spec.kind == "upload":
            return Runnable(spec, self._uploader(spec), spec.reps, describe(spec))
        blocks, threads = self.shape(spec, stream.sm_count)
        arguments = [*self.builtin_arguments(spec, blocks * threads, stream), *u32(spec.reps)]
        kernel = self.kernels.load(builtin_source(spec), spec.kind, f"{spec.kind}.ptx")
        call = KernelCall(kernel, (blocks, 1, 1), (threads, 1, 1), arguments, self._shared_bytes(spec))
        return Runnable(spec, call, 1, {**describe(spec), "grid": list(call.grid), "block": list(call.block)}, call)

    def rewritten(self, runnable: Runnable, rewrite: Callable[[str], str]) -> KernelCall:
        """The same launch, of changed PTX. The runnable must have some."""
        spec, plain = runnable.spec, runnable.call
        if isinstance(spec, KernelSpec):
            return self.user_call(spec, spec.program.assemble(rewrite(spec.program.ptx or "")))
        assert isinstance(spec, BuiltinSpec) and plain
        kernel = self.kernels.load(rewrite(builtin_source(spec)), spec.kind, f"{spec.kind}.ptx")
        return KernelCall(kernel, plain.grid, plain.block, plain.arguments, plain.shared_bytes)

    def user_call(self, spec: KernelSpec, image: bytes) -> KernelCall:
        kernel = self.kernels.load(image, spec.signature.symbol, spec.program.origin)
        _check_resources(kernel, spec, self.gpu)
        for symbol in spec.program.variables:
            if variable := find_variable(self.gpu.context_id, image, symbol):
                self.buffers.add_variable(variable)
        packed = []
        for argument in spec.arguments:
            value = bytearray(argument.packed)
            for offset, buffer in argument.pointers:
                value[offset : offset + 8] = u64(self.buffers[buffer].address)[0]
            packed.append(bytes(value))
        return KernelCall(kernel, spec.grid, spec.block, packed, spec.shared_bytes, spec.grouping)

    def shape(self, spec: BuiltinSpec, sm_count: int) -> tuple[int, int]:
        """Blocks and threads. By default a grid takes half of each SM, so that a second one fits beside it."""
        if spec.kind == "chase":
            nodes = spec.size // spec.stride
            blocks = spec.blocks or min(sm_count, -(-nodes // 32))
            return blocks, spec.threads or 32 * min(max(nodes // (blocks * 32 * _SHORTEST_CHAIN), 1), 16)
        threads = spec.threads or 512
        filling = sm_count * min(max(self.gpu.device.threads_per_sm // 2 // threads, 1), 8)
        if isinstance(spec, PacedSpec | SpinSpec):
            return spec.blocks or filling, threads
        needed = -(-spec.size // (threads * (spec.stride or VECTOR_BYTES * _LOADS_IN_FLIGHT)))
        return spec.blocks or min(filling, needed), threads

    def builtin_arguments(self, spec: BuiltinSpec, threads: int, stream: Stream) -> list[bytes]:
        """All but `reps`. A chase's links depend on how many threads follow them, so this writes them too."""
        if isinstance(spec, PacedSpec):
            return spec.arguments(self.buffers[spec.buffers[0]].address, threads)
        if isinstance(spec, SpinSpec):
            return spec.arguments()
        addresses = u64(*(self.buffers[buffer].address for buffer in spec.buffers))
        if spec.kind != "chase":
            return [*addresses, *u64(spec.size, *([spec.stride] if spec.stride else []))]
        nodes = spec.size // spec.stride
        scatter = next(step for step in range(int(nodes * _GOLDEN) + 1, nodes + 2) if math.gcd(step, nodes) == 1)
        link = self.kernels.load(source("link"), f"{OWN_PREFIX}link", "link.ptx")
        arguments = [*addresses, *u64(nodes, spec.stride, threads * scatter % nodes)]
        KernelCall(link, (-(-nodes // 256), 1, 1), (256, 1, 1), arguments)(stream)
        self.gpu.wait()
        return [*addresses, *u64(nodes, spec.stride, scatter)]

    def _shared_bytes(self, spec: BuiltinSpec) -> int:
        size, most = spec.shared_bytes if isinstance(spec, SpinSpec) else 0, self.gpu.device.shared_bytes_per_block
        if size > most:
            raise InputError(f"shared is {size:,} bytes, and a block on this GPU can have {most:,}. Ask for less.")
        return size

    def data_of(self, spec: Spec) -> list[AddressRange]:
        """Each piece of memory that a workload is known to use."""
        if isinstance(spec, PythonSpec):
            return [addresses_of(array) for array in spec.data]
        return [self.buffers[buffer].addresses for buffer in spec.buffers]

    def _graph_launcher(self, spec: PythonSpec) -> Callable[[Stream], None]:
        graph: Graph | None = None
        call = _python_launcher(spec)

        def launch(stream: Stream) -> None:
            nonlocal graph
            if graph:
                graph.launch(stream)
                return
            call(stream)  # first-call work, such as a library's set-up, cannot be captured
            graph = self.gpu.own(Graph(stream, lambda: call(stream)), self.scope)
            if graph.is_empty:
                raise InputError(f"{spec.label} launched nothing on its stream, so its graph is empty.\n{STREAM_FIX}")

        return launch

    def _uploader(self, spec: BuiltinSpec) -> Callable[[Stream], None]:
        host, target = self.gpu.own(PinnedBuffer(spec.size), self.scope), self.buffers[spec.buffers[0]]

        def upload(stream: Stream) -> None:
            for _ in range(spec.reps):
                target.upload(host.address, spec.size, stream)

        return upload


def builtin_source(spec: BuiltinSpec) -> str:
    if isinstance(spec, PacedSpec):
        return spec.rewritten(source(spec.kind))
    return source(spec.kind).replace("ld.global.cg", "ld.global.ca") if spec.l1 else source(spec.kind)


def describe(spec: Spec) -> dict[str, Any]:
    """What is known of a workload without running it."""
    facts: dict[str, Any] = {"footprint_bytes": sum(buffer.size for buffer in spec.buffers)} if spec.buffers else {}
    if isinstance(spec, KernelSpec):
        facts |= {"signature": str(spec.signature), "grid": list(spec.grid), "block": list(spec.block)}
        facts |= {"cluster": list(spec.grouping.cluster)} if spec.grouping.cluster else {}
        facts |= {"cooperative": True} if spec.grouping.cooperative else {}
    if isinstance(spec, BuiltinSpec):
        facts["built_in"] = spec.kind
    if isinstance(spec, BuiltinSpec) and spec.buffers:
        facts["size_bytes"] = spec.size
        if BUILTINS[spec.kind].reads or BUILTINS[spec.kind].writes:
            facts["read_sectors"], facts["write_sectors"] = expected_sectors(spec)
    return facts


def _python_launcher(spec: PythonSpec) -> Callable[[Stream], None]:
    def launch(stream: Stream) -> None:
        if spec.takes_stream:
            spec.function(stream)
            return
        returned = spec.function()
        # JAX may launch from another thread after the call has returned.
        for value in returned if isinstance(returned, list | tuple) else [returned]:
            if callable(ready := getattr(value, "block_until_ready", None)):
                ready()

    return launch


def addresses_of(array: Any) -> AddressRange:
    try:
        interface = (array.detach() if hasattr(array, "detach") else array).__cuda_array_interface__
    except (AttributeError, TypeError):
        raise InputError(f"Launch's data must be arrays on the GPU, not {shown(type(array).__name__)}.") from None
    start, shape = interface["data"][0], interface["shape"]
    item_bytes = int(interface["typestr"][2:])
    if not interface.get("strides"):
        return AddressRange(start, start + math.prod(shape) * item_bytes)
    reach = [(count - 1) * stride for count, stride in zip(shape, interface["strides"], strict=True)]
    backwards = sum(each for each in reach if each < 0)
    forwards = sum(each for each in reach if each > 0)
    return AddressRange(start + backwards, start + forwards + item_bytes)


def _check_resources(kernel: Kernel, spec: KernelSpec, gpu: Gpu) -> None:
    """What only the compiled kernel can tell."""
    most = kernel.attribute("MAX_THREADS_PER_BLOCK")
    room = gpu.device.shared_bytes_per_block - kernel.attribute("SHARED_SIZE_BYTES")
    if math.prod(spec.block) > most:
        problem = f"has {math.prod(spec.block)} threads a block, and its registers allow {most}"
    elif spec.shared_bytes > room:
        problem = f"asks for {spec.shared_bytes:,} bytes of dynamic shared memory, and {room:,} are left"
    else:
        return
    raise InputError(f"{shown(spec.text, 120)} {problem}. Ask for less.\nThe kernel is {spec.signature}.")


def _check_room_for_grid(kernel: Kernel, spec: KernelSpec, sm_count: int) -> None:
    if not spec.grouping.cooperative:
        return
    blocks, most = math.prod(spec.grid), sm_count * kernel.blocks_per_sm(math.prod(spec.block), spec.shared_bytes)
    if blocks > most:
        raise InputError(
            f"{shown(spec.text, 120)} is a cooperative launch of {blocks:,} blocks, and {sm_count} SMs hold {most:,} "
            "at once. Use fewer; or, if it never calls grid.sync(), write <<<GRID,BLOCK,cooperative=false>>>."
        )
