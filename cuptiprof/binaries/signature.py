"""A file of kernels, their signatures, and finding one by the name that its author gave it."""

from __future__ import annotations

import ctypes
import difflib
import functools
import re
from dataclasses import dataclass

from cuptiprof.errors import InputError, shown
from cuptiprof.lexing import split_top_level

_LONGEST_SYMBOL = 4096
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
    uses_dynamic_shared: bool = False  # known only from PTX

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
    ptx_version: tuple[int, int] | None = None  # None for a cubin
    ptx_target: int | None = None  # 90 for sm_90
    cubin_target: int | None = None
    variables: tuple[str, ...] = ()  # the symbols of its `__device__` variables

    def matching(self, name: str | None) -> list[Signature]:
        """By symbol, or by as much of its C++ name as tells it apart: `scale`, `ns::scale<float>`, `scale(float*)`."""
        wanted = "".join((name or "").split())
        found = [kernel for kernel in self.kernels if kernel.symbol == wanted]
        return found or [kernel for kernel in self.kernels if not wanted or wanted in _aliases(kernel.symbol)]

    def find(self, name: str | None) -> Signature:
        if not self.kernels:
            raise InputError(
                f"{self.origin} has no kernel. Only __global__ functions (.entry in PTX) can be launched; "
                "name a template in a .cu file with its arguments, like k.cu:scale<float>."
            )
        wanted, found = (name or "").strip(), self.matching(name)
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


@functools.lru_cache(4096)
def demangle(symbol: str) -> str:
    # nvcc prefixes a `static` kernel's symbol when it compiles for separate linking.
    mangled = re.sub(r"^__nv_static_\d+_\w*?_(?=_Z)", "", symbol[:_LONGEST_SYMBOL])
    if not mangled.startswith("_Z") or not (runtime := _cxx_runtime()):
        return symbol
    address = runtime["__cxa_demangle"]
    address.restype = ctypes.c_void_p
    if not (text := address(mangled.encode(errors="replace"), None, None, None)):
        return symbol
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        runtime.free(ctypes.c_void_p(text))


@functools.cache
def _cxx_runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def _parts(symbol: str) -> tuple[str, str | None]:
    """The qualified name, and the parameter list where the symbol has one."""
    text = demangle(symbol).removeprefix("void ").replace("(anonymous namespace)::", "")
    depth = 0
    for at in range(len(text) - 1, -1, -1) if text.endswith(")") else ():
        depth += {")": 1, "(": -1}.get(text[at], 0)
        if not depth:
            return re.sub(r"\[abi:\w+\]", "", text[:at]), text[at + 1 : -1]
    return text, None


@functools.lru_cache(4096)
def plain_name(symbol: str) -> str:
    """The C++ name without its return type and parameters."""
    return _parts(symbol)[0]


def _aliases(symbol: str) -> set[str]:
    name, parameters = _parts(symbol)
    name = "".join(name.split())
    stem, bracket, template = name.partition("<")
    scopes = stem.split("::")
    stems = ["::".join(scopes[start:]) for start in range(len(scopes))]
    endings = ("", bracket + template, f"{bracket}{template}({''.join((parameters or '').split())})")
    return {each + ending for each in stems for ending in endings}


def with_cxx_types(symbol: str, parameters: list[Parameter]) -> tuple[Parameter, ...]:
    """Sharpens the parameters' types from a mangled name: PTX forgets signs and pointers, and a cubin all but sizes."""
    try:
        declared = split_top_level(_parts(symbol)[1] or "", opening="(<[")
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
