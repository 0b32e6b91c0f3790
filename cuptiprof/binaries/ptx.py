"""Reads kernels' signatures out of PTX text."""

from __future__ import annotations

import math
import re
from collections import defaultdict

from cuptiprof.binaries.signature import Parameter, Program, Signature, with_cxx_types
from cuptiprof.binaries.targets import Target
from cuptiprof.errors import InputError, shown

_NOT_CODE = re.compile(r'"[^"\n]*"?|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_ENTRY = re.compile(r"\s+([\w$%]+)(?![\w$%])\s*(?!\s)(?:\(([^(){};]*)\))?([^(){}]*)\{")
_PARAMETER_TYPE = re.compile(r"\.([bsuf])(8|16|32|64|128)\b")
_PARAMETER_NAME = re.compile(r"([\w$%]+)(?:\[(\d{1,6})\])?")
_PARAMETER_LOAD = re.compile(
    r"\bld\.param(?:\.v([24]))?\.[bsuf](8|16|32|64)\b[^;\[]{1,200}\[([\w$%]+)(?:\+(\d{1,6}))?\]"
)
_VARIABLE = re.compile(r"(?<![\w.])\.global\s[^;={}()]{0,200}?\.[bsuf]\d+(?:x2)?\s+([A-Za-z_][\w$]*)\s*[\[;=]")
_FUNCTION = re.compile(r"\.func\s*(?:\([^()]{0,200}\))?\s*([\w$%]+)\s*(?:\([^(){};]*\))?[^(){};]{0,200}\{")
_GRID_BARRIER = "%envreg1"  # where a cooperative launch puts the barrier's address
_ACROSS_CLUSTER = re.compile(r"\bmapa\.|\bbarrier\.cluster|multicast::cluster")
_WORD = re.compile(r"[\w$%]+")
_INSTRUCTION = re.compile(r"(?:^|[\s{}:])(?:@!?[\w$%]+\s+)?([a-z][\w.:]{0,160})\s+([^;]*)")
# These only read through an address. Any other instruction with an address operand is taken to write.
_READS = ("ld.", "ldu.", "prefetch", "tex.", "tld4.", "suld.", "cp.async.ca.", "cp.async.cg.")


def without_comments(text: str) -> str:
    """The code alone. Lines stay where they were, so that a compiler's messages still fit."""
    return _NOT_CODE.sub(lambda match: match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n"), text)


def read_ptx(text: str, origin: str) -> Program:
    code = without_comments(text.replace("\0", ""))
    version = re.search(r"\.version\s+(\d{1,3})\.(\d{1,3})", code)
    target = re.search(r"\.target\s+(?:sm|compute)_(\d{1,4})([af]?)", code)
    if not version or not target:
        raise InputError(f"{origin} is not PTX: it has no .version and .target. Make PTX with `nvcc -ptx`.")
    kernels, dynamic = [], set(re.findall(r"\.extern\s+\.shared\b[^;\[]{0,200}?\s([\w$%]+)\s*\[", code))
    bare = re.sub(r'"[^"\n]*"', '""', code)
    syncing = _syncing_grid(bare, origin)
    for piece in re.split(r"\.entry\b", bare)[1:]:
        if entry := _ENTRY.match(piece):  # a declaration has no body
            kernels.append(_signature(entry, _until_closed(piece[entry.end() :], origin), origin, dynamic, syncing))
    image = code.encode("ascii", "replace")
    return Program(
        origin,
        image,
        tuple(kernels),
        Target(int(target[1]), target[2]),
        variables=tuple(dict.fromkeys(_VARIABLE.findall(code))),
        ptx_version=(int(version[1]), int(version[2])),
        ptx=image.decode(),
    )


def _waits_for_grid(body: str) -> bool:
    """In a debug build, any use of this_grid() reads the barrier's address. Only a sync adds to it."""
    return _GRID_BARRIER in body and "atom." in body


def _syncing_grid(code: str, origin: str) -> set[str]:
    """Each function that waits for the grid, or calls one that does."""
    if _GRID_BARRIER not in code:
        return set()
    bodies = {each[1]: _until_closed(code[each.end() :], origin) for each in _FUNCTION.finditer(code)}
    words = {name: set(_WORD.findall(body)) for name, body in bodies.items()}
    found = {name for name, body in bodies.items() if _waits_for_grid(body)}
    while callers := {name for name in words.keys() - found if words[name] & found}:
        found |= callers
    return found


def _signature(entry: re.Match[str], body: str, origin: str, dynamic_shared: set[str], syncing: set[str]) -> Signature:
    symbol, declared, directives = entry[1], entry[2] or "", entry[3]
    written, addresses = _follow_values(body)
    loaded = _loaded_offsets(body)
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
        what = (
            "struct"
            if name[2]
            else "pointer"
            if ".ptr" in declaration or (size == 8 and name[1] in addresses)
            else scalar
        )
        aligned = re.search(r"\.align\s+(\d{1,6})", declaration) if what == "struct" else None
        alignment = int(aligned[1]) if aligned else None
        parameters.append(Parameter(what, size, name[1] in written, alignment, frozenset(loaded[name[1]])))
    words = set(_WORD.findall(body)) if dynamic_shared or syncing else set()
    most = _shape(directives, "maxntid")
    return Signature(
        symbol,
        with_cxx_types(symbol, parameters),
        max_threads=math.prod(most) if most else None,
        required_block=_shape(directives, "reqntid"),
        required_cluster=_shape(directives, "reqnctapercluster"),
        needs_cluster=".explicitcluster" in directives,
        uses_dynamic_shared=bool(words & dynamic_shared),
        reaches_cluster=bool(_ACROSS_CLUSTER.search(body)),
        syncs_grid=_waits_for_grid(body) or bool(words & syncing),
    )


def _loaded_offsets(body: str) -> dict[str, set[int]]:
    """The bytes that are loaded from each parameter."""
    loaded: dict[str, set[int]] = defaultdict(set)
    for count, bits, name, offset in _PARAMETER_LOAD.findall(body):
        first = int(offset or 0)
        loaded[name].update(range(first, first + int(count or 1) * int(bits) // 8))
    return loaded


def _shape(directives: str, name: str) -> tuple[int, int, int] | None:
    match = re.search(rf"\.{name}\s+(\d{{1,6}})(?:\s*,\s*(\d{{1,6}}))?(?:\s*,\s*(\d{{1,6}}))?", directives)
    return (int(match[1]), int(match[2] or 1), int(match[3] or 1)) if match else None


def _until_closed(body: str, origin: str) -> str:
    depth = 1
    for brace in re.finditer(r"[{}]", body):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return body[: brace.start()]
    raise InputError(f"{origin} ends inside a kernel, so it is cut short. Copy or build it again.")


def _follow_values(body: str) -> tuple[set[str], set[str]]:
    """The names whose value may reach a store, as its address or its data; and those that are surely addresses.

    It ignores control flow, so it errs towards "written". What a load from memory returns is not followed:
    a pointer can only be in memory if it was stored there, which already counts.
    """
    sources: dict[str, set[str]] = defaultdict(set)
    reached: set[str] = set()
    converted: set[str] = set()
    for statement in re.sub(r"(?m)^[ \t]*\.loc\b.*", "", body).split(";"):
        if not (instruction := _INSTRUCTION.search(statement)):
            continue
        operation, operands = instruction.groups()
        if operation.startswith("call") or ("[" in operands and not operation.startswith(_READS)):
            reached.update(_WORD.findall(operands))
        elif "[" not in operands or operation.startswith("ld.param"):
            results, _, inputs = operands.partition("}" if operands.startswith("{") else ",")
            words = _WORD.findall(inputs)
            converted.update(words if operation.startswith("cvta.to.global") else ())
            for result in _WORD.findall(results)[:8]:
                sources[result].update(words)
    only_sources = (sources.get(register, set()) - {register} for register in converted)
    addresses = {name for names in only_sources if len(names) == 1 for name in names}
    pending = list(reached)
    while pending:
        new = sources.pop(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return reached, addresses
