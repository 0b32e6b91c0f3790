"""Lays a struct's fields out as the kernel's compiler did.

A bracketed pair or four of one type may be a plain struct, or a vector such as `int2`, which is aligned to its whole
size. The parameter's size, and the bytes that the kernel loads, tell which.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cuptiprof.binaries.signature import Parameter
from cuptiprof.errors import InputError
from cuptiprof.workloads.spec import Argument, BufferSpec

_WIDEST_VECTOR = 16  # alignment, in bytes
_MOST_READINGS = 256
_HOW = "Write a vector with its type, like int2(0, 5) or float4(1, 2, 3, 4), and a plain struct like struct(0, 5)."


@dataclass(frozen=True)
class Layout:
    """A scalar, a pointer or a struct as bytes."""

    argument: Argument
    alignment: int
    used: frozenset[int]  # the offsets that are not padding
    element: str | None = None  # of a scalar

    @classmethod
    def of(cls, argument: Argument, element: str | None = None) -> Layout:
        size = len(argument.packed)
        return cls(argument, size, frozenset(range(size)), element)


Readings = list[Layout]  # the ways in which one text can be laid out, with the plainest first


def readings_of(fields: Sequence[Readings], *, vector: bool | None) -> Readings:
    """`vector` is None where the text does not say."""
    readings = []
    for chosen in itertools.islice(itertools.product(*fields), _MOST_READINGS):
        elements = {field.element for field in chosen}
        could_be_vector = len(chosen) in (2, 4) and len(elements) == 1 and None not in elements
        if not vector or not could_be_vector:  # three elements are aligned like one
            readings.append(_in_order(chosen))
        if vector is not False and could_be_vector:
            readings.append(_in_order(chosen, min(len(chosen) * chosen[0].alignment, _WIDEST_VECTOR)))
    return readings


def _in_order(fields: Sequence[Layout], alignment: int = 1) -> Layout:
    packed = bytearray()
    pointers: list[tuple[int, BufferSpec]] = []
    used: set[int] = set()
    for field in fields:
        packed += bytes(-len(packed) % field.alignment)
        pointers += [(len(packed) + offset, buffer) for offset, buffer in field.argument.pointers]
        used.update(len(packed) + offset for offset in field.used)
        packed += field.argument.packed
        alignment = max(alignment, field.alignment)
    packed += bytes(-len(packed) % alignment)
    return Layout(Argument(bytes(packed), tuple(pointers)), alignment, frozenset(used))


def choose(readings: Readings, parameter: Parameter, warn: Callable[[str], None]) -> Argument:
    """The one reading that fits the parameter."""
    fitting = list(_fitting(readings, parameter))
    if not fitting:
        raise InputError(
            f"its fields take {len(readings[0].argument.packed)} bytes, and the kernel takes {parameter} there. "
            "Untyped fields are i32 or f32; write others like i64=4, and a vector like int2(0, 5)."
        )
    sound = [layout for layout in fitting if parameter.loaded <= layout.used]
    arguments = {_padded(layout, parameter) for layout in sound or fitting}
    if len(arguments) > 1:
        raise InputError(f"a bracketed group in it may be a vector or a plain struct, and they lie differently. {_HOW}")
    if not sound:
        offset = min(parameter.loaded - fitting[0].used)
        warn(f"The kernel loads offset {offset} of a struct, which is padding as the fields were given. {_HOW}")
    return arguments.pop()


def _fitting(readings: Readings, parameter: Parameter) -> Iterator[Layout]:
    """A struct declared with alignas() can end in padding that its fields do not explain."""
    # A cubin does not give the alignment.
    alignment = parameter.alignment or (_WIDEST_VECTOR if parameter.size % _WIDEST_VECTOR == 0 else 1)
    for layout in readings if parameter.type in ("struct", "bits") else ():
        spare = parameter.size - len(layout.argument.packed)
        if spare == 0 or (0 < spare < alignment and alignment > layout.alignment):
            yield layout


def _padded(layout: Layout, parameter: Parameter) -> Argument:
    return Argument(layout.argument.packed.ljust(parameter.size, b"\0"), layout.argument.pointers)
