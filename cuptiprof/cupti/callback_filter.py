"""Sets up callback_filter.c, which times the host's slow calls and keeps needless callbacks away from Python."""

from __future__ import annotations

import ctypes
import functools
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from ctypes import c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from importlib.util import find_spec
from typing import Any

from cuptiprof.cupti import abi
from cuptiprof.cupti.status import is_under_wsl

MOST_FUNCTIONS, _MOST_DOMAINS, _MOST_DEVICES, _MOST_CALLS = 2000, 64, 64, 1 << 16  # as in C
_FOR_PYTHON, _TIMED, RETAINS, RELEASES = 1, 2, 4, 8
TimedCall = abi.struct("Call", function=c_uint32, thread=c_uint32, start=c_uint64, end=c_uint64, correlation=c_uint64)
_Cubin = abi.struct("Cubin", earlier=c_void_p, size=c_size_t, copy=c_void_p)


@functools.cache
def _library() -> ctypes.CDLL | None:
    if not (found := find_spec(f"{__package__}._callback_filter")):
        return None
    library = ctypes.CDLL(found.origin)
    if is_under_wsl():  # where the wall clock jumps, so CUPTI takes this one
        c_int.in_dll(library, "cuptiprof_clock").value = time.CLOCK_MONOTONIC_RAW
    return library


def default_clock() -> Any:
    """Returns a C function that gives the time as CUPTI does by default, if there is one."""
    if is_under_wsl():
        return library.cuptiprof_now if (library := _library()) else None
    with suppress(OSError, AttributeError):
        return ctypes.CDLL("libstdc++.so.6")["_ZNSt6chrono3_V212system_clock3nowEv"]
    return None


def now_ns() -> int:
    """Returns the time on the clock of the activity records."""
    library = _library()
    return time.clock_gettime_ns(c_int.in_dll(library, "cuptiprof_clock").value if library else time.CLOCK_REALTIME)


def take_cubins() -> Iterator[bytes]:
    """Yields those that modules' callbacks have shown since the last time."""
    address = c_void_p.in_dll(library, "cuptiprof_latest_cubin").value if (library := _library()) else None
    while address and (cubin := _Cubin.from_address(address)).copy:
        copy, cubin.copy, address = cubin.copy, None, cubin.earlier
        contents = ctypes.string_at(copy, cubin.size)
        ctypes.CDLL(None).free(c_void_p(copy))
        yield contents


class CallbackFilter:
    """Stands before one subscriber's callback. If it was not built, all callbacks get through and none is timed."""

    def __init__(self, callback: Any, take_a_domain: Collection[int]) -> None:
        """`take_a_domain` has the ids of the NVTX functions whose first argument is one."""
        self._library = library = _library()
        self._take_a_domain, self._ignored = take_a_domain, list[int]()
        self.arguments = (library.cuptiprof_filter, callback) if library else (callback, None)  # for cuptiSubscribe
        self._wanted = self._array("driver_functions", c_uint8, MOST_FUNCTIONS)
        self.references = self._array("references", c_int, _MOST_DEVICES)  # to each GPU's primary context
        self._calls: Any = None

    def reset(self) -> None:
        """Drops an earlier subscriber's settings. Call it once CUPTI has accepted this one."""
        self._wanted[:] = [0] * MOST_FUNCTIONS
        self.references[:] = [0] * _MOST_DEVICES
        self._store("process", c_int, [os.getpid()])
        self._store("takes_domain", c_uint8, [number in self._take_a_domain for number in range(MOST_FUNCTIONS)])
        self._store_domains()

    @property
    def is_built(self) -> bool:
        return bool(self._library)

    def set_function(self, number: int, *, for_python: bool, timed: bool, counted: int) -> None:
        """Says what is done with the calls of a driver function. `counted` is `RETAINS`, `RELEASES` or 0."""
        self._wanted[number] = (_FOR_PYTHON if for_python else 0) | (_TIMED if timed else 0) | counted

    def set_domain(self, handle: int, *, ignored: bool) -> None:
        """Says whether an NVTX domain's ranges are dropped. A handle may be used again, for another domain."""
        self._ignored = [each for each in self._ignored if each != handle]
        if ignored:
            self._ignored.append(handle)
        self._store_domains()

    def take_calls(self) -> bytes:
        """Returns a `TimedCall` for each that has ended since the last time. Call it on one thread at a time."""
        if not self._library:
            return b""
        self._calls = self._calls or (TimedCall * _MOST_CALLS)()
        count = self._library.cuptiprof_take_calls(self._calls)
        return ctypes.string_at(self._calls, count * ctypes.sizeof(TimedCall))

    def _store_domains(self) -> None:
        self._store("ignored_domains", c_void_p, [*self._ignored, None][:_MOST_DOMAINS])

    def _store(self, name: str, kind: Any, values: list[Any]) -> None:
        self._array(name, kind, len(values))[:] = values

    def _array(self, name: str, kind: Any, length: int) -> Any:
        return (kind * length).in_dll(self._library, f"cuptiprof_{name}") if self._library else (kind * length)()
