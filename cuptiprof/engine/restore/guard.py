"""Hears what the rest of a program does to the memory that is to be restored, and can make its threads wait.

A restore reaches no other GPU or process, and it kills the context if an allocation has gone.
"""

from __future__ import annotations

import functools
import gc
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import NamedTuple

from cuptiprof.cupti.callbacks import Subscriber, driver_functions
from cuptiprof.cupti.calls import DriverCall, LaunchCall
from cuptiprof.engine.restore.threads import native_threads, other_threads
from cuptiprof.engine.restore.writable import Allocations
from cuptiprof.errors import Error
from cuptiprof.gpu import graph
from cuptiprof.gpu.device import Device
from cuptiprof.ranks import rank_count

# Driver functions, by the start of their names. cuLibraryLoadData is left out: it puts nothing on the GPU yet, and the
# runtime calls it with a lock held, for which a thread of CuPy's may be waiting while it holds Python.
_ROLES = {
    "allocates": r"Mem(Alloc|HostAlloc|HostRegister|Map$)|(Mipmapped)?Array(3D)?Create|ModuleLoad",
    "frees": r"Mem(Free|Unmap|HostUnregister)|(Mipmapped)?ArrayDestroy|ModuleUnload|LibraryUnload",
    "shares": r"Ipc(Get|Open)MemHandle|ImportExternalMemory"
    r"|Mem(Pool)?(ExportTo|ImportFrom)ShareableHandle|MemGetHandleForAddressRange",
    "joins": r"CtxEnablePeerAccess|Multicast(Create|Bind)",
    "surfaces": r"Surf(ObjectCreate|RefSetArray)",
    "grants": r"MemSetAccess",
    "instantiates": r"GraphInstantiate",
    # A loader asks whether memory is pinned just before it fills some.
    "writes": r"Memcpy|Memset|Launch(Kernel|Coop)|GraphLaunch|Stream(WriteValue|BatchMemOp)|PointerGetAttribute",
}
_UNREPEATABLE_NODES = {"MEM_ALLOC", "MEM_FREE", "HOST", "EXT_SEMAS_SIGNAL", "EXT_SEMAS_WAIT"}
_POLL_SECONDS = 0.001


