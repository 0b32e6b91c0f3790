"""Reads kernels' signatures out of a cubin, which is an ELF file with a table of attributes for each kernel."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

from cuptiprof.binaries.elf import Elf
from cuptiprof.binaries.signature import Parameter, Program, Signature, with_cxx_types
from cuptiprof.errors import InputError

ELF_MAGIC = b"\x7fELF"
_MACHINE_CUDA = 190
_ABI_VERSION, _FLAGS = 8, 48  # offsets in the ELF header
_SECTION_SYMBOL = 3  # in a symbol's st_info
_ENTRY_POINT = 0x10  # in a symbol's st_other
_SIZED = 4  # the attribute format that has a payload
_MAX_THREADS, _REQUIRED_THREADS, _PARAMETER, _WIDE_PARAMETER = 0x05, 0x10, 0x17, 0x45


def is_cubin(image: bytes) -> bool:
    return image.startswith(ELF_MAGIC) and image[18:20] == struct.pack("<H", _MACHINE_CUDA)


def read_cubin(image: bytes, origin: str) -> Program:
    try:
        target = image[_FLAGS + (image[_ABI_VERSION] >= 8)]  # it moved up a byte
        elf = Elf(memoryview(image))
        return Program(origin, image, tuple(_kernels(elf)), cubin_target=target, variables=tuple(_variables(elf)))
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


def _signature(symbol: str, attributes: memoryview) -> Signature:
    sizes: dict[int, int] = {}
    shapes: dict[int, tuple[int, int, int]] = {}
    at = 0
    while at < len(attributes):
        form, key, length = struct.unpack_from("<BBH", attributes, at)
        if key in (_PARAMETER, _WIDE_PARAMETER):
            position, bits = struct.unpack_from("<4xH2xI", attributes, at + 4)
            sizes[position] = bits >> 18 if key == _PARAMETER else bits & 0xFFFF
        elif key in (_MAX_THREADS, _REQUIRED_THREADS):
            shapes[key] = struct.unpack_from("<3I", attributes, at + 4)
        at += 4 + (length if form == _SIZED else 0)
    parameters = [Parameter("bits" if size in (1, 2, 4, 8) else "struct", size) for _, size in sorted(sizes.items())]
    most = math.prod(shapes[_MAX_THREADS]) if _MAX_THREADS in shapes else None
    return Signature(symbol, with_cxx_types(symbol, parameters), most, shapes.get(_REQUIRED_THREADS))
