"""Host memory that the GPU can reach: who else could write it, and whether it has changed.

A restore must never write what someone else may have written meanwhile. Device memory is written only through the
driver, whose calls can be held off. Host memory that the GPU can reach may be written by any thread or process at any
time. CUPTI's checkpoint restores both, so it is used only if there is no such memory or no such writer.
"""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cuptiprof.engine.restore.threads import working_threads
from cuptiprof.gpu import address_space
from cuptiprof.gpu.address_space import Allocation, Kind
from cuptiprof.gpu.memory import AddressRange, AddressSet
from cuptiprof.procfs import parent_of

_memcmp = ctypes.CDLL(None).memcmp
_NOTHING = AddressSet(())
_ANOTHER_PROCESS = "another process"


def other_writers(on_host: Sequence[Allocation], registered: Collection[int]) -> list[str]:
    """Names some who could write that memory, besides this thread. `registered` has addresses that the program gave."""
    if not on_host:
        return []
    if threads := working_threads():
        return [f"the thread {name}" for name in dict.fromkeys(threads)]
    pinned = AddressSet(each.memory for each in on_host if each.kind is Kind.PINNED)
    shared = [each for each in address_space.mappings() if "s" in each.permissions and pinned.overlaps(each.memory)]
    has_children = bool(shared) and _has_children()
    for mapping in shared:
        is_registered = any(mapping.memory.start <= address < mapping.memory.end for address in registered)
        if has_children or is_registered or not mapping.is_the_drivers:
            return [_ANOTHER_PROCESS]
    return []


def _has_children() -> bool:
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended
            if parent_of(int(path.name)) == os.getpid():
                return True
    return False


def _contents(memory: AddressRange) -> ctypes.Array[ctypes.c_char]:
    kind = ctypes.c_char * memory.size
    return kind.from_buffer_copy(kind.from_address(memory.start))


class HostCopy:
    """The contents of some pinned memory, to tell whether it has changed. The GPU must be idle for each call."""

    def __init__(self, memory: Sequence[AddressRange]) -> None:
        self._contents = {each: _contents(each) for each in memory}

    def changed(self, besides: AddressSet = _NOTHING) -> list[AddressRange]:
        """Returns the allocations that differ, other than in those parts."""
        return [each for each in self._contents if any(self._differs(each, part) for part in besides.outside(each))]

    def _differs(self, allocation: AddressRange, part: AddressRange) -> bool:
        return bool(_memcmp(ctypes.c_void_p(part.start), self._copy_of(allocation, part), ctypes.c_size_t(part.size)))

    def _copy_of(self, allocation: AddressRange, part: AddressRange) -> ctypes.c_void_p:
        return ctypes.c_void_p(ctypes.addressof(self._contents[allocation]) + part.start - allocation.start)

    def allocation_at(self, address: int) -> AddressRange | None:
        return next((each for each in self._contents if each.start <= address < each.end), None)

    def update(self, memory: AddressRange) -> None:
        """Copies that part again."""
        for each in self._contents:
            for part in AddressSet([memory]).inside(each):
                ctypes.memmove(self._copy_of(each, part), part.start, part.size)

    def catch_up(self, patience: float) -> None:
        """Copies again what is changing, until nothing is or the time is up. A loader may be finishing a batch."""
        deadline = time.monotonic() + patience
        while (changed := self.changed()) and time.monotonic() < deadline:
            self._contents |= {each: _contents(each) for each in changed}

    def restore(self, parts: AddressSet) -> None:
        """Writes back those parts, and nothing else."""
        for each in self._contents:
            for part in parts.inside(each):
                ctypes.memmove(part.start, self._copy_of(each, part), part.size)
