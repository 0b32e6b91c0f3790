"""Reads kernels' signatures out of PTX text."""

from __future__ import annotations

import math
import re
from collections import defaultdict

from cuptiprof.errors import InputError, shown
from cuptiprof.workloads.signature import Parameter, Program, Signature, with_cxx_types

_NOT_CODE = re.compile(r'"[^"\n]*"?|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_ENTRY = re.compile(r"\s+([\w$%]+)\s*(?:\(([^(){};]*)\))?([^(){}]*)\{")
_PARAMETER_TYPE = re.compile(r"\.([bsuf])(8|16|32|64|128)\b")
_PARAMETER_NAME = re.compile(r"([\w$%]+)(?:\[(\d{1,6})\])?")
_WORD = re.compile(r"[\w$%]+")
_INSTRUCTION = re.compile(r"(?:^|[\s{}:])(?:@!?[\w$%]+\s+)?([a-z][\w.:]*)\s+([^;]*)")
# These only read through an address. Any other instruction with an address operand is taken to write.
_READS = ("ld.", "ldu.", "prefetch", "tex.", "tld4.", "suld.", "cp.async.ca.", "cp.async.cg.")


def without_comments(text: str) -> str:
    """The code alone. Lines stay where they were, so that a compiler's messages still fit."""
    return _NOT_CODE.sub(lambda match: match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n"), text)


def read_ptx(text: str, origin: str) -> Program:
    code = without_comments(text.replace("\0", ""))
    version = re.search(r"\.version\s+(\d{1,3})\.(\d{1,3})", code)
    target = re.search(r"\.target\s+(?:sm|compute)_(\d{1,4})", code)
    if not version or not target:
        raise InputError(f"{origin} is not PTX: it has no .version and .target. Make PTX with `nvcc -ptx`.")
    kernels = []
    for piece in re.split(r"\.entry\b", re.sub(r'"[^"\n]*"', '""', code))[1:]:
        if entry := _ENTRY.match(piece):  # a declaration has no body
            kernels.append(_signature(entry, piece[entry.end() :], origin))
    image = code.encode("ascii", "replace")
    return Program(origin, image, tuple(kernels), (int(version[1]), int(version[2])), int(target[1]))


def _signature(entry: re.Match[str], body: str, origin: str) -> Signature:
    symbol, declared, directives = entry[1], entry[2] or "", entry[3]
    written = _written_through(_until_closed(body))
    parameters = []
    for declaration in filter(None, map(str.strip, declared.split(","))):
        kind = _PARAMETER_TYPE.search(declaration)
        name = _PARAMETER_NAME.fullmatch(
            "".join(declaration.replace("[", " [").rsplit(None, 1 + ("[" in declaration))[1:])
        )
        if not kind or not name:
            raise InputError(
                f"{origin}: kernel {shown(symbol)} has a parameter that cannot be passed from here: "
                f"{shown(declaration)}. Launch it from Python instead."
            )
        size = int(kind[2]) // 8 * int(name[2] or 1)
        scalar = {"f": f"f{kind[2]}", "s": f"i{kind[2]}", "u": "int", "b": "bits"}[kind[1]]
        what = "struct" if name[2] else "pointer" if ".ptr" in declaration else scalar
        parameters.append(Parameter(what, size, name[1] in written))
    most, exact = _shape(directives, "maxntid"), _shape(directives, "reqntid")
    return Signature(symbol, with_cxx_types(symbol, parameters), math.prod(most) if most else None, exact)


def _shape(directives: str, name: str) -> tuple[int, int, int] | None:
    match = re.search(rf"\.{name}\s+(\d{{1,6}})(?:\s*,\s*(\d{{1,6}}))?(?:\s*,\s*(\d{{1,6}}))?", directives)
    return (int(match[1]), int(match[2] or 1), int(match[3] or 1)) if match else None


def _until_closed(body: str) -> str:
    depth = 1
    for brace in re.finditer(r"[{}]", body):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return body[: brace.start()]
    return body


def _written_through(body: str) -> set[str]:
    """The registers and parameters whose value may reach a store, as its address or as its data.

    It ignores control flow, so it errs towards "written". What a load from memory returns is not followed:
    a pointer can only be in memory if it was stored there, which already counts.
    """
    sources: dict[str, set[str]] = defaultdict(set)
    reached: set[str] = set()
    for statement in re.sub(r"(?m)^[ \t]*\.loc\b.*", "", body).split(";"):
        if not (instruction := _INSTRUCTION.search(statement)):
            continue
        operation, operands = instruction.groups()
        if operation.startswith("call") or ("[" in operands and not operation.startswith(_READS)):
            reached.update(_WORD.findall(operands))
        elif "[" not in operands or operation.startswith("ld.param"):
            results, _, inputs = operands.partition("}" if operands.startswith("{") else ",")
            for result in _WORD.findall(results)[:8]:
                sources[result].update(_WORD.findall(inputs))
    pending = list(reached)
    while pending:
        new = sources.pop(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return reached
