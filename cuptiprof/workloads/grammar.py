"""The workload grammar, the same on the command line and in Python.

[LABEL=]BUILTIN[:OPTION=VALUE,...]
[LABEL=]FILE[:KERNEL]<<<GRID,BLOCK[,SHARED]>>>(ARGUMENT,...)
"""

from __future__ import annotations

import difflib
import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cuptiprof import limits
from cuptiprof.binaries.programs import Programs
from cuptiprof.binaries.signature import Signature
from cuptiprof.errors import InputError, shown
from cuptiprof.gpu.device import Device
from cuptiprof.gpu.stream import Stream
from cuptiprof.lexing import split_top_level
from cuptiprof.units import format_bytes
from cuptiprof.workloads.arguments import Arguments
from cuptiprof.workloads.catalog import BUILTINS, option_texts, parse_builtin
from cuptiprof.workloads.configuration import parse_configuration
from cuptiprof.workloads.frameworks import made_current
from cuptiprof.workloads.spec import KernelSpec, Launch, PythonSpec, Spec, Work, WorkItem

_NOMINAL_L2_BYTES = 32 << 20  # stands in while input is checked with no GPU
_LABEL = re.compile(r"\s*([A-Za-z_][\w-]*)\s*=")
_EXAMPLE = "'k.ptx:saxpy<<<4096,256>>>(f32[1M], f32[1M], 2.0, 1M)'"


def l2_bytes_of(device: Device | None) -> int:
    return device.l2_bytes if device else _NOMINAL_L2_BYTES


def items_of(work: Work) -> list[WorkItem]:
    items: list[Any] = list(work) if isinstance(work, list | tuple) else [work]
    for item in items:
        if not isinstance(item, str | Launch) and not callable(item):
            raise InputError(
                f"{shown(item)} is not work. Give a workload string, a Launch, or a function: "
                "`lambda: x.sum()`, not `x.sum()`."
            )
    if not items:
        raise InputError("The list of work is empty. Give a workload string, a function or a Launch.")
    return items


def on_given_stream(item: WorkItem) -> WorkItem:
    """A plain function as a `Launch`, which runs it with its stream as the frameworks' current one."""
    if isinstance(item, str | Launch) or not callable(item) or not _accepts(item, 0):
        return item
    return Launch(lambda: item(), name=_python(item).label)  # it may have optional arguments, none for a stream


def split_label(text: str) -> tuple[str | None, str]:
    match = _LABEL.match(text)
    return (match[1], text[match.end() :].strip()) if match else (None, text.strip())


def builtin_parts(body: str) -> tuple[str, dict[str, str]] | None:
    """A built-in's kind and options; None for anything else."""
    kind, _, options = body.partition(":")
    kind = kind.strip().lower()
    return (kind, option_texts(kind, options)) if kind in BUILTINS and "<<<" not in body else None


def parse_workloads(items: Sequence[WorkItem], programs: Programs) -> list[Spec]:
    """Parses workloads that may share buffers, and checks them against the GPU if there is one."""
    device = programs.device
    l2_bytes = l2_bytes_of(device)
    names = Arguments(l2_bytes, programs.warn)
    specs: list[Spec] = []
    for item in items:
        if isinstance(item, str):
            limits.require(
                len(item), limits.WORKLOAD_CHARACTERS, "characters in a workload", "Put data in a .npy file."
            )
            try:
                spec = _parse(item.strip(), names, programs, l2_bytes)
            except InputError as error:
                raise InputError(f"In {shown(item, 120)}:\n{error}") from None
        else:
            spec = _python(item)
        labels = {each.label for each in specs}
        numbered = (f"{spec.label}_{number}" for number in range(2, len(specs) + 2))
        specs.append(replace(spec, label=next(each for each in (spec.label, *numbered) if each not in labels)))
    if device:
        _check_memory(specs, device)
    return specs


def _python(item: Launch | Callable[[], object]) -> PythonSpec:
    launch = item if isinstance(item, Launch) else None
    function: Callable[..., object] = item.function if isinstance(item, Launch) else item
    own = getattr(function, "__name__", type(function).__name__)
    if not launch or not _accepts(function, 1):
        if not _accepts(function, 0):
            cure = "the stream, or nothing" if launch else "no argument; wrap it in a lambda, or in Launch for a stream"
            raise InputError(f"The function {own} must take {cure}.")
        function = partial(_on_current_stream, function) if launch else function
    label = (launch and launch.name) or ("work" if own == "<lambda>" else own)
    return PythonSpec(
        label=str(label),
        text=f"python:{own}",
        function=function,
        takes_stream=bool(launch),
        data=launch.data if launch else (),
        graph=bool(launch and launch.graph),
    )


