"""When each kernel and copy ran, from cupti-python's activity records."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from cuptiprof.cupti import abi
from cuptiprof.cupti.library import binding_major, library
from cuptiprof.errors import UnavailableError

_KINDS = ("CONCURRENT_KERNEL", "MEMCPY", "MEMSET")
_BUFFER_BYTES = 1 << 18
# Launched by each pop, and never recorded within a range. CUPTI unloads it, and gives its name to a later kernel.
_CUPTIS_OWN = "WaitNs"


class Activity(NamedTuple):
    """When one kernel, copy or fill ran."""

    order: int  # of the API call that launched it
    start: int
    end: int
    name: str
    stream: int | None = None  # None for a graph's nodes, which run on streams of the driver's choice
    context: int | None = None  # CUPTI's id for it; None for a copy or a fill, which needs no SM
    on_this_gpu: bool = True
    shared_bytes: int | None = None  # of an SM's memory that was set aside as shared, where it was asked for
    registers: int | None = None  # that each thread was launched with, likewise


def binding() -> Any:
    """cupti-python. Importing it takes over 0.1 s, and loads no CUDA library."""
    from cupti import cupti

    return cupti


def obstacle() -> str | None:
    """Why activity records cannot be used now, if they cannot."""
    if getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False):
        return "torch.profiler owns CUPTI's activity records"
    if getattr(getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None), "profile_session", None):
        return "jax.profiler owns CUPTI's activity records"
    if binding_major() not in (None, library().major):
        return f"cupti-python is for CUDA {binding_major()}, and this process has CUPTI {library().version}"
    try:
        binding()
    except ImportError as error:
        return f"cupti-python does not import ({error})"
    return None


class Tracer:
    """Records kernels, copies and fills, from construction until `close`.

    Bookkeeping kernels, whose names start with `prefix`, are recorded by name and order alone.
    """

    def __init__(self, context: int, prefix: str) -> None:
        self._cupti, self._context, self._prefix = binding(), context, prefix
        self._records: list[Activity] = []
        self._kinds = [getattr(self._cupti.ActivityKind, name) for name in _KINDS]
        self._names = dict(zip(map(int, self._kinds), (None, "memcpy", "memset"), strict=True))
        self._pauses = 0
        self._process = os.getpid()
        self._with_resources = False
        _use_wall_clock()
        try:
            self._device = self._cupti.get_device_id(context)
            self.own_context = int(self._cupti.get_context_id(context))
            self._cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._receive)
            for kind in self._kinds:
                self._cupti.activity_enable(kind)
        except Exception as error:
            self.close()
            raise UnavailableError(f"CUPTI's activity records did not start ({error})") from None

    def close(self) -> None:
        for kind in self._kinds:
            with suppress(Exception):
                self._cupti.activity_disable(kind)
        with suppress(Exception):
            self._cupti.activity_flush_all(1)  # leave no buffer of ours for the next tool to be handed

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves out the kernels launched inside, since a record costs 0.1 ms in Python.

        `take` the records before launching a program's work in it: a graph would overwrite its last traced times.
        """
        if not self._pauses:
            self._call("activity_disable", self._kinds[0])
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses and os.getpid() == self._process:
                self._call("activity_enable", self._kinds[0])

    def context_id(self, context: int) -> int:
        return int(self._call("get_context_id", context))

    def stream_id(self, stream: int) -> int:
        return int(self._call("get_stream_id_ex", self._context, stream, 0))

    def take(self, *, with_resources: bool = False) -> list[Activity]:
        """All that has run since the last call, in launch order. The GPU must be idle."""
        self._with_resources = with_resources
        self._call("activity_flush_all", 1)
        records, self._records = self._records, []
        return sorted(records, key=lambda each: each[:2])

    def _call(self, name: str, *args: int) -> Any:
        try:
            return getattr(self._cupti, name)(*args)
        except self._cupti.cuptiError as error:
            raise UnavailableError(
                f"CUPTI's activity records failed. Is another tool tracing?\n({name}: {error})"
            ) from None

    def _receive(self, records: list[Any]) -> None:
        # Each attribute costs microseconds, so read few.
        for record in records:
            kind = int(record.kind)
            if kind not in self._names:
                continue
            name = self._names[kind] or record.name
            if name == _CUPTIS_OWN:
                name = ""
            if name.startswith(self._prefix):
                self._records.append(Activity(record.correlation_id, record.start, 0, name))
            else:
                self._records.append(self._activity(record, name, is_kernel=not self._names[kind]))

    def _activity(self, record: Any, name: str, *, is_kernel: bool) -> Activity:
        context = record.context_id
        return Activity(
            order=record.correlation_id,
            start=record.start,
            end=record.end,
            name=name,
            stream=None if record.graph_id else record.stream_id,
            context=context if is_kernel else None,
            on_this_gpu=context == self.own_context or record.device_id == self._device,
            shared_bytes=record.shared_memory_executed if is_kernel and self._with_resources else None,
            registers=record.registers_per_thread if is_kernel and self._with_resources else None,
        )


def _use_wall_clock() -> None:
    """torch.profiler leaves CUPTI's clock set to CPU ticks. This is CUPTI's default, nanoseconds since 1970."""
    with suppress(OSError, AttributeError):
        now = ctypes.CDLL("libstdc++.so.6")["_ZNSt6chrono3_V212system_clock3nowEv"]  # needs no GIL
        abi.status_of("cuptiActivityRegisterTimestampCallback", now)
