"""Sorts a Python stack's frames into the user's own, libraries' and those that say nothing."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from types import FrameType
from typing import NamedTuple

from cuptiprof.result.owners import FORWARD, LOADER, LOADER_WAIT, OPTIMIZER, Place, checksum_of

_FRAMEWORKS = ("torch", "triton", "cupy", "cupyx", "jax", "jaxlib", "numba", "cuda")
_INSTALLED = ("/site-packages/", "/dist-packages/")
_STAGES = {"torch.optim.optimizer": OPTIMIZER, "torch.utils.data.dataloader": LOADER}  # by the module of a frame
_AWAITS_WORKERS = "_try_get_data"  # a function of PyTorch's loader
_INDUCTORS = "torch._inductor.runtime.compile_tasks."  # the modules that it writes
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"


class Whose(Enum):
    """Whose code a file has."""

    USER = auto()
    LIBRARY = auto()
    FRAMEWORK = auto()  # a library whose lines say less than those of one that calls it
    INDUCTOR = auto()
    PYTHON = auto()  # the standard library, and code with no file
    CUPTIPROF = auto()


class Position(NamedTuple):
    """Where a frame is."""

    file: str
    line: int
    function: str
    whose: Whose


class Source(NamedTuple):
    """What holds for every frame of one file."""

    whose: Whose
    module: str


_sources: dict[str, Source] = {}


def source_of(frame: FrameType) -> Source:
    if not (known := _sources.get(file := frame.f_code.co_filename)):
        module = str(frame.f_globals.get("__name__"))
        known = Source(whose_is(file, module), module)
        if not file.startswith("<"):  # as <string>, which any module may have
            _sources[file] = known
    return known


def whose_is(file: str, module: str) -> Whose:
    package = module.partition(".")[0]
    if package == "cuptiprof":
        return Whose.CUPTIPROF
    if module.startswith(_INDUCTORS):
        return Whose.INDUCTOR
    if package in _FRAMEWORKS:
        return Whose.PYTHON if file.startswith("<") else Whose.FRAMEWORK
    if any(part in file for part in _INSTALLED):
        return Whose.LIBRARY
    is_pythons = file.startswith(_STANDARD_LIBRARY) or (file.startswith("<") and module != "__main__")
    return Whose.PYTHON if is_pythons else Whose.USER


def of_program(frame: FrameType | None) -> list[FrameType]:
    """Returns the program's frames from that one outwards: those after cuptiprof's callback and before its caller."""
    found: list[FrameType] = []
    while frame:
        whose = source_of(frame).whose
        if whose is Whose.CUPTIPROF and found:
            break
        if whose is not Whose.CUPTIPROF and whose is not Whose.PYTHON:
            found.append(frame)
        frame = frame.f_back
    return found


def of_this_thread() -> list[FrameType]:
    return of_program(sys._getframe())


def positions(frames: Iterable[FrameType]) -> Iterator[Position]:
    for frame in frames:
        yield Position(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name, source_of(frame).whose)


def places(inside_out: Iterable[Position]) -> tuple[Place | None, Place | None]:
    """Returns the innermost place in the user's code, and the one that says most of those inside it."""
    innermost: dict[Whose, Position] = {}
    for position in inside_out:
        innermost.setdefault(position.whose, position)
        if position.whose is Whose.USER:
            break
    user, library = innermost.get(Whose.USER), innermost.get(Whose.LIBRARY) or innermost.get(Whose.FRAMEWORK)
    return (_place(user), _place(library)) if user else (_place(library), None)


def stage_of(frames: Sequence[FrameType]) -> str:
    """What one of PyTorch's own optimizers calls outside PyTorch is a closure, which runs the model."""
    if frames and frames[0].f_code.co_name == _AWAITS_WORKERS:
        return LOADER_WAIT
    has_left_framework = False
    for whose, module in map(source_of, frames):
        if stage := _STAGES.get(module):
            return stage
        if has_left_framework and module.startswith("torch.optim."):
            break
        has_left_framework |= whose is not Whose.FRAMEWORK
    return FORWARD


def _place(position: Position | None) -> Place | None:
    if not position:
        return None
    file, line, function, _ = position
    return _place_in(file if file.startswith(("<", "/")) else os.path.abspath(file), line, function)


@functools.lru_cache(1 << 14)
def _place_in(file: str, line: int, function: str) -> Place:
    return Place(file, line, function, checksum_of(linecache.getline(file, line)))
