"""Takes the images out of a fatbin, which holds PTX and cubins for several chips."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import zstandard

from cuptiprof import limits
from cuptiprof.binaries.targets import Target
from cuptiprof.errors import InputError

_MAGIC = struct.pack("<I", 0xBA55ED50)
_HEADER = struct.Struct("<6xHQ")  # its own size, and that of the entries
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTANDARD = 0x2000, 0x8000
_SUFFIXES = {0x10_0000: "a", 0x20_0000: "f"}


class _Entry(NamedTuple):
    """The header in front of each image."""

    kind: int
    header_size: int
    padded_size: int
    packed_size: int
    architecture: int
    flags: int
    plain_size: int


class Image(NamedTuple):
    """PTX or a cubin."""

    target: Target
    contents: bytes


def is_fatbin(contents: bytes) -> bool:
    return contents.startswith(_MAGIC)


def images_for(contents: bytes, capability: int, origin: str) -> list[Image]:
    """What the driver would load on that chip, and after a cubin the PTX that it was built from, if that is there."""
    try:
        held = dict(_entries(memoryview(contents)))
        fitting = sorted((each for each in held if each.runs_on(capability)), key=_preference, reverse=True)
        source = [each._replace(is_cubin=False) for each in fitting[:1] if each.is_cubin]
        chosen = [Image(each, _unpacked(*held[each])) for each in (*fitting[:1], *source) if each in held]
    except (struct.error, ValueError):
        raise InputError(f"{origin} is a damaged or cut-off fatbin. Build it again with `nvcc -fatbin`.") from None
    if not chosen:
        has = ", ".join(dict.fromkeys(map(str, held))) or "no chip"
        raise InputError(f"{origin} has code for {has}, and this GPU is sm_{capability}. Add `-arch=sm_{capability}`.")
    return chosen


def _preference(target: Target) -> tuple[bool, int, bool]:
    return target.is_cubin, target.number, bool(target.suffix)


def _entries(contents: memoryview) -> Iterator[tuple[Target, tuple[_Entry, memoryview]]]:
    at, size = _HEADER.unpack_from(contents)
    end = at + size
    while at < end:
        entry = _Entry(*_ENTRY.unpack_from(contents, at))
        start = at + entry.header_size
        at = start + entry.padded_size
        if entry.header_size < _ENTRY.size or at > len(contents):
            raise ValueError
        if entry.kind in (_PTX, _CUBIN):
            suffix = next((letter for flag, letter in _SUFFIXES.items() if entry.flags & flag), "")
            yield Target(entry.architecture, suffix, entry.kind == _CUBIN), (entry, contents[start:at])


def _unpacked(entry: _Entry, stored: memoryview) -> bytes:
    import cramjam

    if not entry.flags & (_LZ4 | _ZSTANDARD):
        return bytes(stored)
    if entry.plain_size > limits.KERNEL_FILE_BYTES:
        raise ValueError
    packed = bytes(stored[: entry.packed_size])
    try:
        if entry.flags & _LZ4:
            return bytes(cramjam.lz4.decompress_block(packed, output_len=entry.plain_size))
        return zstandard.ZstdDecompressor().stream_reader(packed).read(entry.plain_size)
    except (cramjam.DecompressionError, zstandard.ZstdError):
        raise ValueError from None
