"""What the rest of a program does to the memory that a checkpoint covers.

A restore puts back all of a context's device memory and pinned host memory, whoever has written it since. It reaches
no other GPU or process, and it kills the context if an allocation has gone.
"""

from __future__ import annotations

import functools
import gc
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import NamedTuple

from cuptiprof.cupti.callbacks import DriverCall, Subscriber, driver_functions
from cuptiprof.engine.restore.threads import asks_before_filling, may_be_filling, native_threads, other_threads
from cuptiprof.errors import Error, some
from cuptiprof.gpu import graph
from cuptiprof.gpu.device import Device

# Driver functions, by the start of their names.
_ROLES = {
    "pins": r"Mem(HostAlloc|AllocHost|HostRegister)",
    "allocates": r"Mem(Alloc|Map$)|(Mipmapped)?Array(3D)?Create|ModuleLoad|LibraryLoad",
    "frees": r"Mem(Free|Unmap|HostUnregister)|(Mipmapped)?ArrayDestroy|ModuleUnload|LibraryUnload",
    "shares": r"Ipc(Get|Open)MemHandle|CtxEnablePeerAccess|Multicast(Create|Bind)|ImportExternalMemory"
    r"|Mem(Pool)?(ExportTo|ImportFrom)ShareableHandle|MemGetHandleForAddressRange",
    "grants": r"MemSetAccess",
    "instantiates": r"GraphInstantiate",
    # A loader asks whether memory is pinned just before it fills some.
    "writes": r"Memcpy|Memset|Launch(Kernel|Coop)|GraphLaunch|Stream(WriteValue|BatchMemOp)|PointerGetAttribute",
}
_SCALAR_BYTES = 64  # frameworks pin this little to read one value back, and no other thread writes it
_UNREPEATABLE_NODES = {"MEM_ALLOC", "MEM_FREE", "HOST", "EXT_SEMAS_SIGNAL", "EXT_SEMAS_WAIT"}
SAFE_WITHOUT_RESTORE = 'A range outside replays(), with set="one-pass", runs the work once and restores nothing.'
_SHARED = "the program shares GPU memory with another GPU or process, whose writes a restore would not match"
_PINNED = "the program has pinned host memory that another thread may fill, and a restore would undo"
_POLL_SECONDS = 0.001
_RANK_COUNTS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")


def rank_count() -> int:
    """How many processes this one may exchange GPU data with, itself included."""
    counts = [int(os.environ[name]) for name in _RANK_COUNTS if os.environ.get(name, "").isdecimal()]
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        counts.append(distributed.get_world_size())
    return max(counts, default=1)


class Hazard(NamedTuple):
    """Why work cannot be measured now. The detail may differ from one moment to the next."""

    reason: str
    detail: str = ""
    of_replay: bool = False  # so work that runs once could be

    def __str__(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


class MemoryGuard:
    """Hears the program's driver calls, and can make those of other threads wait."""

    def __init__(self, timeout: float, *, in_program: bool = True, native: bool = False) -> None:
        """Without `in_program`, the process is cuptiprof's own, and shares nothing with other ranks."""
        self._timeout, self._in_program = timeout, in_program
        self._native = native  # the program is not Python's, so its threads are known only to the system
        self._turn = threading.Condition()
        self._alone: int | None = None  # the thread that has the GPU to itself
        self._in_driver: set[int] = set()
        self._held: set[int] = set()  # the threads that wait for their turn
        self.pinned_earlier = 0  # bytes that the program is known to have pinned before anything was heard
        self._pinned: set[int] = set()  # addresses
        self._shared = False
        self._granted: set[int] = set()  # the GPUs that were given access to mapped memory
        self._repeatable: dict[int, bool] = {}  # of each graph that was instantiated meanwhile
        self.start_over()

    def start_over(self) -> None:
        """Call it when a checkpoint is taken."""
        self._made: set[int] = set()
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
            self._held.add(thread)
            self._turn.wait_for(lambda: self._alone in (None, thread))
            self._held.discard(thread)
            self._in_driver.add(thread)
            self.active.add(thread)

    def _note_outcome(self, role: str, call: DriverCall) -> None:
        if role in ("pins", "allocates"):
            names_its_address = call.function.startswith(("cuMemMap", "cuMemHostRegister"))
            address = call.argument(0) if names_its_address else call.output(0)
            self._made.add(address)
            if role == "pins" and call.argument(1) > _SCALAR_BYTES:
                self._pinned.add(address)
        elif role == "frees":
            self._pinned.discard(call.argument(0))
            self.freed |= call.argument(0) not in self._made and call.argument(0) != 0
        elif role == "shares":
            self._shared = True
        elif role == "grants":
            self._granted.update(call.devices_granted())
        elif role == "instantiates":
            self._note_graph(call.output(0), call.argument(1))

    def _note_graph(self, executable: int, source: int) -> None:
        self._repeatable[executable] = False
        with suppress(Error):
            self._repeatable[executable] = _UNREPEATABLE_NODES.isdisjoint(graph.node_kinds(source))

    def can_repeat(self, executable: int, device: Device) -> bool:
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
                while not (quiet := self._others_stand_still(thread)) and time.monotonic() < deadline:
                    self._turn.wait(_POLL_SECONDS)
            yield quiet
        finally:
            if collecting:
                gc.enable()
            with self._turn:
                self._alone = None
                self._turn.notify_all()

    def _others_stand_still(self, thread: int) -> bool:
        loaders = (each for each in other_threads() if asks_before_filling(each) and each.ident not in self._held)
        return self._in_driver <= {thread} and not any(map(may_be_filling, loaders))

    def hazard(self, device: Device, *, alone: bool = False) -> Hazard | None:
        """Why a restore could now undo what it must not, or miss what it must undo.

        Pass `alone` if one `alone()` block holds everything from the checkpoint to its last restore.
        """
        if self._shared or self._granted - {device.ordinal} or (self._in_program and rank_count() > 1):
            return Hazard(_SHARED, of_replay=True)
        if not self._pinned and self.pinned_earlier <= _SCALAR_BYTES:
            return None
        names = self.other_threads(alone=alone)
        return Hazard(_PINNED, some(names, 3), of_replay=True) if names else None

    def other_threads(self, *, alone: bool = False) -> list[str]:
        """The names of those that may be running. With `alone`, not of those that `alone()` holds off."""
        if self._native:
            return native_threads()
        return [each.name for each in other_threads() if not (alone and asks_before_filling(each))]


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
