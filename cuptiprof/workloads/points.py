"""Work as the user gave it, and the workloads that it stands for at each point of a sweep."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cuptiprof.binaries.programs import Programs
from cuptiprof.binaries.source.compiler import Compiler
from cuptiprof.errors import InputError, shown
from cuptiprof.gpu.device import Device
from cuptiprof.gpu.partition import MOST_SMS, nearest_count
from cuptiprof.keywords import Keywords, texts
from cuptiprof.result import Point
from cuptiprof.units import parse_count
from cuptiprof.workloads.grammar import items_of, l2_bytes_of, parse_workloads
from cuptiprof.workloads.spec import Spec, Work
from cuptiprof.workloads.sweep import Setting, Sweep, expand, values_of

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
    sides: tuple[str, ...] = ()  # the work's names, where a sweep such as victim.sms may set its SMs
    line_info: bool = False
    flags: tuple[str, ...] = ()

    @classmethod
    def read(cls, work: Work, given: Keywords) -> Workloads:
        include, define = texts("include", given.get("include")), _macros(given.get("define"))
        flags = _flags(texts("compiler_flags", given.get("compiler_flags")))
        return cls(work, given.get("sweep"), include, define, line_info=bool(given.get("source")), flags=flags)

    def points(self, device: Device | None, capability: int | None = None) -> Points:
        """With no device, this checks all that does not depend on one, and compiles source for `capability`."""
        target = device.architecture if device else capability or _ANY_CAPABILITY
        compiler = Compiler(target, self.include, self.define, self.flags, self.line_info)
        programs = Programs(device, compiler)
        of_sms = {f"{side}{mark}sms": index for index, side in enumerate(self.sides) for mark in "._-"}
        readers = {name: partial(_sm_counts, name, device) for name in of_sms}
        points = []
        for point, items, settings in expand(items_of(self.work), self.sweep, l2_bytes_of(device), readers):
            specs = parse_workloads(items, programs)
            for name, count in settings.items():
                specs[of_sms[name]] = replace(specs[of_sms[name]], sms=parse_count(str(count), name, most=MOST_SMS))
            points.append((point, specs))
        return points


def sms_in_share(text: str, device: Device | None, what: str) -> int:
    """The SM count nearest to a share such as "25%". With no device, the share is only checked."""
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = 0
    if not 0 < percent < 100:
        raise InputError(f"{what} is {shown(text)}. Give a share between 0 and 100%, such as 25%, or a count.")
    return nearest_count(device, percent) if device else math.ceil(percent)


def _sm_counts(name: str, device: Device | None, text: str) -> Sequence[Setting]:
    """One part of a sweep over SMs, which may be in percent."""
    values = values_of(text.replace("%", ""), l2_bytes_of(device))
    return [sms_in_share(f"{value}%", device, name) for value in values] if "%" in text else values


def _macros(given: Defines | None) -> tuple[str, ...]:
    if not isinstance(given, Mapping):
        return texts("define", given)
    values = {name: int(value) if isinstance(value, bool) else value for name, value in given.items()}
    return tuple(str(name) if value is None else f"{name}={value}" for name, value in values.items())


def _flags(given: Sequence[str]) -> tuple[str, ...]:
    """Each text is split as a shell would."""
    text = " ".join(given)
    try:
        if "\0" in text:
            raise ValueError("a null character")
        return tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(f"The compiler flags {shown(text)} have {str(error).lower()}. Check them.") from None
