"""A kernel's arguments: buffers, scalars and structs, checked against its signature and packed."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cuptiprof.binaries.signature import Parameter
from cuptiprof.errors import InputError, shown
from cuptiprof.lexing import split_top_level
from cuptiprof.units import parse_count, parse_number
from cuptiprof.workloads import structs
from cuptiprof.workloads.spec import Argument, BufferSpec
from cuptiprof.workloads.structs import Layout, Readings

# The `struct` module's code for each element type. bf16 is the upper half of an f32.
ELEMENTS = {
    "i8": "b", "u8": "B", "i16": "h", "u16": "H", "i32": "i", "u32": "I", "i64": "q", "u64": "Q",
    "f16": "e", "bf16": "H", "f32": "f", "f64": "d",
}  # fmt: skip
_ALIASES = {"float": "f32", "double": "f64", "half": "f16", "int": "i32", "uint": "u32", "bfloat16": "bf16"}
_WORDS = {"true": 1, "false": 0, "null": 0, "nullptr": 0}
_VECTOR_ELEMENTS = {
    "char": "i8", "uchar": "u8", "short": "i16", "ushort": "u16", "int": "i32", "uint": "u32", "long": "i64",
    "ulong": "u64", "longlong": "i64", "ulonglong": "u64", "half": "f16", "float": "f32", "double": "f64",
}  # fmt: skip
_VECTOR = re.compile(rf"(?:make_)?({'|'.join(_VECTOR_ELEMENTS)})([234])")
_STRUCT_KIND = re.compile(rf"\A(?:struct|{_VECTOR.pattern})\s*(?=\()")
_NAME = r"[A-Za-z_]\w*"
_BUFFER = re.compile(rf"(?:({_NAME})\s*:\s*)?(?:@(.+)|(\w+)\s*\[([^\]]*)\](?:\s*=\s*(.+))?)", re.DOTALL)
_FLOAT = re.compile(r"([-+]?(?:(?:\d+\.\d*|\.\d+)(?:e[-+]?\d+)?|\d+e[-+]?\d+))f?|([-+]?(?:inf|nan))", re.I | re.A)


def element_size(element: str) -> int:
    return struct.calcsize(ELEMENTS[element])


def pack(number: int | float, element: str) -> bytes:
    try:
        if element == "bf16":
            return struct.pack("<f", number)[2:]
        if element[0] != "f" and isinstance(number, float):
            if not number.is_integer():
                raise InputError(f"{number!r} is not a whole number, as {element} needs.")
            number = int(number)
        return struct.pack(f"<{ELEMENTS[element]}", number)
    except (struct.error, OverflowError):
        bits = 8 * element_size(element)
        spans = {
            "i": f" ({-(1 << bits - 1):,} to {(1 << bits - 1) - 1:,})",
            "u": f" (0 to {(1 << bits) - 1:,})",
        }
        raise InputError(f"{number:,} is out of range for {element}{spans.get(element[0], '')}.") from None


class Arguments:
    """Parses arguments, and remembers named buffers for the workloads that follow."""

    def __init__(self, l2_bytes: int, warn: Callable[[str], None]) -> None:
        self._l2_bytes, self._warn = l2_bytes, warn
        self.named: dict[str, BufferSpec] = {}

    def parse(self, text: str, parameter: Parameter) -> Argument:
        if _is_struct(text) and (parameter.type in ("struct", "bits") or "," in text):
            return structs.choose(self._struct(text), parameter, self._warn)
        if buffer := self._buffer(text):
            if parameter.size != 8 or parameter.type not in ("pointer", "int", "bits", "struct"):
                raise InputError(f"it is a buffer, and the kernel takes {parameter} there.")
            return Argument(bytes(8), ((0, buffer),))
        element, number = self._scalar(text)
        if parameter.type == "pointer" and number != 0:
            raise InputError("the kernel takes a pointer there. Give a buffer such as f32[1M], or null.")
        if parameter.type == "struct" and not element:
            raise InputError(f"the kernel takes a {parameter} there. Give its fields, like (f32[1M], i32=4, f64=0.5).")
        wanted = _element_for(parameter, number)
        if element and (element_size(element) != parameter.size or _clash(element, parameter)):
            raise InputError(f"it is {element}, and the kernel takes {parameter} there.")
        if not element and wanted and number:
            self._doubt(text, parameter, wanted, number)
        if not (element := element or wanted):
            raise InputError(f"the kernel takes {parameter} there, which {number!r} cannot be.")
        return Argument(pack(number, element))

    def _doubt(self, text: str, parameter: Parameter, element: str, number: int | float) -> None:
        if parameter.type == "bits":
            self._warn(
                f"{shown(text)} is passed as {element}, since the file gives only its size. "
                f"To choose the type, write it like {element}={text}."
            )
        elif parameter.type == "int" and number >= 1 << 8 * parameter.size - 1:
            self._warn(f"{shown(text)} is passed as {element}. PTX hides signs: a signed parameter will be negative.")

    def _struct(self, text: str) -> Readings:
        """`(FIELD, ...)`, `struct(FIELD, ...)`, or a vector such as `int2(0, 5)`."""
        kind, _, inner = text.partition("(")
        fields = split_top_level(inner[:-1])
        if not (vector := _VECTOR.fullmatch(kind.strip())):
            return structs.readings_of([self._field(field) for field in fields], vector=False if kind else None)
        if len(fields) != int(vector[2]):
            raise InputError(f"{kind.strip()} takes {vector[2]} numbers, and {shown(text)} has {len(fields)}.")
        element = _VECTOR_ELEMENTS[vector[1]]
        numbers = [[Layout.of(Argument(pack(self._number(field), element)), element)] for field in fields]
        return structs.readings_of(numbers, vector=True)

    def _field(self, text: str) -> Readings:
        if _is_struct(text):
            return self._struct(text)
        if buffer := self._buffer(text):
            return [Layout.of(Argument(bytes(8), ((0, buffer),)))]
        element, number = self._scalar(text)
        if text.lower().startswith("null"):
            return [Layout.of(Argument(bytes(8)))]
        if not element:
            element = "u8" if text.lower() in _WORDS else "f32" if isinstance(number, float) else "i32"
        return [Layout.of(Argument(pack(number, element)), element)]

    def shared(self, name: str) -> BufferSpec:
        if name not in self.named:
            known = f"Named so far: {', '.join(self.named)}." if self.named else ""
            raise InputError(f"no buffer is named {shown(name)}. Name it where it is first used: y:f32[1M]. {known}")
        return self.named[name]

    def _buffer(self, text: str) -> BufferSpec | None:
        if re.fullmatch(_NAME, text) and (text in self.named or text.lower() not in (*_WORDS, "inf", "nan", "l2")):
            return self.shared(text)
        if not (match := _BUFFER.fullmatch(text)):
            return None
        name, path, kind, count, fill = match.groups()
        if name in self.named:
            raise InputError(f"the buffer {name!r} is already defined. Write just {name} to share it.")
        if path:
            buffer = BufferSpec(_array_bytes(path.strip()), "u8", Path(path.strip()).expanduser(), name)
        else:
            element = _element(kind)
            size = parse_count(count, "its count", self._l2_bytes) * element_size(element)
            buffer = BufferSpec(size, element, self._fill(fill or "zeros", element), name)
        if name:
            self.named[name] = buffer
        return buffer

    def _fill(self, text: str, element: str) -> str | int | float:
        if text.lower() in ("zeros", "random", "arange"):
            return text.lower()
        try:
            number = self._number(text)
        except InputError:
            raise InputError(f"a buffer is filled with zeros, random, arange or a number, not {shown(text)}.") from None
        pack(number, element)
        return number

    def _scalar(self, text: str) -> tuple[str | None, int | float]:
        kind, typed, value = text.partition("=")
        return (_element(kind.strip()), self._number(value.strip())) if typed else (None, self._number(text))

    def _number(self, text: str) -> int | float:
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if match := _FLOAT.fullmatch(text):
            number = float(match[1] or match[2])
            if match[1] and math.isinf(number):
                raise InputError(f"{shown(text)} is out of range for any type.")
            return number
        exact = parse_number(re.sub(r"(?i)(?<=\d)(u?ll|u?l|u)$", "", text), self._l2_bytes)
        return int(exact) if exact.denominator == 1 else float(exact)


def _is_struct(text: str) -> bool:
    """Whether the text is one bracketed list, unlike `(1+2)*(3+4)`."""
    text = _STRUCT_KIND.sub("", text)
    inner = text[1:-1]
    return text[:1] + text[-1:] == "()" and not -1 < inner.find(")") < inner.find("(")


def _element(text: str) -> str:
    name = re.sub(r"^(?:(f)loat|(i)nt|(u)int)(\d+)(?:_t)?$", r"\1\2\3\4", text.lower())
    name = _ALIASES.get(name, re.sub(r"^s(?=\d)", "i", name))
    if name not in ELEMENTS:
        raise InputError(f"{shown(text)} is not a type. Use one of {', '.join(ELEMENTS)}.")
    return name


def _element_for(parameter: Parameter, number: int | float) -> str | None:
    """The type that a bare number takes. Where the signature gives only a size, the number's form decides."""
    if parameter.type in ELEMENTS:
        return parameter.type
    floating = parameter.type == "bits" and isinstance(number, float)
    element = f"{'f' if floating else 'i' if number < 0 else 'u'}{8 * parameter.size}"
    return element if element in ELEMENTS else None


def _clash(element: str, parameter: Parameter) -> bool:
    return parameter.type not in ("bits", "struct") and ("f" in element) != ("f" in parameter.type)


def _array_bytes(path: str) -> int:
    import numpy

    reader: Any = numpy.lib.format  # untyped in older releases
    try:
        array = reader.open_memmap(Path(path).expanduser(), mode="r")
    except Exception as error:  # numpy's header parser lets many kinds through
        raise InputError(
            f"{shown(path, 200)} is not a readable .npy file ({error}). Save one with numpy.save."
        ) from None
    if not array.nbytes:
        raise InputError(f"{shown(path, 200)} holds an empty array. Give one with data in it.")
    return int(array.nbytes)
