"""Workloads' buffers on the GPU: allocated once, filled, and put back between replays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cuptiprof.gpu.device import Gpu
from cuptiprof.gpu.memory import Buffer
from cuptiprof.gpu.stream import Stream
from cuptiprof.workloads.arguments import ELEMENTS, element_size, pack
from cuptiprof.workloads.spec import BufferSpec, Spec

_CHUNK_ELEMENTS = 1 << 22


class Buffers:
    """The buffers of one sweep point, with the first contents of those that may be written."""

    def __init__(self, gpu: Gpu, stream: Stream, specs: Sequence[Spec], scope: ExitStack, *, restore: bool) -> None:
        self._gpu, self._stream = gpu, stream
        self._buffers: dict[BufferSpec, Buffer] = {}
        for spec in dict.fromkeys(buffer for each in specs for buffer in each.buffers):
            self._buffers[spec] = gpu.own(Buffer(spec.size), scope)
            self._fill(spec)
        # A buffer of zeros needs no copy to be restored from.
        self._originals: dict[BufferSpec, Buffer | None] = {}
        for spec in dict.fromkeys(buffer for each in specs for buffer in each.written if restore):
            original = self._originals[spec] = None if spec.fill == "zeros" else gpu.own(Buffer(spec.size), scope)
            if original:
                original.copy_from(self[spec], stream)
        gpu.wait()

    def __getitem__(self, spec: BufferSpec) -> Buffer:
        return self._buffers[spec]

    @property
    def restores(self) -> bool:
        return bool(self._originals)

    def restore(self) -> None:
        if not self._originals:
            return
        self._gpu.queue_behind_all(self._stream.handle)
        for spec, original in self._originals.items():
            if original:
                self[spec].copy_from(original, self._stream)
            else:
                self[spec].fill(0, self._stream)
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
