"""Workloads as parsed and checked, before anything is on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from cuptiprof.binaries.signature import Program, Signature
from cuptiprof.errors import InputError, shown
from cuptiprof.gpu.module import Grouping, Shape


@dataclass(frozen=True)
class Launch:
    """Python code that launches its GPU work on the stream that it is given.

    `int(stream)` is the stream's handle, and the stream has `__cuda_stream__`. A function that takes no argument runs
    with it as PyTorch's and CuPy's current stream. `data` lists the arrays that the work reads (anything with
    `__cuda_array_interface__`), for `contend`'s windows.
    With `graph`, the function runs once and is then captured on that stream, and the graph is launched in its place.
    """

    function: Callable[[Any], object] | Callable[[], object]
    _: KW_ONLY
    name: str | None = None
    data: Sequence[Any] = ()
    graph: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"Launch needs a function, not {shown(self.function)}.")
        if self.graph not in (True, False):
            raise InputError(f"graph is {shown(self.graph)}. Choose from True, False.")
        if not isinstance(self.data, list | tuple):
            object.__setattr__(self, "data", (self.data,))


@dataclass(frozen=True, eq=False)
class BufferSpec:
    """Compared by identity: workloads that share a buffer hold the same object."""

    size: int
    element: str = "u8"
    fill: str | int | float | Path = "zeros"
    name: str | None = None


@dataclass(frozen=True)
class Argument:
    """A kernel parameter's bytes, and the offsets in them at which buffers' addresses go."""

    packed: bytes
    pointers: tuple[tuple[int, BufferSpec], ...] = ()


@dataclass(frozen=True)
class Spec:
    """What every kind of workload has."""

    label: str
    text: str
    _: KW_ONLY
    buffers: tuple[BufferSpec, ...] = ()
    written: tuple[BufferSpec, ...] = ()  # those that must be restored, because a change to them can be seen
    sms: int | None = None


@dataclass(frozen=True)
class BuiltinSpec(Spec):
    """A built-in, with its options."""

    kind: str
    size: int
    reps: int
    stride: int
    blocks: int | None
    threads: int | None
    l1: bool


@dataclass(frozen=True)
class KernelSpec(Spec):
    """A kernel from the user's file, with its launch."""

    program: Program
    signature: Signature
    grid: Shape
    block: Shape
    shared_bytes: int
    grouping: Grouping
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class PythonSpec(Spec):
    """A function or a `Launch`."""

    function: Callable[..., object]
    takes_stream: bool
    data: Sequence[Any]
    graph: bool


WorkItem = str | Launch | Callable[[], object]
Work = WorkItem | Sequence[WorkItem]
