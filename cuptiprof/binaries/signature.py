"""A file of kernels, their signatures, and finding one by the name that its author gave it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from cuptiprof.binaries.targets import PtxVersion, Target
from cuptiprof.errors import InputError, shown
from cuptiprof.lexing import split_top_level
from cuptiprof.names.demangle import demangle, plain_name
from cuptiprof.names.patterns import abbreviates, spells, split_parameters

_LIBRARIES = ("cub::", "thrust::")  # whose headers put kernels of their own in a file
_C_TYPES = {
    "float": "f32", "double": "f64", "__half": "f16", "__nv_bfloat16": "bf16", "bool": "u8",
    "signed char": "i8", "unsigned char": "u8", "short": "i16", "unsigned short": "u16",
    "int": "i32", "unsigned int": "u32", "long": "i64", "unsigned long": "u64",
    "long long": "i64", "unsigned long long": "u64",
}  # fmt: skip


@dataclass(frozen=True)
class Parameter:
    """`type` is a scalar type such as f32, "pointer", "struct", or what little PTX and cubins tell:
    "int" (either sign, or an address) and "bits" (anything of that size)."""

    type: str
    size: int
    written: bool = True  # the kernel may store through it
    alignment: int | None = None  # of a struct, from PTX
    loaded: frozenset[int] = frozenset()  # the offsets in a struct that the kernel loads, from PTX

    def __str__(self) -> str:
        vague = {
            "int": f"int{self.size * 8}",
            "bits": f"b{self.size * 8}",
            "struct": f"struct of {self.size} bytes",
        }
        return vague.get(self.type, self.type)


@dataclass(frozen=True)
class Signature:
    """A kernel's parameters, and the limits that it puts on a launch."""

    symbol: str
    parameters: tuple[Parameter, ...]
    max_threads: int | None = None
    required_block: tuple[int, int, int] | None = None
    required_cluster: tuple[int, int, int] | None = None
    needs_cluster: bool = False
    # Known only from PTX:
    uses_dynamic_shared: bool = False
    reaches_cluster: bool = False
    syncs_grid: bool = False  # which traps unless the launch is cooperative

    @property
    def name(self) -> str:
        return plain_name(self.symbol)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"


@dataclass(frozen=True)
class Program:
    """PTX or a cubin."""

    origin: str
    image: bytes
    kernels: tuple[Signature, ...]
    target: Target
    variables: tuple[str, ...] = ()  # the symbols of its `__device__` variables
    static: frozenset[str] = frozenset()  # the symbols of a `.cu` file's static kernels
    ptx_version: PtxVersion | None = None  # that the driver must know
    ptx: str | None = None  # the image, or what it was built from
    assemble: Callable[[str], bytes] = field(default=str.encode, compare=False)  # makes an image of changed PTX

    def matching(self, name: str | None) -> list[Signature]:
        """By symbol, or by as much of its C++ name as tells it apart: `scale`, `ns::scale<float>`, `scale(float*)`."""
        wanted = "".join((name or "").split())
        if not name or not wanted:
            return self._meant_without_name()
        return (
            [each for each in self.kernels if wanted in (each.symbol, "".join(str(each).split()))]
            or [each for each in self.kernels if wanted in _aliases(each.symbol)]
            or [each for each in self.kernels if spells(name, demangle(each.symbol))]
        )

    def _meant_without_name(self) -> list[Signature]:
        own = [each for each in self.kernels if not each.name.startswith(_LIBRARIES)] or list(self.kernels)
        public = [each for each in own if each.symbol not in self.static]
        return public if len(public) == 1 else own

    def abbreviated_as(self, name: str) -> list[Signature]:
        return [each for each in self.kernels if abbreviates(name, demangle(each.symbol))]

    def find(self, name: str | None) -> Signature:
        if not self.kernels:
            raise InputError(
                f"{self.origin} has no kernel. Only __global__ functions (.entry in PTX) can be launched; "
                "name a template in a .cu file with its arguments, like k.cu:scale<float>."
            )
        wanted = (name or "").strip()
        found = self.matching(wanted) or self.abbreviated_as(wanted)
        if len(found) == 1:
            return found[0]
        if found:
            problem = f"has {len(found)} kernels" + (f" named {shown(name)}" if wanted else "")
        else:
            problem = f"has no kernel {shown(name)}"
            near = difflib.get_close_matches(wanted[:200], {each.name[:200] for each in self.kernels[:2000]}, 20, 0)
            found = sorted(self.kernels, key=lambda each: near.index(each.name) if each.name in near else len(near))
        lines = [f"  {each}" + (f"    {each.symbol}" if each.symbol != each.name else "") for each in found[:20]]
        more = [f"  and {len(found) - 20} more"] if len(found) > 20 else []
        raise InputError("\n".join([f"{self.origin} {problem}. Write FILE:NAME with one of these:", *lines, *more]))


def _aliases(symbol: str) -> set[str]:
    name, parameters = split_parameters(demangle(symbol))
    name = "".join(name.split())
    stem, bracket, template = name.partition("<")
    scopes = stem.split("::")
    stems = ["::".join(scopes[start:]) for start in range(len(scopes))]
    endings = ("", bracket + template, f"{bracket}{template}({''.join((parameters or '').split())})")
    return {each + ending for each in stems for ending in endings}


def with_cxx_types(symbol: str, parameters: list[Parameter]) -> tuple[Parameter, ...]:
    """Sharpens the parameters' types from a mangled name: PTX forgets signs and pointers, and a cubin all but sizes."""
    try:
        declared = split_top_level(split_parameters(demangle(symbol))[1] or "", opening="(<[")
    except InputError:
        declared = []
    if len(declared) != len(parameters):
        return tuple(parameters)
    sharpened = []
    for parameter, text in zip(parameters, declared, strict=True):
        bare = re.sub(r"\s*\b(const|volatile|restrict|__restrict)\b", "", text).strip()
        kind = "pointer" if bare.endswith("*") else _C_TYPES.get(bare)
        size = 8 if kind == "pointer" else int(kind.lstrip("bfiu")) // 8 if kind else None
        sharpened.append(Parameter(kind, size, parameter.written) if kind and size == parameter.size else parameter)
    return tuple(sharpened)
