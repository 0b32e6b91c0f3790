"""The native frames of the calling thread: the PyTorch op that it is in, or the program's function that launched."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cuptiprof.binaries.symbols import Functions
from cuptiprof.names.demangle import plain_name
from cuptiprof.result.owners import Place

_MOST_FRAMES = 64  # a quarter of which are the callback's own
_MAPPING = re.compile(r"^(\w+)-(\w+) ..x. (\w+) \S+ \d+ *(.*)$", re.MULTILINE)
_OPS_LIBRARY = "libtorch_cpu"
_OP = re.compile(r"_ZN2at4_ops(\d+)(\w+)")
_DRIVER = "libcuda.so"
_NOT_THE_PROGRAMS = re.compile(r"lib(cu(da|pti|blas|dnn|fft|rand|solver|sparse|tensor)|nccl|npp|nv|torch|c10|c\.|stdc)")
_LAUNCHER = re.compile(r"(lib|__)cud|cuda[A-Z]|\w*__device_stub|_start$|(thrust|cub|cuda|cutlass|std)::")


class _Mapping(NamedTuple):
    """Executable memory. Code that was generated has no file."""

    start: int
    end: int
    offset: int
    file: str


class NativeStack:
    """Remembers what each return address is in, since a program has few."""

    def __init__(self) -> None:
        self._backtrace = ctypes.CDLL(None).backtrace
        self._mappings: list[_Mapping] = []
        self._mapping_of = functools.cache(self._find_mapping)
        self._symbol_at = functools.cache(self._find_symbol)

    def op(self) -> str | None:
        """Returns the innermost op's name in C++, which has its overload in it: `add__Tensor`."""
        for address, library in self._frames():
            if library.startswith(_OPS_LIBRARY) and (found := _OP.match(self._symbol_at(address) or "")):
                return found[2][: int(found[1])]
        return None

    def launching_function(self, kernel: str) -> Place | None:
        """Returns the innermost function outside CUDA's libraries and the stubs that nvcc writes for a kernel."""
        has_left_callback = False
        for address, library in self._frames():
            has_left_callback |= library.startswith(_DRIVER)
            if has_left_callback and not _NOT_THE_PROGRAMS.match(library) and (symbol := self._symbol_at(address)):
                name = plain_name(symbol)
                if name != plain_name(kernel) and not _LAUNCHER.match(name):
                    return Place(self._mapping_of(address).file, function=name)
        return None

    def _frames(self) -> Iterator[tuple[int, str]]:
        """Yields an address inside each call, and the name of its file, from the innermost out."""
        returns = (ctypes.c_size_t * _MOST_FRAMES)()
        for address in returns[: self._backtrace(returns, _MOST_FRAMES)]:
            yield address - 1, self._mapping_of(address - 1).file.rpartition("/")[2]

    def _find_mapping(self, address: int) -> _Mapping:
        if not self._known_mapping(address):  # a library has been loaded since
            found = _MAPPING.findall(os.fsdecode(Path("/proc/self/maps").read_bytes()))
            self._mappings = [_Mapping(int(a, 16), int(b, 16), int(offset, 16), file) for a, b, offset, file in found]
        return self._known_mapping(address) or _Mapping(0, 0, 0, "")

    def _known_mapping(self, address: int) -> _Mapping | None:
        mappings = self._mappings
        place = bisect_right(mappings, address, key=lambda each: each.start)
        return mappings[place - 1] if place and address < mappings[place - 1].end else None

    def _find_symbol(self, address: int) -> str | None:
        mapping = self._mapping_of(address)
        functions = _functions_in(mapping.file)
        return functions.symbol_at(address - mapping.start + mapping.offset) if functions else None


@functools.cache
def _functions_in(file: str) -> Functions | None:
    """PyTorch's ops are all exported, and its other symbols would take ten times as long to read."""
    with suppress(OSError, ValueError, LookupError, struct.error):
        return Functions(file, only_exported=_OPS_LIBRARY in file)
    return None
