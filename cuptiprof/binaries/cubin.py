"""Reads kernels' signatures out of a cubin, which is an ELF file with a table of attributes for each kernel."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

from cuptiprof.binaries.elf import Elf
from cuptiprof.binaries.signature import Parameter, Program, Signature, with_cxx_types
from cuptiprof.binaries.targets import Target
from cuptiprof.errors import InputError

ELF_MAGIC = b"\x7fELF"
_MACHINE_CUDA = 190
_ABI_VERSION, _FLAGS = 8, 48  # offsets in the ELF header
_SECTION_SYMBOL = 3  # in a symbol's st_info
_ENTRY_POINT = 0x10  # in a symbol's st_other
_SIZED = 4  # the attribute format that has a payload
_MAX_THREADS, _REQUIRED_THREADS, _PARAMETER, _WIDE_PARAMETER = 0x05, 0x10, 0x17, 0x45
_REQUIRED_CLUSTER, _NEEDS_CLUSTER = 0x3D, 0x3E
_ONE_CHIP_ONLY = 0x09  # in the section .nv.compat


def is_cubin(image: bytes) -> bool:
    return image.startswith(ELF_MAGIC) and image[18:20] == struct.pack("<H", _MACHINE_CUDA)


def target_number(image: bytes) -> int:
    """Returns 90 for sm_90."""
    return image[_FLAGS + (image[_ABI_VERSION] >= 8)]  # it moved up a byte


def read_cubin(image: bytes, origin: str) -> Program:
    try:
        elf = Elf(memoryview(image))
        one_chip_only = any(dict(_attributes(memoryview(elf.section(".nv.compat")))).get(_ONE_CHIP_ONLY, b""))
        target = Target(target_number(image), "a" * one_chip_only, is_cubin=True)
        return Program(origin, image, tuple(_kernels(elf)), target, tuple(_variables(elf)))
    except (struct.error, IndexError, OverflowError, ValueError):
        raise InputError(f"{origin} is a damaged or cut-off cubin. Build it again with `nvcc -cubin`.") from None


def _kernels(elf: Elf) -> Iterator[Signature]:
    sections = dict(zip(elf.section_names, elf.contents, strict=True))
    for name in (elf.name_of(symbol) for symbol in elf.symbols if symbol.other & _ENTRY_POINT):
        if (attributes := sections.pop(f".nv.info.{name}", None)) is not None:
            yield _signature(name, attributes)


def _variables(elf: Elf) -> Iterator[str]:
    in_global_memory = {index for index, name in enumerate(elf.section_names) if name.startswith(".nv.global")}
    for symbol in elf.symbols:
        if symbol.section in in_global_memory and symbol.info & 0xF != _SECTION_SYMBOL:
            name = elf.name_of(symbol)
            yield from [] if name.startswith("$") else [name]  # those are string literals


def _attributes(table: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each one's key and value."""
    at = 0
    while at < len(table):
        form, key, length = struct.unpack_from("<BBH", table, at)
        start, at = (at + 4, at + 4 + length) if form == _SIZED else (at + 2, at + 4)
        yield key, table[start:at]


def _signature(symbol: str, table: memoryview) -> Signature:
    sizes: dict[int, int] = {}
    shapes: dict[int, tuple[int, int, int]] = {}
    for key, value in _attributes(table):
        if key in (_PARAMETER, _WIDE_PARAMETER):
            position, bits = struct.unpack_from("<4xH2xI", value)
            sizes[position] = bits >> 18 if key == _PARAMETER else bits & 0xFFFF
        elif key in (_MAX_THREADS, _REQUIRED_THREADS, _REQUIRED_CLUSTER):
            shapes[key] = struct.unpack_from("<3I", value)
    parameters = [Parameter("bits" if size in (1, 2, 4, 8) else "struct", size) for _, size in sorted(sizes.items())]
    return Signature(
        symbol,
        with_cxx_types(symbol, parameters),
        max_threads=math.prod(shapes[_MAX_THREADS]) if _MAX_THREADS in shapes else None,
        required_block=shapes.get(_REQUIRED_THREADS),
        required_cluster=shapes.get(_REQUIRED_CLUSTER),
        needs_cluster=_NEEDS_CLUSTER in dict(_attributes(table)),
    )
