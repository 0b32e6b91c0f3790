"""The PTX that ships with cuptiprof, and the small kernels that it runs for itself."""

from __future__ import annotations

import functools
import struct
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from cuptiprof.gpu.device import Gpu
from cuptiprof.gpu.memory import Buffer
from cuptiprof.gpu.module import Kernel, KernelCall, load_kernel
from cuptiprof.gpu.stream import Stream
from cuptiprof.names.demangle import OWN_PREFIX

MOST_SM_IDS = 1024


@functools.cache
def source(name: str) -> str:
    return Path(import_module("cuptiprof.ptx").__path__[0], f"{name}.ptx").read_text()


def u64(*values: int) -> list[bytes]:
    return [struct.pack("<Q", value) for value in values]


def u32(*values: int) -> list[bytes]:
    return [struct.pack("<I", value) for value in values]


class Kernels:
    """Loads kernels into one context."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def load(self, image: str | bytes, symbol: str, origin: str) -> Kernel:
        return load_kernel(self._gpu.context_id, image.encode() if isinstance(image, str) else image, symbol, origin)

    def helper(self, name: str, blocks: int = 1, threads: int = 1, arguments: list[bytes] | None = None) -> KernelCall:
        kernel = self.load(source("helpers"), OWN_PREFIX + name, "helpers.ptx")
        return KernelCall(kernel, (blocks, 1, 1), (threads, 1, 1), arguments or [])

    def pause(self, seconds: float) -> KernelCall:
        pause = self.helper("pause", arguments=u64(round(seconds * 1e9)))
        pause.kernel.prefer_shared(0)  # or it would wait for an SM to empty, and to divide its memory anew
        return pause

    def sm_ids(self, stream: Stream) -> tuple[int, ...]:
        """The SMs that a stream's blocks land on, by their own `%smid`."""
        with ExitStack() as scope:
            seen = self._gpu.own(Buffer(4 * MOST_SM_IDS), scope)
            seen.fill(0, stream)
            self.helper("census", 16 * self._gpu.device.sm_count, 128, u64(seen.address))(stream)
            self._gpu.wait()
            return tuple(sm for sm, word in enumerate(seen.words()) if word)
