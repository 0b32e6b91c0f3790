"""Finds the memory that the current context's kernels can write, by asking the driver about the process's addresses."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from cuptiprof.gpu import driver
from cuptiprof.gpu.memory import AddressRange

_PAGE = 2 << 20  # the driver maps device memory in such pages, and packs small allocations into them
_ALIGNMENT = 256  # of an allocation inside a page. A module's variables are allocations too
# Attributes of a pointer:
_MEMORY_TYPE, _DEVICE_POINTER, _IS_MANAGED, _IS_MAPPED, _ACCESS, _POOL, _BLOCK = 2, 3, 8, 13, 16, 17, 20
_FIRST_SURFACES, _DESCRIPTION_BYTES = 256, 256
_ON_HOST, _READ_WRITE = 1, 3


class Kind(Enum):
    """Only the GPU's work writes device memory. The host can write the others with no call of the driver."""

    DEVICE = auto()
    PINNED = auto()  # or registered
    MANAGED = auto()


class Allocation(NamedTuple):
    """Memory that kernels can write."""

    memory: AddressRange
    kind: Kind


class Mapping(NamedTuple):
    """A line of /proc/self/maps."""

    memory: AddressRange
    permissions: str
    path: str

    @property
    def is_the_drivers(self) -> bool:
        """Whether it could be host memory that the driver has allocated."""
        return self.path.startswith(("/dev/zero", "/dev/nvidia"))


def mappings() -> Iterator[Mapping]:
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        addresses, permissions, _, _, _, *path = line.split(maxsplit=5)
        yield Mapping(AddressRange(*(int(each, 16) for each in addresses.split("-"))), permissions, "".join(path))


def writable_allocations(known: Collection[int], *, knows_all: bool) -> list[Allocation]:
    """Returns them in order of address. This takes about 0.1 s. The device heap and CUDA arrays are not among them.

    The driver answers only for an address inside an allocation. So each page is asked about, and searched if it is in
    use or has a `known` address. With `knows_all`, every allocation that the program asked for is known.
    """
    search = _Search()
    found = {memory for address in known if (memory := search.at(address))}
    pages = set() if knows_all else {memory.start // _PAGE for memory in found}
    for mapping in mappings():
        if "x" not in mapping.permissions:
            for memory in search.stepping(mapping.memory, _PAGE):
                if memory not in found:
                    found.add(memory)
                    pages.add((memory.end - 1) // _PAGE)
    for page in pages:
        found.update(search.stepping(AddressRange(page * _PAGE, (page + 1) * _PAGE), _ALIGNMENT))
    return [Allocation(memory, kind) for memory in sorted(found) if (kind := _kind_of(memory.start))]


def behind_gaps() -> list[AddressRange]:
    """Returns an allocation from each page whose first has been freed, which hides the page. Pools are left out."""
    search = _Search()
    starts = (page * _PAGE for page in _pages_with_room() | _host_pages() if not search.at(page * _PAGE))
    firsts = (next(search.stepping(AddressRange(start, start + _PAGE), 2 * _ALIGNMENT), None) for start in starts)
    return [each for each in firsts if each]


def _pages_with_room() -> set[int]:
    """Finds the pages of device memory that have gaps, by allocating: the driver fills those before any new one."""
    pages = set()
    with ExitStack() as scope:
        newest = _attribute(_BLOCK, _allocated(_PAGE, scope))  # the driver numbers its blocks as it takes them
        size = _PAGE // 2
        while size >= _ALIGNMENT:
            with ExitStack() as latest:
                if (address := _allocated(size, latest)) and (not newest or _attribute(_BLOCK, address) < newest):
                    pages.add(address // _PAGE)
                    scope.push(latest.pop_all())
                else:
                    size //= 2
    return pages


def _allocated(size: int, scope: ExitStack) -> int:
    """Returns the address, or 0 if there is no room."""
    status, address = driver.attempt("cuMemAlloc", size)
    if status:
        return 0
    scope.callback(driver.release, "cuMemFree", address)
    return int(address)


def _host_pages() -> set[int]:
    """Returns the pages into which the driver packs small allocations of pinned and managed memory."""
    single = (each for each in mappings() if each.memory.size == _PAGE and each.memory.start % _PAGE == 0)
    return {each.memory.start // _PAGE for each in single if each.is_the_drivers}


def pools_have_more(found: Collection[AddressRange], ordinal: int) -> bool:
    """Whether a stream-ordered pool has handed out more than the part of it that was found."""
    sizes = Counter[int]()
    for memory in found:
        sizes[_attribute(_POOL, memory.start)] += memory.size
    pools = set(sizes) - {0}
    # Asking for the device's pool would make it. One that exists has reserved more addresses than the GPU has memory.
    if max(each.memory.size for each in mappings()) > driver.call("cuMemGetInfo")[1]:
        status, current = driver.attempt("cuDeviceGetMemPool", ordinal)
        pools |= set() if status else {int(current)}
    used = driver.api().CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
    answers = {pool: driver.attempt("cuMemPoolGetAttribute", pool, used) for pool in pools}  # a graph's may have none
    return any(not status and int(size) > sizes[pool] for pool, (status, size) in answers.items())


def has_surfaces() -> bool:
    """Whether one of the first surface objects exists. The driver numbers them from 1."""
    description = ctypes.create_string_buffer(_DESCRIPTION_BYTES)
    handles = map(ctypes.c_uint64, range(1, _FIRST_SURFACES))
    return not all(driver.prepared("cuSurfObjectGetResourceDesc", description, each, raw=True)() for each in handles)


class _Search:
    """Asks the driver some 100,000 times, so with as little Python as can be."""

    def __init__(self) -> None:
        self._address, self._start, self._size = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_uint64()
        outputs = ctypes.byref(self._start), ctypes.byref(self._size)
        self._ask = driver.prepared("cuMemGetAddressRange_v2", *outputs, self._address, raw=True)

    def at(self, address: int) -> AddressRange | None:
        self._address.value = address
        return None if self._ask() else AddressRange(self._start.value, self._start.value + self._size.value)

    def stepping(self, within: AddressRange, step: int) -> Iterator[AddressRange]:
        """Yields the allocations that have the first address, or a multiple of `step`."""
        address = within.start
        while address < within.end:
            if memory := self.at(address):
                yield memory
                address = max(address, memory.end - 1)
            address += step - address % step


def _kind_of(address: int) -> Kind | None:
    """None if it is another context's, read-only, or a graph's that has no memory at the moment."""
    if _attribute(_IS_MANAGED, address):
        return Kind.MANAGED
    if _attribute(_MEMORY_TYPE, address) == _ON_HOST:
        return Kind.PINNED
    is_reached = _attribute(_DEVICE_POINTER, address) and _attribute(_IS_MAPPED, address)
    return Kind.DEVICE if is_reached and _attribute(_ACCESS, address) == _READ_WRITE else None


def _attribute(key: int, address: int) -> int:
    """0 if the driver gives none."""
    value = ctypes.c_uint64()
    driver.prepared("cuPointerGetAttribute", ctypes.byref(value), key, ctypes.c_uint64(address), raw=True)()
    return value.value
