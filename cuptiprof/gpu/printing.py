"""What kernels print, which the driver writes to C's stdout."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cuptiprof.errors import Error
from cuptiprof.gpu.device import Gpu
from cuptiprof.gpu.driver import call


@contextmanager
def printing_nothing(gpu: Gpu) -> Iterator[None]:
    """Drops the text of the kernels that run inside, and so too what another thread gives to printf meanwhile."""
    stdout = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stdout")
    _print_what_waits(gpu)
    real, stdout.value = stdout.value, _nowhere()
    try:
        yield
    finally:
        try:
            if not gpu.busy:
                with suppress(Error):
                    _print_what_waits(gpu)
        finally:
            stdout.value = real


def _print_what_waits(gpu: Gpu) -> None:
    gpu.wait()
    call("cuCtxSynchronize")


@functools.cache
def _nowhere() -> int:
    fopen = ctypes.CDLL(None).fopen
    fopen.restype = ctypes.c_void_p
    return int(fopen(os.fsencode(os.devnull), b"we"))
