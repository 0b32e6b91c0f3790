"""Workloads' buffers on the GPU: allocated once, filled, and put back between replays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from cuptiprof.errors import Error
from cuptiprof.gpu.device import Gpu
from cuptiprof.gpu.memory import AddressRange, Buffer
from cuptiprof.gpu.stream import Stream
from cuptiprof.workloads.arguments import ELEMENTS, element_size, pack
from cuptiprof.workloads.spec import BufferSpec, Spec

_CHUNK_ELEMENTS = 1 << 22


class Buffers:
    """One sweep point's buffers, with the first contents of those that may be written and of kernels' variables."""

    def __init__(
        self,
        gpu: Gpu,
        stream: Stream,
        specs: Sequence[Spec],
        scope: ExitStack,
        *,
        restore: bool,
        inherited: Buffers | None = None,
    ) -> None:
        """It allocates only what `inherited` lacks."""
        self._gpu, self._stream, self._scope, self._restoring = gpu, stream, scope, restore
        self._buffers: dict[BufferSpec, Buffer] = dict(inherited._buffers) if inherited else {}
        self._zeroed: list[Buffer] = list(inherited._zeroed) if inherited else []  # these need no copy
        self._originals: dict[int, Buffer] = dict(inherited._originals) if inherited else {}  # by where each goes
        new = dict.fromkeys(buffer for each in specs for buffer in each.buffers if buffer not in self._buffers)
        for spec in new:
            self._buffers[spec] = gpu.own(Buffer(spec.size), scope)
            self._fill(spec)
        written = dict.fromkeys(buffer for each in specs for buffer in each.written if restore and buffer in new)
        self._zeroed += [self[spec] for spec in written if spec.fill == "zeros"]
        for spec in written:
            if spec.fill != "zeros":
                self._keep_copy(self[spec].addresses)
        gpu.wait()

    def __getitem__(self, spec: BufferSpec) -> Buffer:
        return self._buffers[spec]

    def add_variable(self, variable: AddressRange) -> None:
        """A module outlives its measurement, so its variables are put back at the end in any case."""
        if variable.start not in self._originals:
            self._keep_copy(variable)
            self._gpu.wait()
            self._scope.callback(self._gpu.when_idle, partial(self._put_back, variable.start))

    @property
    def restores(self) -> bool:
        return self._restoring and bool(self._zeroed or self._originals)

    def restore(self) -> None:
        if not self.restores:
            return
        self._gpu.queue_behind_all(self._stream.handle)
        for buffer in self._zeroed:
            buffer.fill(0, self._stream)
        for address, original in self._originals.items():
            original.copy_to(address, self._stream)
        self._gpu.wait()

    def _keep_copy(self, memory: AddressRange) -> None:
        original = self._originals[memory.start] = self._gpu.own(Buffer(memory.size), self._scope)
        original.copy_from(memory.start, self._stream)

    def _put_back(self, address: int) -> None:
        with suppress(Error):  # after a fault, nothing can run in this context again
            self._gpu.queue_behind_all(self._stream.handle)
            self._originals[address].copy_to(address, self._stream)
            self._gpu.wait()

    def _fill(self, spec: BufferSpec) -> None:
        if spec.fill == "zeros":
            self[spec].fill(0, self._stream)
            return
        offset = 0
        for chunk in contents(spec):
            self[spec].upload(chunk.ctypes.data, chunk.nbytes, self._stream, offset)
            self._gpu.wait()
            offset += chunk.nbytes


def contents(spec: BufferSpec) -> Iterator[Any]:
    """A buffer's first contents as numpy arrays, a piece at a time. `random` is the same in every run."""
    import numpy

    if isinstance(spec.fill, Path):
        array = numpy.load(spec.fill, mmap_mode="r")
        yield numpy.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        return
    count, generator = spec.size // element_size(spec.element), numpy.random.default_rng(0)
    dtype = numpy.dtype(ELEMENTS[spec.element])
    for start in range(0, count, _CHUNK_ELEMENTS):
        length = min(_CHUNK_ELEMENTS, count - start)
        if not isinstance(spec.fill, str):
            yield numpy.frombuffer(pack(spec.fill, spec.element) * length, dtype)
            continue
        if spec.fill == "arange":
            values: Any = numpy.arange(start, start + length)
        elif "f" in spec.element:
            values = generator.random(length, numpy.float32)
        else:  # below the count, so that they can index a buffer of the same length
            values = generator.integers(min(count, numpy.iinfo(dtype).max + 1), size=length)
        if spec.element == "bf16":
            values = values.astype(numpy.float32).view(numpy.uint32) >> 16
        with numpy.errstate(over="ignore"):
            chunk = values.astype(dtype)
        yield chunk
