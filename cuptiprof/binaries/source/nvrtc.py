"""Builds a file with NVRTC, which has no host compiler and so none of the host's headers."""

from __future__ import annotations

import json
import os

from cuptiprof import files
from cuptiprof.binaries.source import flags, headers
from cuptiprof.binaries.source.request import Built, Request, Unusable, toolkit
from cuptiprof.errors import UnavailableError
from cuptiprof.gpu import nvrtc

_OF_C = ("assert", "float", "limits", "math", "stddef", "stdint", "stdlib", "string", "time")
_OF_CXX = ("array", "bit", "complex", "concepts", "functional", "limits", "span", "tuple", "type_traits", "utility")
_TO_LIBCUXX = "#include <cuda/std/{}>\nnamespace cuda::std {{}}\nnamespace std {{ using namespace ::cuda::std; }}\n"
# Each standard header leads to libcu++'s. It has no stdio, since NVRTC declares printf by itself.
_STANDARD_HEADERS = {
    **{name: _TO_LIBCUXX.format(f"c{stem}") for stem in _OF_C for name in (f"{stem}.h", f"c{stem}")},
    **{name: _TO_LIBCUXX.format(name) for name in _OF_CXX},
    **dict.fromkeys(("stdio.h", "cstdio"), ""),
}


class Nvrtc:
    """The NVRTC that cuda-python finds."""

    def identity(self) -> str:
        return json.dumps([self.release(), [(folder, os.stat(folder).st_mtime_ns) for folder in _nvidias_folders()]])

    def release(self) -> str:
        try:
            return ".".join(map(str, nvrtc.version()))
        except UnavailableError as error:
            raise Unusable(str(error)) from None

    def build(self, request: Request) -> tuple[Built, list[str] | None]:
        options = [
            "-default-device",  # so a plain helper function is taken as device code
            *(f"-I{folder}" for folder in (request.folder, *request.include, *_nvidias_folders())),
            *(f"-D{macro}" for macro in request.define),
            *flags.for_nvrtc(request.flags),
        ]
        ptx, cubin, symbol = nvrtc.compile_source(
            request.text, request.path, options, _STANDARD_HEADERS, request.kernel
        )
        reach = headers.reach_of(request)
        unseen = "" in reach.names or any("include" in flag for flag in request.flags)
        return Built(files.decode(ptx.rstrip(b"\0")), cubin, symbol, None), None if unseen else reach.places


def _nvidias_folders() -> list[str]:
    folders = [*headers.from_nvidias_wheels(), f"{toolkit()}/include"]
    return [each for folder in folders for each in (folder, f"{folder}/cccl") if os.path.isdir(each)]
