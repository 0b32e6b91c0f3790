"""A GPU and its context, borrowed from the host program for as long as a measurement lasts."""

from __future__ import annotations

import functools
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from cuptiprof.deadline import Deadline
from cuptiprof.errors import InputError, UnavailableError, WorkloadError
from cuptiprof.gpu import driver
from cuptiprof.gpu.driver import api, call, release

FETCH_GRANULARITY = "CU_LIMIT_MAX_L2_FETCH_GRANULARITY"
PERSISTING_L2 = "CU_LIMIT_PERSISTING_L2_CACHE_SIZE"
_WINDOW_MARGIN = 1 << 20
_MOMENT_SECONDS = 0.25
_SPIN_SECONDS = 0.005  # poll without sleeping for this long: most replays are over by then


class Closable(Protocol):
    """Anything that holds a driver's or CUPTI's resource."""

    def close(self) -> None: ...


Owned = TypeVar("Owned", bound=Closable)


@dataclass(frozen=True)
class Device:
    """What the driver says about one GPU."""

    ordinal: int
    name: str
    uuid: str
    capability: tuple[int, int]
    cuda_version: int  # the newest CUDA that the driver supports: 13000 is 13.0
    memory_bytes: int
    l2_bytes: int
    sm_count: int
    threads_per_sm: int
    shared_bytes_per_block: int
    shared_bytes_per_sm: int
    max_window_bytes: int
    max_persisting_bytes: int
    under_mps: bool
    clock_hz: int  # the SMs' highest
    dram_bytes_per_second: int  # its peak

    @property
    def cuda_release(self) -> str:
        """Such as 13.0."""
        return f"{self.cuda_version // 1000}.{self.cuda_version % 1000 // 10}"

    @property
    def architecture(self) -> int:
        """90 for sm_90."""
        major, minor = self.capability
        return 10 * major + minor


@functools.cache
def device_count() -> int:
    """Starts the driver."""
    call("cuInit", 0)
    return int(call("cuDeviceGetCount"))


def device_attribute(ordinal: int, name: str) -> int:
    key = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", key, ordinal))


def largest_window(ordinal: int) -> int:
    """In bytes. The driver accepts an access-policy window of the size that it states, but that one has no effect."""
    return max(device_attribute(ordinal, "MAX_ACCESS_POLICY_WINDOW_SIZE") - _WINDOW_MARGIN, 0)


def context_id(context: object) -> int:
    """Unlike its handle, it is never used twice."""
    return int(call("cuCtxGetId", context))


def current_context() -> int:
    """That of the calling thread, or 0. It does not start the driver."""
    status, context = driver.attempt("cuCtxGetCurrent")
    return 0 if status else int(context)


def current_ordinal() -> int:
    return int(call("cuCtxGetDevice"))


def in_partition() -> bool:
    """Whether the current context is a green one, with only some of its GPU's SMs."""
    kind = api().CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    status, resource = driver.attempt("cuCtxGetDevResource", call("cuCtxGetCurrent"), kind)
    return not status and resource.sm.smCount < device_attribute(current_ordinal(), "MULTIPROCESSOR_COUNT")


def find_device(ordinal: int | None) -> Device:
    """The GPU with that number among the visible ones; by default the current context's, else the first."""
    count = device_count()
    if ordinal is None:
        ordinal = current_ordinal() if current_context() else 0
    if not 0 <= ordinal < count:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        within = "" if visible is None else f" within CUDA_VISIBLE_DEVICES={visible!r}"
        raise InputError(f"There is no device {ordinal}: choose from 0 to {count - 1}{within}.")
    attribute = functools.partial(device_attribute, ordinal)
    return Device(
        ordinal=ordinal,
        name=call("cuDeviceGetName", 128, ordinal).split(b"\0")[0].decode(),
        uuid=str(uuid.UUID(bytes=bytes(call("cuDeviceGetUuid", ordinal).bytes))),
        capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        cuda_version=call("cuDriverGetVersion"),
        memory_bytes=call("cuDeviceTotalMem", ordinal),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        threads_per_sm=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        shared_bytes_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        shared_bytes_per_sm=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        max_window_bytes=largest_window(ordinal),
        max_persisting_bytes=attribute("MAX_PERSISTING_L2_CACHE_SIZE"),
        under_mps=bool(attribute("MPS_ENABLED")),
        clock_hz=1000 * attribute("CLOCK_RATE"),
        dram_bytes_per_second=2 * 1000 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") // 8,
    )


@functools.cache
def _primary_context(ordinal: int) -> Any:
    """Retained for good, as the CUDA runtime does: making it again would cost every profile 0.4 s."""
    return call("cuDevicePrimaryCtxRetain", ordinal)


