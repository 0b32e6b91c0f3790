"""The three forms of a kernel's name that ncu's filters and reports use."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

from cuptiprof.names.demangle import demangle, plain_name

_LEADING_CONST = re.compile(r"(^|[(<]|, )((?:unsigned |signed |long )*[\w:]+) const\b")


@functools.lru_cache(4096)
def function_name(symbol: str) -> str:
    """With no namespace, template arguments or parameters."""
    name, replaced = plain_name(symbol), 1
    while replaced:
        name, replaced = re.subn(r"<[^<>]*>", "", name)
    return name.rpartition("::")[2].rpartition(" ")[2]


@functools.lru_cache(4096)
def nvidia_spelling(symbol: str) -> str:
    """`f(const float *, <unnamed>::Tile<32>)`, where GNU has `f(float const*, (anonymous namespace)::Tile<32u>)`."""
    name = demangle(symbol).replace("(anonymous namespace)", "<unnamed>")
    name = _LEADING_CONST.sub(r"\1const \2", name)
    name = re.sub(r"(?<=[\w>])([*&])", r" \1", name)
    name = re.sub(r"(?<=[<, ])(-?\d+)u?l{0,2}(?=[,>])", r"\1", name)
    name = re.sub(r"(?<=[< ])(true|false)(?=[,>])", lambda found: str(int(found[0] == "true")), name)
    return re.sub(r"(?<=>) (?=>)", "", name)


SPELLINGS: dict[str, Callable[[str], str]] = {"function": function_name, "demangled": nvidia_spelling, "mangled": str}
