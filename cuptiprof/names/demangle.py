"""A kernel's C++ name, from its symbol."""

from __future__ import annotations

import ctypes
import functools
import re

from cuptiprof.names.patterns import split_parameters

OWN_PREFIX = "cuptiprof_"  # kernels with this prefix are bookkeeping, and stay out of results
_LONGEST_SYMBOL = 4096


@functools.lru_cache(4096)
def demangle(symbol: str) -> str:
    # nvcc prefixes a `static` kernel's symbol when it compiles for separate linking.
    mangled = re.sub(r"^__nv_static_\d+_\w*?_(?=_Z)", "", symbol[:_LONGEST_SYMBOL])
    if not mangled.startswith("_Z") or not (runtime := _cxx_runtime()):
        return symbol
    address = runtime["__cxa_demangle"]
    address.restype = ctypes.c_void_p
    if not (text := address(mangled.encode(errors="replace"), None, None, None)):
        return symbol
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        runtime.free(ctypes.c_void_p(text))


@functools.cache
def _cxx_runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


@functools.lru_cache(4096)
def plain_name(symbol: str) -> str:
    """The C++ name without its return type and parameters."""
    return split_parameters(demangle(symbol))[0]


def is_collective(symbol: str | None) -> bool:
    """Whether that kernel is NCCL's, and so waits for other ranks."""
    return bool(symbol and plain_name(symbol).startswith("nccl"))
