"""Keeps CUPTI 13 from leaking the memory of a program that has CUDA graphs.

Once a thread has instantiated a graph while CUPTI is attached, each kernel that it launches leaks 32 bytes, whether it
is traced or not. So the program's graphs are instantiated on threads that launch nothing. Its own call gets an empty
graph, and a place of ours for the handle.
"""

from __future__ import annotations

import ctypes
import threading
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.calls import DriverCall
from cuptiprof.engine.restore.threads import start_in_background
from cuptiprof.errors import Error
from cuptiprof.gpu import driver

_INSTANTIATES = "cuGraphInstantiateWithFlags"  # which the runtime calls too, and cuda-python names without its ending


class _Diverted(NamedTuple):
    """What a call under way was given in place of its own arguments."""

    graph: int
    handle: ctypes.c_void_p
    own: tuple[int, ...]


class Instantiations:
    """Hears them from construction on. Whatever fails on the other thread is left to the program's own call."""

    def __init__(self, subscriber: Subscriber) -> None:
        self._subscriber = subscriber
        self._diverted: dict[int, _Diverted] = {}  # by thread
        self._trying: set[int] = set()  # the threads that are finding `_is_obeyed` out
        self._is_obeyed: bool | None = None
        subscriber.listen_for({_INSTANTIATES}, self._on_call)

    def _on_call(self, call: DriverCall) -> None:
        if not call.entering:
            self._clean_up(call)
        elif threading.get_ident() in self._trying:
            self._divert(call)
        elif call.context and call.argument(0) and call.argument(1) and (executable := self._made_elsewhere(call)):
            ctypes.c_void_p.from_address(call.argument(0)).value = executable
            self._divert(call)

    def _divert(self, call: DriverCall) -> None:
        diverted = _Diverted(int(driver.call("cuGraphCreate", 0)), ctypes.c_void_p(), (*map(call.argument, range(3)),))
        self._diverted[threading.get_ident()] = diverted
        call.replace_arguments(ctypes.addressof(diverted.handle), diverted.graph, 0)

    def _clean_up(self, call: DriverCall) -> None:
        if diverted := self._diverted.pop(threading.get_ident(), None):
            call.replace_arguments(*diverted.own)  # for the listeners that come after this one
            with self._subscriber.unheard():
                if diverted.handle:
                    driver.release("cuGraphExecDestroy", diverted.handle.value)
                driver.release("cuGraphDestroy", diverted.graph)

    def _made_elsewhere(self, call: DriverCall) -> int | None:
        """Returns the executable graph."""
        made: list[int] = []
        work = partial(self._instantiate, call.context, call.argument(1), call.argument(2), made)
        thread = start_in_background(work, "graphs")
        try:
            thread.join()
        finally:
            thread.join()  # even after Ctrl-C, since a graph is for one thread at a time
        return made[0] if made else None

    def _instantiate(self, context: int, graph: int, flags: int, made: list[int]) -> None:
        relaxed = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED  # so as to spoil no other's capture
        with suppress(Error):
            driver.call("cuCtxSetCurrent", context)
            driver.call("cuThreadExchangeStreamCaptureMode", relaxed)
            if self._driver_obeys():
                with self._subscriber.unheard():
                    made.append(int(driver.call("cuGraphInstantiate", graph, flags)))

    def _driver_obeys(self) -> bool:
        """No document promises that it takes other arguments from a callback, so that is tried with no graph."""
        if self._is_obeyed is None:
            self._trying.add(threading.get_ident())
            try:
                self._is_obeyed = not driver.attempt("cuGraphInstantiate", 0, 0)[0]
            finally:
                self._trying.remove(threading.get_ident())
        return self._is_obeyed
