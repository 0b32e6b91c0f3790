"""The benchmarks' work, launched with cuda-python alone. As a script it is ncu's target: python work.py RANGES"""

import ctypes
import importlib.util
import sys
from pathlib import Path

from cuda.bindings import driver

METRICS = (
    "lts__t_sectors_srcunit_tex_op_read.sum",
    "lts__t_sectors_srcunit_tex_op_read_lookup_hit.sum",
    "dram__sectors_read.sum",
)  # two passes
SIZE = 16 << 20


def call(name, *args):
    status, *outputs = getattr(driver, name)(*args)
    assert not status, (name, status)
    return outputs[0] if outputs else None


class Work:
    """The built-in `stream` kernel over a buffer of its own."""

    def __init__(self, size=SIZE):
        call("cuInit", 0)
        self.context = call("cuDevicePrimaryCtxRetain", 0)
        call("cuCtxSetCurrent", self.context)
        package = Path(importlib.util.find_spec("cuptiprof").origin).parent
        ptx = next(path for folder in (package, package.parent) if (path := folder / "ptx/stream.ptx").exists())
        self._kernel = call("cuModuleGetFunction", call("cuModuleLoadData", ptx.read_bytes() + b"\0"), b"stream")
        self.stream, self.address = call("cuStreamCreate", 1), int(call("cuMemAlloc", size))
        self._blocks = 2 * self.attribute("MULTIPROCESSOR_COUNT")
        self._arguments = (self.address, size, 1), (ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint32)

    def attribute(self, name):
        return call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), 0)

    def __call__(self):
        call("cuLaunchKernel", self._kernel, self._blocks, 1, 1, 512, 1, 1, 0, self.stream, self._arguments, 0)


if __name__ == "__main__":
    work = Work()
    for _ in range(int(sys.argv[1])):
        call("cuProfilerStart")
        work()
        call("cuProfilerStop")
    call("cuCtxSynchronize")
