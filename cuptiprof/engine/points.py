"""Work as the user gave it, and the workloads that it stands for at each point of a sweep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cuptiprof.binaries.programs import Programs
from cuptiprof.binaries.source import Compiler
from cuptiprof.engine.keywords import Keywords, texts
from cuptiprof.gpu.device import Device
from cuptiprof.result import Point
from cuptiprof.workloads.grammar import items_of, l2_bytes_of, parse_workloads
from cuptiprof.workloads.spec import Spec, Work
from cuptiprof.workloads.sweep import Sweep, expand

Defines = Sequence[str] | Mapping[str, object]  # ["TILE=32"] or {"TILE": 32}
Points = list[tuple[Point, list[Spec]]]
_ANY_CAPABILITY = 90  # what source is compiled for when it is only being checked


@dataclass(frozen=True)
class Workloads:
    """Work with its sweep, and what its `.cu` files are compiled with."""

    work: Work
    sweep: Sweep = None
    include: tuple[str, ...] = ()
    define: tuple[str, ...] = ()

    @classmethod
    def read(cls, work: Work, given: Keywords) -> Workloads:
        return cls(work, given.get("sweep"), texts("include", given.get("include")), _macros(given.get("define")))

    def points(self, device: Device | None, capability: int | None = None) -> Points:
        """With no device, this checks all that does not depend on one, and compiles source for `capability`."""
        compiler = Compiler(device.architecture if device else capability or _ANY_CAPABILITY, self.include, self.define)
        programs = Programs(device, compiler)
        expanded = expand(items_of(self.work), self.sweep, l2_bytes_of(device))
        return [(point, parse_workloads(items, programs)) for point, items in expanded]


def _macros(given: Defines | None) -> tuple[str, ...]:
    if not isinstance(given, Mapping):
        return texts("define", given)
    values = {name: int(value) if isinstance(value, bool) else value for name, value in given.items()}
    return tuple(str(name) if value is None else f"{name}={value}" for name, value in values.items())
