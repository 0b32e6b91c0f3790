"""Emptying L2, and the idle grid that shows the noise floor."""

from __future__ import annotations

from contextlib import ExitStack

from cuptiprof.gpu.device import Gpu
from cuptiprof.gpu.driver import OutOfMemory
from cuptiprof.gpu.memory import Buffer
from cuptiprof.gpu.module import KernelCall
from cuptiprof.gpu.stream import Stream
from cuptiprof.names.demangle import OWN_PREFIX
from cuptiprof.units import format_bytes
from cuptiprof.workloads.kernels import Kernels, source, u32, u64

_L2_SIZES = 4  # replacement is not strictly oldest-first, so one L2's worth would leave lines behind
_THREADS = 512


def _reader(gpu: Gpu, kernels: Kernels, purpose: str, address: int, size: int) -> KernelCall:
    name = OWN_PREFIX + purpose
    kernel = kernels.load(source("stream").replace(".entry stream", f".entry {name}"), name, "stream.ptx")
    return KernelCall(kernel, (2 * gpu.device.sm_count, 1, 1), (_THREADS, 1, 1), [*u64(address, size), *u32(1)])


def idle_grid(gpu: Gpu, kernels: Kernels) -> KernelCall:
    """A real kernel on every SM, given nothing to read. An empty kernel causes a tenth of its launch traffic."""
    return _reader(gpu, kernels, "idle", 0, 0)


class Flusher:
    """Reads a scratch buffer. Writing one would leave dirty lines, whose write-back would fall in the next range."""

    def __init__(self, gpu: Gpu, kernels: Kernels, stream: Stream, scope: ExitStack) -> None:
        self._gpu, self._stream = gpu, stream
        size = _L2_SIZES * gpu.device.l2_bytes
        try:
            scratch = gpu.own(Buffer(size), scope)
        except OutOfMemory:
            raise OutOfMemory(
                f"The GPU has no room for the {format_bytes(size)} buffer that cuptiprof itself reads to empty L2.\n"
                'Free that much, or use --cache keep (cache="keep").'
            ) from None
        self._read = _reader(gpu, kernels, "flush", scratch.address, scratch.size)

    def flush(self) -> None:
        """One kernel, queued behind all earlier work. The host does not wait."""
        self._gpu.queue_behind_all(self._stream.handle)
        self._read(self._stream)
