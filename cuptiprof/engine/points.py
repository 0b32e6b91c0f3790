"""The workloads at each point of a sweep, all checked before the first is measured."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from cuptiprof.binaries.programs import Programs
from cuptiprof.binaries.source import Compiler
from cuptiprof.engine.job import texts
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.gpu.device import Device
from cuptiprof.result import Point
from cuptiprof.workloads.grammar import NOMINAL_L2_BYTES, items_of, parse_workloads
from cuptiprof.workloads.spec import Spec, Work
from cuptiprof.workloads.sweep import Sweep, expand

Defines = Sequence[str] | Mapping[str, object]  # ["TILE=32"] or {"TILE": 32}
Points = list[tuple[Point, list[Spec]]]


@dataclass(frozen=True)
class Job:
    """Work as the user gave it."""

    work: Work
    sweep: Sweep = None
    include: Sequence[str] = ()
    define: Defines = ()

    def points(self, device: Device | None, capability: int = 90) -> Points:
        """With no device, this checks all that does not depend on one, and compiles source for `capability`."""
        capability = device.capability[0] * 10 + device.capability[1] if device else capability
        programs = Programs(device, Compiler(capability, texts("include", self.include), _macros(self.define)))
        expanded = expand(items_of(self.work), self.sweep, device.l2_bytes if device else NOMINAL_L2_BYTES)
        return [(point, parse_workloads(items, programs)) for point, items in expanded]

    def settings(self, device: Device | None) -> dict[str, int]:
        """How the command's own options were read, in base units."""
        return {}


def _macros(given: Defines) -> tuple[str, ...]:
    if not isinstance(given, Mapping):
        return texts("define", given)
    values = {name: int(value) if isinstance(value, bool) else value for name, value in given.items()}
    return tuple(str(name) if value is None else f"{name}={value}" for name, value in values.items())


@contextmanager
def keeping_partial(ledger: ResultBuilder, start: int = 0) -> Iterator[None]:
    """If a sweep fails or is interrupted, its finished points go with the exception, as `partial_result`."""
    try:
        yield
    except BaseException as error:
        with_partial(error, ledger, start)
        raise


def with_partial(error: BaseException, ledger: ResultBuilder, start: int = 0) -> BaseException:
    if len(ledger) > start:
        with suppress(AttributeError):
            error.partial_result = ledger.result(start, complete=False)  # type: ignore[attr-defined]
    return error
