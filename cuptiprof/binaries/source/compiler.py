"""Chooses the compiler and the C++ standard for a file, and says what to do when none builds it."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial

from cuptiprof.binaries.source import cache, nvcc
from cuptiprof.binaries.source.device_only import build_device_code, build_without_pytorch
from cuptiprof.binaries.source.flags import sort_out
from cuptiprof.binaries.source.nvrtc import Nvrtc
from cuptiprof.binaries.source.request import INSTALL_NVCC, Backend, Built, Request, Unusable
from cuptiprof.errors import InputError, UnavailableError, WorkloadError, shown

CHOICE = "CUPTIPROF_COMPILER"
_SUFFIXES = (".cu", ".cuh")
_FIRST_WITH_OWN_FEATURES = 90  # such as wgmma, which only sm_90a has
_STANDARDS = ("-std=c++20", "-std=c++17")
_SETS_STANDARD = re.compile(r"--?std\b")
_CURES = {  # by what nvcc says
    "No such file or directory": "Add the header's folder with -I.",
    "separate compilation": "Add --compiler-flags -rdc=true.",
}
_LIMIT_OF_NVRTC = "That was NVRTC, which lacks most of the host's headers. Give your own with -I."
_GET_NVCC = f"Install nvcc, which also needs g++: {INSTALL_NVCC}"


def is_source(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def backends() -> list[nvcc.Nvcc | Nvrtc]:
    """In the order in which they are tried."""
    if not (choice := os.environ.get(CHOICE)):
        return [*nvcc.installed(), Nvrtc()]
    if choice.lower() == "nvrtc":
        return [Nvrtc()]
    if not (path := shutil.which(choice)):
        raise InputError(f"{CHOICE} is {shown(choice, 200)}. Give nvrtc or the path of an nvcc, or unset it.")
    return [nvcc.Nvcc(path)]


@dataclass(frozen=True)
class Compiler:
    """One target, with the user's include folders, macros and further flags."""

    capability: int  # 90 for sm_90
    include: Sequence[str] = ()
    define: Sequence[str] = ()
    flags: Sequence[str] = ()
    line_info: bool = False

    def __post_init__(self) -> None:
        for folder in self.include:
            if not os.path.isdir(os.path.expanduser(folder)):
                raise InputError(f"The include folder {shown(folder, 200)} does not exist. Check the path.")
        for macro in self.define:
            if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?(=[^\n\0]*)?", macro, re.ASCII):
                raise InputError(f"The macro {shown(macro)} is not NAME or NAME=VALUE. Write it like -D TILE=32.")

    @property
    def all_flags(self) -> tuple[str, ...]:
        target = f"-arch=sm_{self.capability}{'a' * (self.capability >= _FIRST_WITH_OWN_FEATURES)}"
        return (target, *["-lineinfo"] * self.line_info, *sort_out(self.flags).others)

    def compile(self, text: str, path: str, kernel: str | None = None) -> Built:
        include = tuple(map(_absolute, (*self.include, *sort_out(self.flags).include)))
        request = Request(_absolute(path), text, kernel, include, tuple(self.define), self.all_flags)
        refusals: list[Unusable] = []
        usable: dict[Backend, str] = {}
        for backend in backends():
            try:
                usable[backend] = backend.identity()
            except Unusable as refusal:
                refusals.append(refusal)
        entry = cache.Entry([astuple(request), list(usable.values()), self.flags and os.getcwd()])
        if built := entry.read():
            return built
        begun_ns = time.time_ns()
        built, headers = _first_to_build(request, list(usable), refusals)
        if headers is not None:
            entry.write(built, headers, begun_ns)
        return built


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _first_to_build(
    request: Request, candidates: Sequence[Backend], refusals: list[Unusable]
) -> tuple[Built, list[str] | None]:
    """One nvcc, and then NVRTC: code that was written for it may declare what the host's headers do.

    If neither takes the whole file, its host code is left out, for the first of them that could be used.
    """
    if candidates and (quickly := build_without_pytorch(request, partial(_in_any_standard, candidates[0], []))):
        return quickly
    errors: dict[type, tuple[Backend, WorkloadError]] = {}  # from the first of each kind of compiler
    for backend in candidates:
        if type(backend) not in errors:
            try:
                return _in_any_standard(backend, refusals, request)
            except WorkloadError as error:
                errors[type(backend)] = backend, error
            except Unusable:
                continue
    reasons = list(dict.fromkeys(map(str, refusals)))
    if nvcc.Nvcc not in errors and any("Unknown option" in reason for reason in reasons):
        raise InputError(f"{reasons[0]}\nCheck the compiler flags.")
    if not errors:
        raise UnavailableError("\n".join([f"{request.path} needs nvcc or NVRTC.", *reasons, _GET_NVCC]))
    backend, failure = next(iter(errors.values()))
    try:
        return build_device_code(request, partial(_in_any_standard, backend, refusals), failure)
    except WorkloadError as error:
        if isinstance(backend, Nvrtc):
            raise WorkloadError("\n".join([str(error), *reasons, _LIMIT_OF_NVRTC, _GET_NVCC])) from None
        cures = [cure for words, cure in _CURES.items() if words in str(error)]
        raise WorkloadError("\n".join([str(error), *cures])) from None


def _in_any_standard(backend: Backend, refusals: list[Unusable], request: Request) -> tuple[Built, list[str] | None]:
    """Raises the error under the newest standard that the compiler knows. Adds to `refusals` where it knows none."""
    standards = [()] if any(map(_SETS_STANDARD.match, request.flags)) else [(each,) for each in _STANDARDS]
    errors = []
    for standard in standards:
        try:
            return backend.build(replace(request, flags=(*standard, *request.flags)))
        except WorkloadError as error:
            errors.append(error)
        except Unusable as refusal:
            refusals.append(refusal)
    raise errors[0] if errors else refusals[-1]
