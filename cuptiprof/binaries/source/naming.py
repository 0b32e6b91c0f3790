"""From a kernel's name, as it was printed or typed, to C++ that stands for its address."""

from __future__ import annotations

import re

from cuptiprof.binaries.ptx import without_comments
from cuptiprof.names.patterns import split_parameters

_SCOPE_OR_CALL = re.compile(r'"[^"\n]*"|\bnamespace\s+([\w:]+)\s*\{|[{}]|\b(\w+)\s*\(')


def expressions_for(name: str, source: str) -> list[str]:
    """In the order to try. A parameter list may be C++, which picks an overload, or only a signature of ours."""
    bare, parameters = split_parameters(name.strip())
    stem = bare.partition("<")[0].strip()
    address = f"&{_namespace_of(stem, source)}{bare}"
    return [address] if parameters is None else [address, f"static_cast<void (*)({parameters})>({address})"]


def _namespace_of(function: str, source: str) -> str:
    """The one that the file first declares it in. A table leaves it out."""
    scopes: list[str] = []
    for found in _SCOPE_OR_CALL.finditer(without_comments(source)):
        if found[2] == function:
            return "".join(scopes)
        if found[0].endswith("{"):
            scopes.append(f"{found[1]}::" if found[1] else "")
        elif found[0] == "}":
            del scopes[-1:]
    return ""
