"""Opens a kernel file of any kind."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace

from cuptiprof import files, limits
from cuptiprof.binaries.cubin import ELF_MAGIC, is_cubin, read_cubin
from cuptiprof.binaries.ptx import read_ptx
from cuptiprof.binaries.signature import Program, Signature
from cuptiprof.binaries.source import SUFFIXES, Compiler
from cuptiprof.errors import InputError, WorkloadError
from cuptiprof.gpu.device import Device

# The first CUDA release, and its driver, to understand each PTX version.
_PTX_RELEASES = {
    (8, 0): (12000, 525), (8, 1): (12010, 530), (8, 2): (12020, 535), (8, 3): (12030, 545), (8, 4): (12040, 550),
    (8, 5): (12050, 555), (8, 6): (12070, 565), (8, 7): (12080, 570), (8, 8): (12090, 575), (9, 0): (13000, 580),
    (9, 1): (13010, 590),
}  # fmt: skip


@dataclass
class Programs:
    """Kernel files, each read once. `device` is None where there is no GPU to check them against."""

    device: Device | None
    compiler: Compiler
    _opened: dict[tuple[str, str | None], Program] = field(default_factory=dict)
    _said: set[str] = field(default_factory=set)

    def find(self, path: str, name: str | None) -> tuple[Program, Signature]:
        program = self._open(path)
        if name and path.endswith(SUFFIXES) and not program.matching(name):
            try:  # a template or a static kernel is compiled only when asked for
                program = self._open(path, name)
            except WorkloadError:
                if "<" in name:
                    raise
            else:
                name = None
        if self.device:
            check_against(program, self.device)
        return program, program.find(name)

    def warn(self, message: str) -> None:
        """Once, however many sweep points there are."""
        if message not in self._said:
            self._said.add(message)
            logging.getLogger("cuptiprof").warning("%s", message)

    def _open(self, path: str, kernel: str | None = None) -> Program:
        if (path, kernel) not in self._opened:
            self._opened[path, kernel] = self._read(path, kernel)
        return self._opened[path, kernel]

    def _read(self, path: str, kernel: str | None) -> Program:
        image = files.read_bytes(path, limits.KERNEL_FILE_BYTES)
        if is_cubin(image):
            return read_cubin(image, path)
        if image.startswith(ELF_MAGIC):
            raise InputError(
                f"{path} is a native executable or library, and cuptiprof runs kernels and Python programs only.\n"
                "Give it the kernel (`nvcc -ptx kernel.cu`), or profile the executable with ncu."
            )
        if path.endswith(".py"):
            raise InputError(f"{path} is a Python program. Profile it with `cuptiprof run {path}`.")
        if not path.endswith(SUFFIXES):
            return read_ptx(files.decode(image), path)
        ptx, cubin, symbol = self.compiler.compile(files.decode(image), path, kernel)
        program = read_ptx(files.decode(ptx), path)
        program = replace(program, kernels=tuple(program.matching(symbol)))
        # PTX is preferred, since an enemy's loads can be tagged in it. But NVRTC may be newer than the driver.
        too_new = self.device and program.ptx_version and _release(*program.ptx_version)[0] > self.device.cuda_version
        return Program(path, cubin, program.kernels, variables=program.variables) if too_new else program


def _release(major: int, minor: int) -> tuple[int, int | None]:
    return _PTX_RELEASES.get((major, minor), ((major + 4) * 1000 + minor * 10, None))


def check_against(program: Program, device: Device) -> None:
    if program.ptx_version is None or program.ptx_target is None:
        return
    major, minor = program.ptx_version
    cuda, driver = _release(major, minor)
    if cuda > device.cuda_version:
        needed = f"CUDA {_dotted(cuda)}" + (f" (driver {driver})" if driver else "")
        raise InputError(
            f"{program.origin} is PTX {major}.{minor}, which needs a driver for {needed}; this one is for CUDA "
            f"{_dotted(device.cuda_version)}.\nUpdate the driver, build with an older toolkit, or give a cubin."
        )
    check_target(program, device.architecture)


def check_target(program: Program, own: int) -> None:
    """PTX runs on its target and on all later ones; a cubin only within its own generation."""
    target = program.ptx_target or program.cubin_target
    if target and (target > own or (program.cubin_target and target // 10 != own // 10)):
        raise InputError(
            f"{program.origin} is for sm_{target}, and this GPU is sm_{own}. Build it with `-arch=sm_{own}`."
        )


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"
