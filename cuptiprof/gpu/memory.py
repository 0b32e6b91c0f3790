"""Device memory, and pinned host memory that the GPU can reach."""

from __future__ import annotations

import ctypes
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from cuptiprof.gpu.driver import OutOfMemory, api, call, release
from cuptiprof.gpu.stream import Stream


class AddressRange(NamedTuple):
    """Device memory from `start` up to, but not including, `end`."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def overlaps(self, other: AddressRange) -> bool:
        """Whether the two share a byte."""
        return self.start < other.end and other.start < self.end


class AddressSet:
    """Address ranges, with those that overlap joined."""

    def __init__(self, ranges: Iterable[AddressRange]) -> None:
        self.ranges: list[AddressRange] = []
        for each in sorted(ranges):
            if self.ranges and self.ranges[-1].overlaps(each):
                last = self.ranges.pop()
                each = AddressRange(last.start, max(last.end, each.end))
            self.ranges.append(each)

    @property
    def size(self) -> int:
        return sum(each.size for each in self.ranges)

    def inside(self, window: AddressRange) -> list[AddressRange]:
        """Returns the parts of the window that it covers."""
        pieces = (piece for piece in self.ranges if piece.overlaps(window))
        return [AddressRange(max(piece.start, window.start), min(piece.end, window.end)) for piece in pieces]

    def outside(self, window: AddressRange) -> list[AddressRange]:
        """Returns the parts of the window that it does not cover."""
        edges = [window.start, *(edge for piece in self.inside(window) for edge in piece), window.end]
        return [each for each in map(AddressRange, edges[::2], edges[1::2]) if each.size]

    def bytes_inside(self, window: AddressRange) -> int:
        return sum(piece.size for piece in self.inside(window))

    def overlaps(self, other: AddressRange) -> bool:
        following = bisect_left(self.ranges, other.end, key=lambda each: each.start)
        return following > 0 and self.ranges[following - 1].overlaps(other)


def read_bytes(address: int, size: int) -> bytes:
    """For small amounts, on an idle GPU."""
    contents = ctypes.create_string_buffer(size)
    call("cuMemcpyDtoH", ctypes.addressof(contents), address, size)
    return contents.raw


class Buffer:
    """An allocation in device memory. Fills and copies are queued on the stream given."""

    def __init__(self, size: int) -> None:
        self.size = size
        try:
            self.address = int(call("cuMemAlloc", size))
        except OutOfMemory as error:
            raise OutOfMemory(f"A buffer of {size:,} bytes could not be allocated. {error}") from None

    @property
    def addresses(self) -> AddressRange:
        return AddressRange(self.address, self.address + self.size)

    def close(self) -> None:
        release("cuMemFree", self.address)

    def fill(self, byte: int, stream: Stream) -> None:
        call("cuMemsetD8Async", self.address, byte, self.size, stream.handle)

    def copy_from(self, source: int, stream: Stream) -> None:
        call("cuMemcpyDtoDAsync", self.address, source, self.size, stream.handle)

    def copy_to(self, target: int, stream: Stream) -> None:
        call("cuMemcpyDtoDAsync", target, self.address, self.size, stream.handle)

    def upload(self, host_address: int, size: int, stream: Stream, offset: int = 0) -> None:
        call("cuMemcpyHtoDAsync", self.address + offset, host_address, size, stream.handle)

    def words(self) -> list[int]:
        """The contents as 32-bit words. For small buffers, on an idle GPU."""
        return list(memoryview(read_bytes(self.address, self.size)).cast("I"))


class PinnedBuffer:
    """Zeroed host memory that is mapped into the GPU's address space."""

    def __init__(self, size: int) -> None:
        self.size = size
        # With unified addressing, which every supported GPU has, the GPU uses the host's address.
        self.address = int(call("cuMemHostAlloc", size, api().CU_MEMHOSTALLOC_DEVICEMAP))
        ctypes.memset(self.address, 0, size)

    def close(self) -> None:
        release("cuMemFreeHost", self.address)
