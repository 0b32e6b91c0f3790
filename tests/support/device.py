"""Kernels launched by hand, as a host program would."""

import ctypes
from contextlib import ExitStack

from cuptiprof.gpu.device import Gpu, find_device
from cuptiprof.gpu.driver import call
from cuptiprof.gpu.memory import Buffer
from cuptiprof.gpu.module import KernelCall
from cuptiprof.gpu.stream import Stream
from cuptiprof.workloads.kernels import Kernels, source, u32, u64


class Host(ExitStack):
    """A context, a stream and a zeroed buffer."""

    def __init__(self, size):
        super().__init__()
        self.gpu = Gpu(find_device(None), timeout=30)
        self.callback(self.gpu.close)
        self.stream = self.gpu.own(Stream(self.gpu), self)
        self.buffer = self.gpu.own(Buffer(size), self)
        self.buffer.fill(0, self.stream)
        self.kernels = Kernels(self.gpu)
        self._kernels = {name: self.kernels.load(source(name), name, name) for name in ("stream", "increment")}

    def launch(self, name, size, stream=None, blocks=264, reps=1):
        arguments = [*u64(self.buffer.address, size), *u32(reps)]
        KernelCall(self._kernels[name], (blocks, 1, 1), (512, 1, 1), arguments)(stream or self.stream)

    def read(self, size, stream=None, **shape):
        self.launch("stream", size, stream, **shape)

    def first_word(self):
        self.gpu.wait()
        word = ctypes.c_uint32()
        call("cuMemcpyDtoH", ctypes.addressof(word), self.buffer.address, 4)
        return word.value
