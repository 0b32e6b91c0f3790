"""Launches one workload once, with no profiler of ours, for ncu to measure."""

import sys
from contextlib import ExitStack

from cuptiprof.gpu.device import Gpu, find_device
from cuptiprof.gpu.stream import Stream
from cuptiprof.workloads.buffers import Buffers
from cuptiprof.workloads.kernels import Kernels
from cuptiprof.workloads.points import Workloads
from cuptiprof.workloads.runnable import RunnableBuilder

gpu = Gpu(find_device(None), timeout=60)
with ExitStack() as scope:
    stream = Stream(gpu)
    [(_, [spec])] = Workloads(sys.argv[1]).points(gpu.device)
    buffers = Buffers(gpu, stream, [spec], scope, restore=False)
    RunnableBuilder(gpu, Kernels(gpu), buffers, scope).build(spec, stream).launch(stream)
    gpu.wait()