class Gpu:
    """The context that work runs in: the current one if it is on this device, else the primary one."""

    def __init__(self, device: Device, timeout: float) -> None:
        self.device = device
        self.timeout = timeout
        self.busy = False  # a kernel was left running, so anything that waits for the GPU would hang
        self.hosted = False  # the host program's own GPU code has run while this context was current
        self.on_overdue: Callable[[], object] | None = None  # if set, a wait calls it once in place of timing out
        self._process = os.getpid()
        self._deferred: list[Callable[[], object]] = []
        self._previous = call("cuCtxGetCurrent")
        borrowed = int(self._previous) and current_ordinal() == device.ordinal
        self.context = self._previous if borrowed else _primary_context(device.ordinal)
        self.context_id = context_id(self.context)
        with ExitStack() as undo:
            call("cuCtxSetCurrent", self.context)
            undo.callback(self._leave)
            self._drained = call("cuEventCreate", api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
            undo.pop_all()

    @property
    def forked(self) -> bool:
        """Whether this is a forked child. It shares its parent's channel to the GPU, so its clean-up would end both."""
        return os.getpid() != self._process

    def _require_parent(self) -> None:
        if self.forked:
            raise UnavailableError(
                "A forked process cannot go on with its parent's measurement. End it inside the range."
            )

    def close(self) -> None:
        if not self.forked:
            self.free("cuEventDestroy", self._drained)
            self._leave()

    def _leave(self) -> None:
        # A framework that first ran in here believes that it made the context current, and will not do so again.
        if int(self._previous) or not self.hosted:
            release("cuCtxSetCurrent", self._previous)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes the context current inside, for a callback whose thread may have another, or none."""
        self._require_parent()
        call("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            release("cuCtxPopCurrent")

    def when_idle(self, clean_up: Callable[[], object]) -> None:
        """Cleans up now, or in `recover` if that would wait for a kernel that is still running."""
        if self.forked:
            return
        if self.busy:
            self._deferred.append(clean_up)
        else:
            clean_up()

    def free(self, name: str, *args: Any) -> None:
        self.when_idle(lambda: release(name, *args))

    def recover(self, seconds: float) -> bool:
        """Finishes the clean-up that a running kernel put off, if the kernel ends within `seconds`."""
        if self.forked:
            return False
        self.settle(seconds)
        if not self.busy:
            release("cuCtxPushCurrent", self.context)
            while self._deferred:
                self._deferred.pop(0)()
            release("cuCtxPopCurrent")
        return not self.busy

    @property
    def untidy(self) -> bool:
        return bool(self._deferred)

    def catch_up(self) -> None:
        """Call it before new work that follows a time-out or an interrupt."""
        if self.untidy and not self.recover(self.timeout):
            raise UnavailableError("A kernel that timed out earlier is still running. Wait for it, or end the process.")

    def wait(self, meanwhile: Callable[[], bool] | None = None) -> None:
        """Waits for all streams. It polls, because a kernel cannot be killed and a blocked call never returns.

        `meanwhile` is called between polls, and returns True if it has queued more work.
        """
        self._require_parent()
        call("cuCtxRecordEvent", self.context, self._drained)
        started, deadline, is_overdue = time.monotonic(), Deadline(self.timeout), False
        self.busy = True
        while (status := int(driver.attempt("cuEventQuery", self._drained)[0])) == driver.NOT_READY:
            if not is_overdue and deadline.has_passed():
                if not self.on_overdue:
                    raise WorkloadError(
                        f"The work did not finish within the time-out of {self.timeout:g} s.\n"
                        "Raise --timeout (timeout= in Python), or give it less to do."
                    )
                is_overdue = True
                self.on_overdue()
            if meanwhile is None:
                if (waited := time.monotonic() - started) > _SPIN_SECONDS:
                    time.sleep(min(waited / 50, 0.01))
            elif meanwhile():
                call("cuCtxRecordEvent", self.context, self._drained)
        self.busy = False
        if status:
            raise driver.failure("cuEventQuery", status)

    def patience(self, error: BaseException) -> float:
        """How long running work may take to end after an error. After a time-out or an interrupt, only a moment."""
        return self.timeout if isinstance(error, Exception) and not self.busy else _MOMENT_SECONDS

    def settle(self, seconds: float) -> None:
        """Gives running work time to end, so that clean-up can be complete."""
        if self.forked:
            return
        deadline = time.monotonic() + seconds
        self.busy = not driver.attempt("cuCtxRecordEvent", self.context, self._drained)[0]
        while self.busy:
            self.busy = driver.attempt("cuEventQuery", self._drained)[0] == driver.NOT_READY
            if time.monotonic() > deadline:
                break
            time.sleep(0.0002)

    def raise_fault(self) -> None:
        """Raises the driver's own error if a kernel has faulted."""
        if (status := int(driver.attempt("cuCtxRecordEvent", self.context, self._drained)[0])) in driver.FAULTS:
            raise driver.failure("cuCtxRecordEvent", status) from None

    def queue_behind_all(self, stream: Any) -> None:
        """Makes a stream's next work wait for everything queued so far, without making the host wait."""
        call("cuCtxRecordEvent", self.context, self._drained)
        call("cuStreamWaitEvent", stream, self._drained, 0)

    def own(self, resource: Owned, scope: ExitStack) -> Owned:
        """Closes a resource with a scope, but never while that would wait for a kernel left running."""
        scope.callback(self.when_idle, resource.close)
        return resource

    def limit(self, name: str) -> int:
        return int(call("cuCtxGetLimit", getattr(api().CUlimit, name)))

    @contextmanager
    def limited(self, name: str, value: int) -> Iterator[int]:
        """Sets a context limit and puts it back afterwards. Yields what the driver granted."""
        key, before = getattr(api().CUlimit, name), self.limit(name)
        call("cuCtxSetLimit", key, value)
        try:
            yield self.limit(name)
        finally:
            self.free("cuCtxSetLimit", key, before)

    def demote_persisting_lines(self) -> None:
        """Makes persisting L2 lines ordinary ones, which later reads can evict."""
        if self.device.max_persisting_bytes:
            release("cuCtxResetPersistingL2Cache")  # unsupported where there is no set-aside, as under MIG

    def free_bytes(self) -> int:
        return int(call("cuMemGetInfo")[0])
