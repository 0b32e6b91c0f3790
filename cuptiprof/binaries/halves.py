"""Finds the FP16 instructions in a cubin that do no arithmetic.

Compilers load a constant as 0 * 0 + c, and widen a number as 0 + x. The counters take both for operations.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from typing import NamedTuple

from cuptiprof.binaries.cubin import target_number
from cuptiprof.binaries.elf import Elf

_CODE = ".text."
_INSTRUCTION_BYTES = 16
_OPERATIONS = {0x30: "add", 0x31: "fma", 0x32: "mul", 0x35: "fma"}  # by an instruction's first byte
_IN_TENSOR_CORE, _FIRST_WITHOUT = 0x35, 100  # from that target on, this byte means an integer addition
_OPCODE = re.compile(b"[%s]" % bytes(_OPERATIONS))
_ALL_REGISTERS, _ZERO = 2, 255  # a form of instruction, and a register


class Fp16Code(NamedTuple):
    """How many instructions a kernel has, for each of add, mul and fma."""

    all: Counter[str]
    moves: Counter[str]  # those that have the zero register as an addend or a factor


def fp16_code(cubin: bytes) -> dict[str, Fp16Code]:
    """Returns it for each function's symbol, or nothing if the cubin cannot be read."""
    try:
        elf, target = Elf(memoryview(cubin)), target_number(cubin)
    except (struct.error, IndexError, OverflowError, ValueError):
        return {}
    sections = zip(elf.section_names, elf.contents, strict=True)
    return {name.removeprefix(_CODE): _survey(bytes(code), target) for name, code in sections if name.startswith(_CODE)}


def _survey(code: bytes, target: int) -> Fp16Code:
    found = Fp16Code(Counter(), Counter())
    for match in _OPCODE.finditer(code[::_INSTRUCTION_BYTES]):
        opcode, form, _, first, second = struct.unpack_from("5B", code, match.start() * _INSTRUCTION_BYTES)
        if form & 1 or (opcode == _IN_TENSOR_CORE and target >= _FIRST_WITHOUT):  # an opcode has nine bits
            continue
        found.all[_OPERATIONS[opcode]] += 1
        found.moves[_OPERATIONS[opcode]] += first == _ZERO or (form & 0xF == _ALL_REGISTERS and second == _ZERO)
    return found
