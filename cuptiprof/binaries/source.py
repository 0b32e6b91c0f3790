"""Kernels in `.cu` files."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from cuptiprof.binaries.ptx import without_comments
from cuptiprof.errors import InputError, WorkloadError, shown
from cuptiprof.gpu.nvrtc import Compiled, compile_source

SUFFIXES = (".cu", ".cuh")
_WHEEL_FOLDERS = ("nvidia/cu13/include", "nvidia/cuda_runtime/include", "nvidia/cuda_cccl/include")
_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long"}
_INTEGERS = "#pragma once\n" + "".join(
    f"{scope} typedef signed {kind} int{bits}_t; typedef unsigned {kind} uint{bits}_t; {end}\n"
    for scope, end in (("", "typedef unsigned long uintptr_t;"), ("namespace std {", "using ::size_t; }"))
    for bits, kind in _WIDTHS.items()
)
# NVRTC has no host headers, and declares by itself what kernels use from these.
_HEADERS = {
    **dict.fromkeys(("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h"), ""),
    **{name: "" for stem in ("assert", "math", "stddef", "stdio", "stdlib") for name in (f"{stem}.h", f"c{stem}")},
    "stdint.h": _INTEGERS,
    "cstdint": "#include <stdint.h>\n",
}


@dataclass(frozen=True)
class Compiler:
    """NVRTC with one target, and the user's include folders and macros."""

    capability: int  # 90 for sm_90
    include: Sequence[str] = ()
    define: Sequence[str] = ()
    line_info: bool = False

    def __post_init__(self) -> None:
        for folder in self.include:
            if not os.path.isdir(os.path.expanduser(folder)):
                raise InputError(f"The include folder {shown(folder, 200)} does not exist. Check the path.")
        for macro in self.define:
            if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?(=[^\n\0]*)?", macro, re.ASCII):
                raise InputError(f"The macro {shown(macro)} is not NAME or NAME=VALUE. Write it like -D TILE=32.")

    def compile(self, source: str, path: str, kernel: str | None = None) -> Compiled:
        toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
        system = [*(os.path.join(root, each) for root in sys.path for each in _WHEEL_FOLDERS), f"{toolkit}/include"]
        system = [each for folder in system for each in (folder, f"{folder}/cccl") if os.path.isdir(each)]
        folders = [os.path.dirname(os.path.expanduser(path)) or ".", *map(os.path.expanduser, self.include), *system]
        options = [
            f"-arch=sm_{self.capability}",
            *(f"-I{each}" for each in folders),
            *(f"-D{each}" for each in self.define),
            *["-lineinfo"] * self.line_info,
        ]
        try:
            return compile_source(source, path, options, _HEADERS, kernel)
        except WorkloadError as error:
            if re.search(r"\b(?:int|void)\s+main\s*\(", without_comments(source)):
                raise InputError(
                    f"{path} has a host main(), and cuptiprof runs kernels, not host programs.\n"
                    f"Give it the kernels (`nvcc -ptx {path}`), or build the program and profile it with ncu."
                ) from None
            if "host function" in str(error) or "cannot open source file" in str(error):
                cure = f"NVRTC compiles device code only. Add header folders with -I, or use `nvcc -ptx {path}`."
                raise WorkloadError(f"{error}\n{cure}") from None
            raise
