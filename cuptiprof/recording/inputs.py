"""Keeps what a launch found in memory, since the program goes on until it launches the other of a pair."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import context_id
from cuptiprof.gpu.memory import AddressRange, AddressSet, Buffer
from cuptiprof.recording.waits import Stream, stream_of

_MOST_OF_FREE = 0.25  # of the GPU's memory, for all copies together, since the program must still find room
_ALIGNMENT = 256


class SavedInputs(NamedTuple):
    """Each piece of memory with the address of its copy."""

    copies: Sequence[tuple[AddressRange, int]]

    def put_back(self, wanted: AddressSet, besides: AddressSet) -> None:
        """Queues the copies on the default stream."""
        for piece, copy in self.copies:
            for part in (each for inside in wanted.inside(piece) for each in besides.outside(inside)):
                driver.call("cuMemcpyAsync", part.start, copy + part.start - piece.start, part.size, 0)


class InputSaver:
    """A launch's copy takes the place of the last on its stream. Freeing waits for the GPU, so only `close` does it."""

    def __init__(self) -> None:
        self._buffers: dict[int, list[Buffer]] = defaultdict(list)  # by their context's id, since a reset frees them
        self._latest: dict[tuple[int, Stream], Buffer] = {}

    def save(self, memory: Sequence[AddressRange], launch: LaunchCall) -> SavedInputs | None:
        """Queues the copy just ahead of the launch. Returns None if there is no room."""
        pieces, copies, offset = AddressSet(memory).ranges, [], 0
        if not (buffer := self._buffer(launch, sum(piece.size + _ALIGNMENT for piece in pieces))):
            return None
        for piece in pieces:
            offset += (piece.start - offset) % _ALIGNMENT  # a copy between like addresses is the fastest
            copies.append((piece, buffer.address + offset))
            driver.call("cuMemcpyAsync", buffer.address + offset, piece.start, piece.size, launch.stream)
            offset += piece.size
        return SavedInputs(copies)

    def _buffer(self, launch: LaunchCall, size: int) -> Buffer | None:
        place = (context := context_id(launch.context)), stream_of(launch, launch.stream)
        if size > (last_size := self._latest[place].size if place in self._latest else 0):
            size, taken = max(size, 2 * last_size), sum(each.size for each in self._buffers[context])
            if taken + size > _MOST_OF_FREE * (taken + driver.call("cuMemGetInfo")[0]):
                return None
            self._latest[place] = Buffer(size)
            self._buffers[context].append(self._latest[place])
        return self._latest[place]

    def close(self, context: int) -> None:
        """Frees the copies in that context, which is current and idle."""
        for each in self._buffers.pop(context_id(context), ()):
            each.close()
