"""Keeps what a launch found in memory, since the program goes on until it launches the other of a pair."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cuptiprof.gpu import driver
from cuptiprof.gpu.memory import AddressRange, AddressSet, Buffer

_MOST_OF_FREE = 0.25  # of the GPU's memory, since the program must still find room
_ALIGNMENT = 256


class SavedInputs(NamedTuple):
    """Each piece of memory with the address of its copy."""

    copies: Sequence[tuple[AddressRange, int]]

    def put_back(self, besides: AddressSet) -> None:
        """Queues the copies on the default stream."""
        for piece, copy in self.copies:
            for part in besides.outside(piece):
                driver.call("cuMemcpyAsync", part.start, copy + part.start - piece.start, part.size, 0)


class InputSaver:
    """A launch's copy takes the place of the last on its stream. Nothing is freed, since that waits for the GPU."""

    def __init__(self) -> None:
        self._buffers: dict[object, Buffer] = {}

    def save(self, memory: Sequence[AddressRange], stream: int, place: object) -> SavedInputs | None:
        """Queues the copy just ahead of the launch. `place` tells that stream from others. None if there is no room."""
        pieces, copies = AddressSet(memory).ranges, []
        size = sum(piece.size + _ALIGNMENT for piece in pieces)
        if size > (self._buffers[place].size if place in self._buffers else 0):
            if (room := 1 << size.bit_length()) > _MOST_OF_FREE * driver.call("cuMemGetInfo")[0]:
                return None
            self._buffers[place] = Buffer(room)
        offset = 0
        for piece in pieces:
            offset += (piece.start - offset) % _ALIGNMENT  # a copy between like addresses is the fastest
            copies.append((piece, copy := self._buffers[place].address + offset))
            driver.call("cuMemcpyAsync", copy, piece.start, piece.size, stream)
            offset += piece.size
        return SavedInputs(copies)
