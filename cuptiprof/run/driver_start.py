"""What is done in a program while the driver starts, or makes a context."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cuptiprof.cupti.calls import RETAINS_CONTEXT, DriverCall
from cuptiprof.engine.restore.threads import native_threads, starting_our_threads
from cuptiprof.engine.session import import_slow_modules

MAKES_CONTEXT = ("cuCtxCreate", RETAINS_CONTEXT)
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


class DriverStart:
    """Marks the threads that those calls start as not the program's, and can use their time for slow imports."""

    def __init__(self, *, imports: bool) -> None:
        self._calls: dict[int, ExitStack] = {}  # that each thread is in
        self._imported = not imports

    def begin(self, *, makes_context: bool = False) -> None:
        self.end()
        call = self._calls[threading.get_ident()] = ExitStack()
        call.enter_context(starting_our_threads())
        if makes_context and not self._imported and not native_threads():
            self._imported = True
            call.enter_context(_importing())

    def end(self) -> None:
        if call := self._calls.pop(threading.get_ident(), None):
            call.close()

    def on_call(self, call: DriverCall) -> None:
        if call.entering and call.function.startswith(MAKES_CONTEXT):
            self.begin(makes_context=True)
        else:
            self.end()


@contextmanager
def _importing() -> Iterator[None]:
    """An import holds Python while it waits for the loader, which a library's constructor holds while it calls CUDA.

    So imports run only while the program's one thread is in the driver, and only once the loader is seen to be free.
    """
    libc, claimed = ctypes.CDLL(None), threading.Lock()
    dlopen, libc.getenv.restype = libc.dlopen, ctypes.c_char_p

    def run() -> None:
        dlopen(None, os.RTLD_NOW)
        if claimed.acquire(blocking=False):
            import_slow_modules()

    limits_blas = not libc.getenv(_BLAS_THREADS.encode())  # starting numpy's threads would take 0.1 s
    if limits_blas:
        os.putenv(_BLAS_THREADS, "1")
    importing = threading.Thread(target=run, name="cuptiprof-imports")
    importing.start()
    try:
        yield
    finally:
        if not claimed.acquire(blocking=False):
            importing.join()
        if limits_blas:
            os.unsetenv(_BLAS_THREADS)