def _accepts(function: Callable[..., object], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:
        pass  # a built-in function has no signature to check
    return True


def _on_current_stream(function: Callable[[], object], stream: Stream) -> None:
    with made_current(stream):
        function()


def _parse(text: str, names: Arguments, programs: Programs, l2_bytes: int) -> Spec:
    label, body = split_label(text)
    if builtin := builtin_parts(body):
        return parse_builtin(label or builtin[0], text, *builtin, names, l2_bytes)

    # A template's closing brackets come before the launch's opening ones, and a shift in the grid after them.
    head, opened, rest = body.partition("<<<")
    configuration, closed, call = rest.partition(">>>")
    path, name = _path_and_kernel(head.strip())
    if not opened and not os.path.exists(path) and not re.search(r"[./]", path):
        near = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(path[:40], BUILTINS, 1))
        raise InputError(f"{shown(path)} is no built-in and no file.{near} The built-ins: {', '.join(BUILTINS)}.")
    program, signature = programs.find(path, name)
    call = call.strip().removesuffix(";").rstrip() or "()"
    try:
        if not closed or call[0] + call[-1] != "()":
            raise InputError(f"A kernel needs its grid, block and arguments, in quotes for the shell: {_EXAMPLE}.")
        shape = parse_configuration(
            configuration, signature, programs.device, programs.compiler.capability, programs.warn
        )
        texts = split_top_level(call[1:-1])
        if len(texts) != len(signature.parameters):
            raise InputError(_count_mismatch(len(texts), signature))
        arguments = []
        for position, (each, parameter) in enumerate(zip(texts, signature.parameters, strict=True), 1):
            try:
                arguments.append(names.parse(each, parameter))
            except InputError as error:
                raise InputError(f"Argument {position}, {shown(each)}: {error}") from None
    except InputError as error:
        raise InputError(f"{error}\nThe kernel is {signature}.") from None

    used = [
        (buffer, parameter.written)
        for argument, parameter in zip(arguments, signature.parameters, strict=True)
        for _, buffer in argument.pointers
    ]
    return KernelSpec(
        label=label or signature.name.partition("<")[0].rpartition("::")[2],
        text=text,
        buffers=tuple(dict.fromkeys(buffer for buffer, _ in used)),
        written=tuple(dict.fromkeys(buffer for buffer, written in used if written)),
        program=program,
        signature=signature,
        grid=shape.grid,
        block=shape.block,
        shared_bytes=shape.shared_bytes,
        grouping=shape.grouping,
        arguments=tuple(arguments),
    )


def _path_and_kernel(head: str) -> tuple[str, str | None]:
    """Both may contain colons, so take the first split that names a file."""
    splits = [(head[: at.start()].strip(), head[at.end() :].strip() or None) for at in re.finditer(":", head[:4096])]
    splits.append((head, None))
    return next((split for split in splits if os.path.isfile(os.path.expanduser(split[0]))), splits[0])


def _count_mismatch(given: int, signature: Signature) -> str:
    wanted = len(signature.parameters)
    message = (
        f"The kernel takes {wanted} argument{'s' * (wanted != 1)}, and {given} {'was' if given == 1 else 'were'} given."
    )
    if "cudapy" in signature.symbol or "5ArrayI" in signature.symbol:
        return message + " Numba passes a 1-D array as seven: null, null, COUNT, ITEMSIZE, BUFFER, COUNT, ITEMSIZE."
    spare = signature.parameters[given:]
    if 0 < len(spare) <= 2 and all(each.type == "pointer" for each in spare):
        return message + " Triton adds scratch pointers at the end: pass null for them."
    return message


def _check_memory(specs: list[Spec], device: Device) -> None:
    total = sum(buffer.size for buffer in {buffer for spec in specs for buffer in spec.buffers})
    if total > device.memory_bytes:
        largest = max(specs, key=lambda spec: sum(buffer.size for buffer in spec.buffers))
        kernel = f"\nThe kernel is {largest.signature}." if isinstance(largest, KernelSpec) else ""
        raise InputError(
            f"The buffers take {total:,} bytes ({format_bytes(total)}), and this GPU has "
            f"{format_bytes(device.memory_bytes)}. Make those of {shown(largest.text, 120)} smaller.{kernel}"
        )
