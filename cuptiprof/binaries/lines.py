"""Finds the source line of an instruction, in a cubin's DWARF line table.

CUPTI's own lookup takes 5 ms an instruction, and gives only the innermost line of inlined code, which is often in a
header of the toolkit's. The calls around it are in an opcode of NVIDIA's, which DWARF libraries skip.
"""

from __future__ import annotations

import io
import os
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cuptiprof.binaries.elf import Elf

SECTION = ".debug_line"
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 0, 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _INLINED_AT = 1, 2, 0x90
_LAST_OPCODE = 255


class Location(NamedTuple):
    """A line of a file."""

    file: str
    line: int


Frames = tuple[Location, ...]  # a line, and then each call that it was inlined through


class LineTable:
    """One that is absent or damaged knows no lines."""

    def __init__(self, cubin: bytes) -> None:
        self._functions: dict[str, tuple[int, int]] = {}  # each one's section, and its offset there
        self._rows: dict[int, list[tuple[int, Frames]]] = defaultdict(list)  # of each section, by offset
        with suppress(struct.error, IndexError, OverflowError, ValueError, ZeroDivisionError):
            elf = Elf(memoryview(cubin))
            for section, offset, frames in _Program(elf).rows():
                self._rows[section].append((offset, frames))
            for rows in self._rows.values():
                rows.sort(key=lambda row: row[0])
            self._functions = {elf.name_of(symbol): (symbol.section, symbol.value) for symbol in elf.symbols}

    def frames(self, function: str, offset: int) -> Frames:
        section, start = self._functions.get(function, (-1, 0))
        rows = self._rows.get(section, [])
        index = bisect_right(rows, start + offset, key=lambda row: row[0])
        return rows[index - 1][1] if index else ()


class _Program:
    """Runs the table's opcodes."""

    def __init__(self, elf: Elf) -> None:
        contents = elf.section(SECTION)
        self._stream, self._size = io.BytesIO(contents), len(contents)
        self._relocations = elf.relocations(SECTION)

    def rows(self) -> Iterator[tuple[int, int, Frames]]:
        while self._stream.tell() < self._size:
            (length,) = self._fields("<I")
            end = self._stream.tell() + length
            self._read_header()
            while self._stream.tell() < end:
                yield from self._sequence()

    def _read_header(self) -> None:
        _, length = self._fields("<HI")
        end = self._stream.tell() + length
        self._step, _, self._line_base, self._line_range, self._first_special = self._fields("<BBbBB")
        self._operands = self._stream.read(self._first_special - 1)
        folders = ["", *iter(self._text, "")]
        self._files = [""]
        for name in iter(self._text, ""):
            folder, _, _ = (self._number() for _ in range(3))
            self._files.append(os.path.normpath(os.path.join(folders[folder], name)))
        self._stream.seek(end)

    def _sequence(self) -> Iterator[tuple[int, int, Frames]]:
        """The rows of one function. An inlined row names its call by that one's number among them, from 1."""
        section, offset, file, line = -1, 0, 1, 1
        callers: Frames = ()
        earlier: list[Frames] = [()]
        while True:
            (opcode,) = self._fields("B")
            if opcode >= self._first_special:
                steps, lines = divmod(opcode - self._first_special, self._line_range)
                offset, line = offset + steps * self._step, line + self._line_base + lines
            elif opcode == _EXTENDED:
                length = self._number()
                end, (kind,) = self._stream.tell() + length, self._fields("B")
                if kind == _END_SEQUENCE:
                    return
                if kind == _SET_ADDRESS:
                    section, offset = self._address()
                elif kind == _INLINED_AT:
                    callers = earlier[self._number()]
                self._stream.seek(end)
            elif opcode == _ADVANCE_LINE:
                line += self._number(signed=True)
            elif opcode == _SET_FILE:
                file = self._number()
            else:
                offset += self._advance(opcode)
            if opcode == _COPY or opcode >= self._first_special:
                earlier.append((Location(self._files[file], line), *callers))
                yield section, offset, earlier[-1]

    def _advance(self, opcode: int) -> int:
        """Reads any other standard opcode's operands, and returns the bytes by which it moves on."""
        if opcode == _FIXED_ADVANCE_PC:
            return self._fields("<H")[0]
        if opcode == _CONST_ADD_PC:
            return (_LAST_OPCODE - self._first_special) // self._line_range * self._step
        operands = [self._number() for _ in range(self._operands[opcode - 1])]
        return operands[0] * self._step if opcode == _ADVANCE_PC else 0

    def _address(self) -> tuple[int, int]:
        relocation = self._relocations.get(self._stream.tell())
        (stored,) = self._fields("<Q")
        if not relocation:  # the linker has dropped its function
            return -1, 0
        symbol, added = relocation
        return symbol.section, symbol.value + (added or stored)

    def _fields(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self._stream.read(struct.calcsize(layout)))

    def _text(self) -> str:
        return bytes(iter(lambda: self._fields("B")[0], 0)).decode(errors="replace")

    def _number(self, *, signed: bool = False) -> int:
        """In LEB128."""
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self._fields("B")
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift if signed and byte & 0x40 else 0)
        raise ValueError("the number has no end")
