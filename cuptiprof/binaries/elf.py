"""The sections, symbols and relocations of a cubin, which is a 64-bit ELF file."""

from __future__ import annotations

import struct
from mmap import mmap
from typing import NamedTuple

SYMBOL_TABLE = 2


class Section(NamedTuple):
    """The fields of a section header that are needed here."""

    name: int  # an offset among the sections' names
    kind: int
    address: int
    offset: int
    size: int
    link: int  # for the symbol table: the section with its names


class Symbol(NamedTuple):
    """The fields of a symbol that are needed here."""

    name: int
    info: int
    other: int
    section: int
    value: int  # its offset in that section


def sections_of(image: memoryview | mmap) -> list[Section]:
    table, count = struct.unpack_from("<Q12xH", image, 40)
    return [Section(*struct.unpack_from("<II8xQQQI", image, table + 64 * index)) for index in range(count)]


class Elf:
    """A damaged file raises `struct.error`, `IndexError`, `OverflowError` or `ValueError`."""

    def __init__(self, image: memoryview) -> None:
        sections, (names_index,) = sections_of(image), struct.unpack_from("<H", image, 62)
        self.contents = [image[each.offset : each.offset + each.size] for each in sections]
        self.section_names = [self._text(names_index, each.name) for each in sections]
        index = [each.kind for each in sections].index(SYMBOL_TABLE)
        self._symbol_names = sections[index].link
        self.symbols = [Symbol(*fields) for fields in struct.iter_unpack("<IBBHQ8x", self.contents[index])]

    def name_of(self, symbol: Symbol) -> str:
        return self._text(self._symbol_names, symbol.name)

    def section(self, name: str) -> bytes:
        """Empty if there is none."""
        return bytes(self.contents[self.section_names.index(name)]) if name in self.section_names else b""

    def relocations(self, section: str) -> dict[int, tuple[Symbol, int]]:
        """For each place in a section that stands for an address: the symbol, and what is added to it."""
        plain = ((*entry, 0) for entry in struct.iter_unpack("<Q4xI", self.section(f".rel{section}")))
        entries = (*plain, *struct.iter_unpack("<Q4xIq", self.section(f".rela{section}")))
        return {place: (self.symbols[symbol], added) for place, symbol, added in entries}

    def _text(self, section: int, offset: int) -> str:
        return bytes(self.contents[section][offset : offset + 8192]).split(b"\0", 1)[0].decode()
