"""The heap of the kernels' own malloc. The driver makes it only when a kernel that needs it is about to run."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from cuptiprof.errors import Error
from cuptiprof.gpu.driver import api, attempt, call, release
from cuptiprof.gpu.module import Kernel


def has_heap() -> bool:
    """Whether the current context has one, in which case its size can no longer be set."""
    limit = api().CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE
    return bool(attempt("cuCtxSetLimit", limit, call("cuCtxGetLimit", limit))[0])


def make_heap_if_needed(kernel: Kernel, shape: Sequence[int], pointers: int, extra: int) -> None:
    """Has the driver get ready for a launch without making it, through a graph that never runs."""
    if has_heap():
        return
    node = api().CUDA_KERNEL_NODE_PARAMS()
    node.func, node.kernelParams, node.extra = kernel.handle, pointers, extra
    node.gridDimX, node.gridDimY, node.gridDimZ, node.blockDimX, node.blockDimY, node.blockDimZ = shape
    graph = call("cuGraphCreate", 0)
    try:
        with suppress(Error):  # the launch may be one that the driver turns down
            call("cuGraphAddKernelNode", graph, None, 0, node)
            release("cuGraphExecDestroy", call("cuGraphInstantiate", graph, 0))
    finally:
        release("cuGraphDestroy", graph)
