"""Reads kernels' signatures out of a cubin, which is an ELF file with a table of attributes for each kernel."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

from cuptiprof.binaries.signature import Parameter, Program, Signature, with_cxx_types
from cuptiprof.errors import InputError

ELF_MAGIC = b"\x7fELF"
_MACHINE_CUDA = 190
_ABI_VERSION, _FLAGS = 8, 48  # offsets in the ELF header
_SYMBOL_TABLE = 2
_ENTRY_POINT = 0x10  # in a symbol's st_other
_SIZED = 4  # the attribute format that has a payload
_MAX_THREADS, _REQUIRED_THREADS, _PARAMETER, _WIDE_PARAMETER = 0x05, 0x10, 0x17, 0x45


def is_cubin(image: bytes) -> bool:
    return image.startswith(ELF_MAGIC) and image[18:20] == struct.pack("<H", _MACHINE_CUDA)


def read_cubin(image: bytes, origin: str) -> Program:
    try:
        target = image[_FLAGS + (image[_ABI_VERSION] >= 8)]  # it moved up a byte
        return Program(origin, image, tuple(_kernels(memoryview(image))), cubin_target=target)
    except (struct.error, IndexError, OverflowError, ValueError):
        raise InputError(f"{origin} is a damaged or cut-off cubin. Build it again with `nvcc -cubin`.") from None


def _kernels(image: memoryview) -> Iterator[Signature]:
    (table,) = struct.unpack_from("<Q", image, 40)
    count, names_index = struct.unpack_from("<HH", image, 60)
    headers = [struct.unpack_from("<II16xQQI", image, table + 64 * index) for index in range(count)]
    contents = [image[offset : offset + size] for _, _, offset, size, _ in headers]

    def name(strings: int, offset: int) -> str:
        return bytes(contents[strings][offset : offset + 8192]).split(b"\0", 1)[0].decode()

    sections = {name(names_index, header[0]): content for header, content in zip(headers, contents, strict=True)}
    index = [header[1] for header in headers].index(_SYMBOL_TABLE)
    for offset, other in struct.iter_unpack("<IxB18x", contents[index]):
        if other & _ENTRY_POINT:
            symbol = name(headers[index][4], offset)
            if (attributes := sections.pop(f".nv.info.{symbol}", None)) is not None:
                yield _signature(symbol, attributes)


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
