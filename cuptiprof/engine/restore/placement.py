"""Puts managed memory's pages back on the host or the GPU. Copying them moves them, and moving them takes time."""

from __future__ import annotations

import ctypes
import mmap
import re
from collections.abc import Iterator, Sequence

from cuptiprof.engine.session import Session
from cuptiprof.gpu import driver
from cuptiprof.gpu.memory import AddressRange, AddressSet


class Placement:
    """Where the pages are at its construction. The GPU must be idle for each call."""

    def __init__(self, session: Session, managed: Sequence[AddressRange]) -> None:
        self._session, self._managed = session, managed
        self._on_host = self._now_on_host()

    def _now_on_host(self) -> AddressSet:
        return AddressSet(part for each in self._managed for part in _mapped_parts(each))

    def bytes_taken_from_host(self) -> int:
        return sum(each.size for each in _only_in(self._on_host, self._now_on_host()))

    def restore(self) -> None:
        now = self._now_on_host()
        to_host, to_device = _only_in(self._on_host, now), _only_in(now, self._on_host)
        for parts, device in ((to_host, None), (to_device, self._session.device.ordinal)):
            for part in parts:
                _move(part, device, self._session.stream.handle)
        if to_host or to_device:
            self._session.gpu.wait()


def _only_in(one: AddressSet, other: AddressSet) -> list[AddressRange]:
    return [part for each in one.ranges for part in other.outside(each)]


def _mapped_parts(memory: AddressRange) -> Iterator[AddressRange]:
    """Yields the parts that the host can touch with no fault."""
    first = memory.start - memory.start % mmap.PAGESIZE
    pages = ctypes.create_string_buffer(-(-(memory.end - first) // mmap.PAGESIZE))
    ctypes.CDLL(None).mincore(ctypes.c_void_p(first), ctypes.c_size_t(memory.end - first), pages)
    for run in re.finditer(b"\x01+", pages.raw):
        start, end = (first + page * mmap.PAGESIZE for page in run.span())
        yield AddressRange(max(start, memory.start), min(end, memory.end))


def _move(memory: AddressRange, device: int | None, stream: int) -> None:
    """None is the host. A GPU that cannot take pages on demand refuses, and moves them at each launch by itself."""
    api, place = driver.api(), driver.api().CUmemLocation()
    place.type = getattr(api.CUmemLocationType, f"CU_MEM_LOCATION_TYPE_{'HOST' if device is None else 'DEVICE'}")
    place.id = device or 0
    function = "cuMemPrefetchAsync_v2" if hasattr(api, "cuMemPrefetchAsync_v2") else "cuMemPrefetchAsync"  # CUDA 12, 13
    driver.attempt(function, memory.start, memory.size, place, 0, stream)