class Hazard(NamedTuple):
    """Why work cannot be measured now. The detail may differ from one moment to the next."""

    reason: str
    detail: str = ""
    of_replay: bool = False  # so work that runs once could be

    def __str__(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


_SHARED = Hazard(
    "the program shares GPU memory with another process, whose writes a restore would undo", of_replay=True
)
_PEERS = Hazard("the program shares memory between GPUs, whose kernels may wait for each other", of_replay=True)
_UNREPEATABLE = Hazard("they are graphs that allocate memory or call the host, and cannot run twice", of_replay=True)


class MemoryGuard:
    """Hears the program's driver calls, and can make those of other threads wait."""

    def __init__(
        self, timeout: float, *, in_program: bool = True, native: bool = False, hears_all: bool = False
    ) -> None:
        """Without `in_program`, the process is cuptiprof's own, and shares nothing with other ranks.

        With `hears_all`, it listens from before the program's first allocation.
        """
        self._timeout, self._in_program = timeout, in_program
        self.allocations = Allocations(hears_all=hears_all)
        self._native = native  # the program is not Python's, so its threads are known only to the system
        self._turn = threading.Condition()
        self._alone: int | None = None  # the thread that has the GPU to itself
        self._in_driver: set[int] = set()
        self.on_work: Callable[[DriverCall], None] | None = None  # gets each launch and copy that is heard
        self._is_shared = self._has_peers = False
        self._granted: set[int] = set()  # the GPUs that were given access to mapped memory
        self._repeatable: dict[int, bool] = {}  # of each graph that was instantiated meanwhile
        self.start_over()

    def start_over(self) -> None:
        """Call it when a checkpoint is taken."""
        self._made: set[int] = set()
        self.allocations.search_again()
        self.freed = False  # something that the checkpoint covers
        self.active: set[int] = set()  # the threads that have called the driver

    @contextmanager
    def listening(self, subscriber: Subscriber | None, *, writes: bool) -> Iterator[None]:
        """Hears the program's calls inside. Without `writes`, copies and launches go unheard, at their own pace."""
        self.forget_calls()
        with nullcontext(subscriber) if subscriber else closing(Subscriber()) as source:
            source.listen_for(watched(writes=writes), self.on_call)
            try:
                yield
            finally:
                source.listen_for((), self.on_call)

    def forget_calls(self) -> None:
        """Call it when other functions are heard from now on: the return of a call under way may have gone unheard."""
        self._in_driver.clear()
        self.allocations.note_unheard_calls()

    def on_call(self, call: DriverCall) -> None:
        """Takes a call of one of the `watched` functions."""
        role, thread = _roles()[call.function], threading.get_ident()
        if call.succeeded:
            self._note_outcome(role, call)
        with self._turn:
            if not call.entering:
                self._in_driver.discard(thread)
                self._turn.notify_all()
                return
            self._turn.wait_for(lambda: self._alone in (None, thread))
            self._in_driver.add(thread)
            self.active.add(thread)
        if self.on_work and role == "writes":
            self.on_work(call)

    def _note_outcome(self, role: str, call: DriverCall) -> None:
        if role != "writes":
            self.allocations.search_again()
        if role == "allocates":
            is_registered = call.function.startswith("cuMemHostRegister")
            address = call.argument(0) if is_registered or call.function == "cuMemMap" else call.output(0)
            self._made.add(address)
            if call.function.startswith("cuMem"):
                self.allocations.note_allocation(address, is_registered=is_registered)
        elif role == "frees":
            self.allocations.note_free(call.argument(0))
            self.freed |= call.argument(0) not in self._made and call.argument(0) != 0
        elif role == "shares":
            self._is_shared = True
        elif role == "joins":
            self._has_peers = True
        elif role == "surfaces":
            self.allocations.note_surface()
        elif role == "grants":
            self._granted.update(call.devices_granted())
        elif role == "instantiates":
            self._note_graph(call.output(0), call.argument(1))

    def _note_graph(self, executable: int, source: int) -> None:
        self._repeatable[executable] = False
        with suppress(Error):
            self._repeatable[executable] = _UNREPEATABLE_NODES.isdisjoint(graph.node_kinds(source))

    def _can_repeat(self, executable: int, device: Device) -> bool:
        """Of a graph that was made earlier, all that can be told is whether any graph has allocated."""
        if executable in self._repeatable:
            return self._repeatable[executable]
        return not graph.has_allocated(device.ordinal)

    @contextmanager
    def alone(self) -> Iterator[bool]:
        """Inside, other threads wait at their next call. Yields whether those under way have returned in time.

        The garbage collector waits too, since it could free memory that a checkpoint covers.
        """
        thread, collecting = threading.get_ident(), gc.isenabled()
        try:
            gc.disable()
            with self._turn:
                self._alone = thread
                deadline = time.monotonic() + self._timeout
                while not (quiet := self._in_driver <= {thread}) and time.monotonic() < deadline:
                    self._turn.wait(_POLL_SECONDS)
            yield quiet
        finally:
            if collecting:
                gc.enable()
            with self._turn:
                self._alone = None
                self._turn.notify_all()

    def peers(self, device: Device) -> Hazard | None:
        """Why not even one run of a launch may be waited for."""
        return _PEERS if self._has_peers or self._granted - {device.ordinal} else None

    def sharing(self, device: Device) -> Hazard | None:
        """Why a restore could undo what another GPU or process has done, or miss what was done to their memory."""
        is_shared = self._is_shared or (self._in_program and rank_count() > 1)
        return _SHARED if is_shared else self.peers(device)

    def hazard_of_replay(self, launch: LaunchCall, device: Device) -> Hazard | None:
        if not launch.symbol and not self._can_repeat(launch.arguments[0].value, device):
            return _UNREPEATABLE
        return self.sharing(device)

    def other_threads(self) -> list[str]:
        """The names of those that may give the GPU work."""
        return native_threads() if self._native else [each.name for each in other_threads()]


def watched(*, writes: bool) -> set[str]:
    """The driver functions that a `MemoryGuard` must hear."""
    return {name for name, role in _roles().items() if writes or role != "writes"}


def writing() -> set[str]:
    """The driver functions that give the GPU work."""
    return watched(writes=True) - watched(writes=False)


@functools.cache
def _roles() -> dict[str, str]:
    """Of the driver functions that have one."""
    pattern = re.compile("|".join(f"(?P<{role}>cu(?:{start}))" for role, start in _ROLES.items()))
    return {name: str(found.lastgroup) for name in driver_functions() if (found := pattern.match(name))}
