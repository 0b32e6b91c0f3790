"""Streams, their access-policy windows, and timing events."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuptiprof.gpu.device import Gpu
from cuptiprof.gpu.driver import api, call, release
from cuptiprof.gpu.partition import Partition


class Placing(NamedTuple):
    """Where a stream's kernels run, and whether they get SMs before those of other streams."""

    partition: Partition | None
    urgent: bool


class Stream:
    """A CUDA stream. `int()` gives its handle, and it follows the `__cuda_stream__` protocol."""

    def __init__(self, gpu: Gpu, partition: Partition | None = None, *, urgent: bool = False) -> None:
        self._gpu, self.partition = gpu, partition
        flags = api().CUstream_flags.CU_STREAM_NON_BLOCKING.value
        priority = -1 if urgent else 0
        if partition:
            self.handle: Any = call("cuGreenCtxStreamCreate", partition.context, flags, priority)
        else:
            self.handle = call("cuStreamCreateWithPriority", flags, priority)

    def __int__(self) -> int:
        return int(self.handle)

    __index__ = __int__

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)

    def close(self) -> None:
        release("cuStreamDestroy", self.handle)

    @property
    def sm_count(self) -> int:
        return self.partition.sm_count if self.partition else self.gpu_sm_count

    @property
    def ordinal(self) -> int:
        return self._gpu.device.ordinal

    @property
    def gpu_sm_count(self) -> int:
        return self._gpu.device.sm_count

    def wait_for(self, address: int, value: int = 1) -> None:
        """Holds later work until the word at `address` reaches `value`. There is no time-out: see `Gate`."""
        call("cuStreamWaitValue32", self.handle, address, value, 0)

    def write(self, address: int, value: int = 1) -> None:
        """Stores a word once earlier work has finished."""
        call("cuStreamWriteValue32", self.handle, address, value, 0)

    def set_window(self, address: int, size: int, *, persisting: bool = False, share: float = 1.0) -> None:
        set_window(self.handle, address, size, persisting=persisting, share=share)

    def window_bytes(self) -> int:
        return window_bytes(self.handle)


def set_window(stream: Any, address: int, size: int, *, persisting: bool = False, share: float = 1.0) -> None:
    """Gives the accesses of a stream's later launches to a span of memory an L2 policy. A size of 0 removes it."""
    value, policy = api().CUstreamAttrValue(), api().CUaccessProperty
    window = value.accessPolicyWindow
    window.base_ptr, window.num_bytes, window.hitRatio = address, size, share
    window.hitProp = policy.CU_ACCESS_PROPERTY_PERSISTING if persisting else policy.CU_ACCESS_PROPERTY_NORMAL
    window.missProp = policy.CU_ACCESS_PROPERTY_STREAMING if persisting else policy.CU_ACCESS_PROPERTY_NORMAL
    call("cuStreamSetAttribute", stream, _window_attribute(), value)


def window_bytes(stream: Any) -> int:
    return int(call("cuStreamGetAttribute", stream, _window_attribute()).accessPolicyWindow.num_bytes)


def lasting_streams(gpu: Gpu, layout: Sequence[Placing]) -> list[Stream]:
    """Streams for a program's own code. They are used again, and never destroyed.

    A framework remembers them: PyTorch records an event on one when it frees a tensor that was used there.
    """
    streams = _lasting(gpu.context_id, tuple(layout))
    streams += [Stream(gpu, each.partition, urgent=each.urgent) for each in layout[len(streams) :]]
    for stream in streams:
        if stream.window_bytes():
            stream.set_window(0, 0)
    return streams


@functools.cache
def _lasting(context_id: int, layout: tuple[Placing, ...]) -> list[Stream]:
    return []


def _window_attribute() -> Any:
    return api().CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW


class Event:
    """A point in a stream, with the time at which the GPU passed it."""

    def __init__(self, *, timing: bool = True) -> None:
        self._handle = call("cuEventCreate", 0 if timing else api().CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def close(self) -> None:
        release("cuEventDestroy", self._handle)

    def record(self, stream: Stream) -> None:
        call("cuEventRecord", self._handle, stream.handle)

    def hold(self, stream: Stream) -> None:
        """Makes a stream's later work wait for this event."""
        call("cuStreamWaitEvent", stream.handle, self._handle, 0)

    def nanoseconds_since(self, earlier: Event) -> int:
        return round(float(call("cuEventElapsedTime", earlier._handle, self._handle)) * 1e6)
