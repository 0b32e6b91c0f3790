"""Emptying L2."""

from __future__ import annotations

from contextlib import ExitStack

from cuptiprof.gpu.device import Gpu
from cuptiprof.gpu.memory import Buffer
from cuptiprof.gpu.module import KernelCall
from cuptiprof.gpu.stream import Stream
from cuptiprof.workloads.kernels import OWN_PREFIX, Kernels, source, u32, u64

_L2_SIZES = 4  # replacement is not strictly oldest-first, so one L2's worth would leave lines behind
_THREADS = 512


class Flusher:
    """Reads a scratch buffer. Writing one would leave dirty lines, whose write-back would fall in the next range."""

    def __init__(self, gpu: Gpu, kernels: Kernels, stream: Stream, scope: ExitStack) -> None:
        self._gpu, self._stream = gpu, stream
        scratch = gpu.own(Buffer(_L2_SIZES * gpu.device.l2_bytes), scope)
        name = f"{OWN_PREFIX}flush"
        kernel = kernels.load(source("stream").replace(".entry stream", f".entry {name}"), name, "stream.ptx")
        arguments = [*u64(scratch.address, scratch.size), *u32(1)]
        self._read = KernelCall(kernel, (2 * gpu.device.sm_count, 1, 1), (_THREADS, 1, 1), arguments)

    def flush(self) -> None:
        """Queued behind all earlier work. The host does not wait."""
        self._gpu.demote_persisting_lines()
        self._gpu.queue_behind_all(self._stream.handle)
        self._read(self._stream)
