"""Loaded PTX or cubin, and launches of its kernels."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuptiprof.errors import Error, WorkloadError
from cuptiprof.gpu.driver import api, attempt, call, failure
from cuptiprof.gpu.memory import AddressRange
from cuptiprof.gpu.stream import Stream

Shape = tuple[int, int, int]
_NOT_FOUND = 500
_PORTABLE_CLUSTER = 8  # blocks
_SHARED_LIMIT = "MAX_DYNAMIC_SHARED_SIZE_BYTES"


def load_kernel(context_id: int, image: bytes, symbol: str, origin: str) -> Kernel:
    """Loads PTX or a cubin into the current context, which has that id."""
    try:
        module = _module(context_id, image)
    except Error as error:
        raise type(error)(f"{origin} did not load. {error}") from None
    # This also loads the code. Left to the first launch, loading could wait for a running enemy.
    return Kernel(call("cuModuleGetFunction", module, symbol.encode()), symbol)


def find_variable(context_id: int, image: bytes, symbol: str) -> AddressRange | None:
    """A `__device__` variable of an image that has been loaded. None if the compiler did away with it."""
    status, *found = attempt("cuModuleGetGlobal", _module(context_id, image), symbol.encode())
    if status == _NOT_FOUND:
        return None
    if status:
        raise failure("cuModuleGetGlobal", int(status))
    address, size = map(int, found)
    return AddressRange(address, address + size)


@functools.cache
def _module(context_id: int, image: bytes) -> Any:
    """Never unloaded. CUPTI would go on giving its kernels' names to whichever kernels next got their handles."""
    log, option = bytearray(1 << 14), api().CUjit_option
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    try:
        return call("cuModuleLoadDataEx", image + b"\0", len(options), options, [log, len(log)])
    except Error as error:
        text = "\n".join(dict.fromkeys(log.split(b"\0")[0].decode(errors="replace").splitlines()))
        raise type(error)(f"{error}\n{text}".strip()) from None


class Kernel:
    """A loaded kernel."""

    def __init__(self, handle: Any, name: str) -> None:
        self.handle, self.name = handle, name

    def attribute(self, name: str) -> int:
        return int(call("cuFuncGetAttribute", _function_attribute(name), self.handle))

    def prefer_shared(self, percent: int | None) -> None:
        """Asks for that much of an SM's memory to be shared, not L1. A kernel that wants more cannot join it there.

        With None, the driver reserves room for a full SM of the kernel's blocks.
        """
        attribute = _function_attribute("PREFERRED_SHARED_MEMORY_CARVEOUT")
        call("cuFuncSetAttribute", self.handle, attribute, -1 if percent is None else percent)

    def allow_shared(self, size: int) -> None:
        """Lets it be launched with that much dynamic shared memory. The limit is never lowered: launches share it."""
        if size and size > self.attribute(_SHARED_LIMIT):
            call("cuFuncSetAttribute", self.handle, _function_attribute(_SHARED_LIMIT), size)

    def blocks_per_sm(self, threads: int, shared_bytes: int = 0) -> int:
        """How many blocks of this size an SM holds at once."""
        return int(call("cuOccupancyMaxActiveBlocksPerMultiprocessor", self.handle, threads, shared_bytes))


class Grouping(NamedTuple):
    """Which of a grid's blocks must be on the GPU together."""

    cluster: Shape | None = None
    cooperative: bool = False  # all of them


class KernelCall:
    """A kernel with its shape and packed arguments, ready to be launched any number of times."""

    def __init__(
        self,
        kernel: Kernel,
        grid: Shape,
        block: Shape,
        arguments: Sequence[bytes],
        shared_bytes: int = 0,
        grouping: Grouping | None = None,
    ) -> None:
        self.kernel, self.grid, self.block, self.shared_bytes = kernel, grid, block, shared_bytes
        self.arguments = arguments
        self._values = [ctypes.create_string_buffer(value, len(value)) for value in arguments]
        self._pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, self._values))
        self._attributes = _launch_attributes(grouping) if grouping else []
        kernel.allow_shared(shared_bytes)
        if grouping and math.prod(grouping.cluster or ()) > _PORTABLE_CLUSTER:
            call("cuFuncSetAttribute", kernel.handle, _function_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED"), 1)

    @property
    def pointers(self) -> int:
        """The address of its arguments' addresses."""
        return ctypes.addressof(self._pointers) if self._values else 0

    def __call__(self, stream: Stream) -> None:
        pointers = self.pointers
        try:
            if self._attributes:
                call("cuLaunchKernelEx", self._configuration(stream), self.kernel.handle, pointers, 0)
            else:
                shape = (*self.grid, *self.block, self.shared_bytes)
                call("cuLaunchKernel", self.kernel.handle, *shape, stream.handle, pointers, 0)
        except WorkloadError:
            raise
        except Error as error:
            raise WorkloadError(f"{self.kernel.name}<<<{self.grid}, {self.block}>>> did not launch. {error}") from None

    def _configuration(self, stream: Stream) -> Any:
        launch = api().CUlaunchConfig()
        launch.gridDimX, launch.gridDimY, launch.gridDimZ = self.grid
        launch.blockDimX, launch.blockDimY, launch.blockDimZ = self.block
        launch.sharedMemBytes, launch.hStream = self.shared_bytes, stream.handle
        launch.attrs, launch.numAttrs = self._attributes, len(self._attributes)
        return launch


def _launch_attributes(grouping: Grouping) -> list[Any]:
    cluster, cooperative = api().CUlaunchAttribute(), api().CUlaunchAttribute()
    cluster.id = api().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    shape = cluster.value.clusterDim
    shape.x, shape.y, shape.z = grouping.cluster or (1, 1, 1)
    cooperative.id = api().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    cooperative.value.cooperative = 1
    return [cluster] * bool(grouping.cluster) + [cooperative] * grouping.cooperative


def _function_attribute(name: str) -> Any:
    return getattr(api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
