"""The names of the functions in a host program or a shared library."""

from __future__ import annotations

import mmap
import struct
from bisect import bisect_right

from cuptiprof.binaries.elf import SYMBOL_TABLE, sections_of

_EXPORTED_TABLE = 11
_FUNCTION = 2  # a symbol's type
_LONGEST_NAME = 8192


class Functions:
    """Finds a function by an offset in the file. `dladdr` knows only exported ones, and searches them one by one."""

    def __init__(self, path: str, *, only_exported: bool) -> None:
        """Raises an `OSError`, or for a damaged file what `Elf` does."""
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            sections = sections_of(image)
            tables = {each.kind: each for each in sections}
            kind = SYMBOL_TABLE if SYMBOL_TABLE in tables and not only_exported else _EXPORTED_TABLE
            table, names = tables[kind], sections[tables[kind].link]
            symbols = image[table.offset : table.offset + table.size]
        self._path, self._names_offset = path, names.offset
        shifts = [each.offset - each.address for each in sections]
        self._functions = sorted(
            (address + shifts[section], size, name)
            for name, info, section, address, size in struct.iter_unpack("<IBxHQQ", symbols)
            if info & 0xF == _FUNCTION and 0 < section < len(shifts)
        )

    def symbol_at(self, offset: int) -> str | None:
        place = bisect_right(self._functions, (offset + 1,))
        start, size, name = self._functions[place - 1] if place else (0, 0, 0)
        if offset >= start + size:
            return None
        with open(self._path, "rb") as file:
            file.seek(self._names_offset + name)
            return file.read(_LONGEST_NAME).partition(b"\0")[0].decode(errors="replace")
