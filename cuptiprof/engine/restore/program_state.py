"""What a checkpoint alone gets wrong about a Python program: its state on the host, and the arrays that it builds."""

from __future__ import annotations

import gc
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from cuptiprof.engine.restore import arrays
from cuptiprof.engine.restore.host_state import HostState, holds_state
from cuptiprof.engine.session import Session
from cuptiprof.gpu.memory import AddressRange, AddressSet, Buffer, read_bytes

_SAMPLE_BYTES = 1 << 16  # of each array, to tell whether two runs left the same


class ProgramState:
    """The host program as it was before the work first ran: its state on the host, and which arrays it had."""

    def __init__(self, session: Session) -> None:
        self._gpu, self._stream = session.gpu, session.stream
        objects = _objects()
        self.host = HostState(objects)
        self.pinned_bytes = arrays.pinned_bytes(objects)
        self._arrays = arrays.on_gpu(objects)
        self._blocks = arrays.pool_blocks()

    @contextmanager
    def keeping_new_arrays(self) -> Iterator[None]:
        """Goes around a restore. The arrays that have been built since, and are still in use, keep their contents."""
        built = [*self._built(_objects()), *(arrays.pool_blocks() - self._blocks)]
        with ExitStack() as scope:
            self._gpu.wait()
            copies = {memory: self._gpu.own(Buffer(memory.size), scope) for memory in AddressSet(built).ranges}
            for memory, copy in copies.items():
                copy.copy_from(memory.start, self._stream)
            yield
            for memory, copy in copies.items():
                copy.copy_to(memory.start, self._stream)
            self._gpu.wait()

    def outcome(self) -> Counter[tuple[int, int]]:
        """A digest of the arrays that the work has built and left. Every run of it should leave the same."""
        built = self._built(_objects(), besides=list(self.host.tensors()))
        self._gpu.wait()
        samples = {memory: read_bytes(memory.start, min(memory.size, _SAMPLE_BYTES)) for memory in built}
        return Counter((memory.size, zlib.crc32(sample)) for memory, sample in samples.items())

    def _built(self, objects: Sequence[Any], besides: Sequence[Any] = ()) -> list[AddressRange]:
        """A new view of an old array is not new, and a new array in the place of one that has gone is."""
        old = [array for array in self._arrays if array.owner() is not None]
        taken = AddressSet(array.memory for array in (*old, *arrays.on_gpu(besides)))
        return [array.memory for array in arrays.on_gpu(objects) if not taken.overlaps(array.memory)]


def _objects() -> list[Any]:
    gc.collect()
    return arrays.live_objects(lambda kind: arrays.is_array(kind) or holds_state(kind))
