"""The built-in workloads: their options, and the traffic that each is known to make."""

from __future__ import annotations

import difflib
from dataclasses import dataclass

from cuptiprof.errors import InputError, shown
from cuptiprof.lexing import split_top_level
from cuptiprof.units import SECTOR_BYTES, parse_count
from cuptiprof.workloads.arguments import Arguments
from cuptiprof.workloads.spec import BufferSpec, BuiltinSpec
from cuptiprof.workloads.stand_ins import RATES, parse_paced, parse_spin

VECTOR_BYTES = 16
DEFAULT_SIZE = "64MiB"
# A victim that is slow to come back to its data, so that the enemy evicts it; and an enemy that outlasts it.
# Up to half of a warm first lap hits only in the far half of L2, by where its blocks land, so there are many laps.
DEFAULT_VICTIM = "chase:size=0.125L2,blocks=32,threads=8,reps=32"
DEFAULT_ENEMY = "chase:size=4L2"
DEFAULT_PAIR = (f"victim={DEFAULT_VICTIM}", f"enemy={DEFAULT_ENEMY},reps=128")
_GRID = ("size", "reps", "blocks", "threads", "sms")
_SWITCH = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


@dataclass(frozen=True)
class Builtin:
    """One built-in kernel: its options, and what it does to its buffers."""

    about: str
    options: tuple[str, ...]
    reads: bool = True  # a number of sectors that follows from its size; so too `writes`
    writes: bool = False
    buffers: int = 1
    stride: int = 0  # the default gap between accesses; 0 for a kernel that touches every byte
    word: int = VECTOR_BYTES  # the size of one access


BUILTINS = {
    "stream": Builtin("reads a buffer", (*_GRID, "l1", "buffer")),
    "write": Builtin("writes a buffer", (*_GRID, "buffer"), reads=False, writes=True),
    "copy": Builtin("copies one buffer to another", (*_GRID, "l1", "buffer"), writes=True, buffers=2),
    "stride": Builtin("reads one word in every `stride` bytes", (*_GRID, "l1", "buffer", "stride"), stride=256, word=4),
    "chase": Builtin("follows pointers, `stride` bytes a node", (*_GRID, "l1", "stride"), stride=128, word=8),
    "increment": Builtin("adds 1 to every word in place", (*_GRID, "l1", "buffer"), writes=True),
    "upload": Builtin("copies from the host", ("size", "reps", "buffer"), reads=False),
    "paced": Builtin("reads and writes at set rates", (*_GRID, *RATES, "evict", "tensor", "scatter"), reads=False),
    "spin": Builtin("does arithmetic alone", (*_GRID[1:], "ops", "time", "shared"), reads=False),
}


def expected_sectors(spec: BuiltinSpec) -> tuple[int, int]:
    """The sectors that the workload's threads read and write."""
    builtin = BUILTINS[spec.kind]
    sectors = -(-spec.size // max(spec.stride, SECTOR_BYTES))
    if spec.kind == "chase":
        sectors = spec.size // spec.stride
    return sectors * spec.reps * builtin.reads, sectors * spec.reps * builtin.writes


def option_texts(kind: str, text: str) -> dict[str, str]:
    given: dict[str, str] = {}
    known = BUILTINS[kind].options
    for item in split_top_level(text):
        key, equals, value = (part.strip() for part in item.partition("="))
        key = key.lower()
        if not equals:
            raise InputError(f"{shown(item)} is not OPTION=VALUE. Write it like {kind}:size=32MiB,reps=4.")
        if key not in known:
            near = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(key[:40], known, 1))
            raise InputError(f"{kind} has no option {shown(key)}.{near} It has: {', '.join(known)}.")
        if key in given:
            raise InputError(f"{kind} has {key}= twice. Give it once.")
        given[key] = value
    return given


def parse_builtin(label: str, text: str, kind: str, given: dict[str, str], names: Arguments, l2: int) -> BuiltinSpec:
    builtin = BUILTINS[kind]

    def count(key: str, most: int) -> int | None:
        return parse_count(given[key], key, l2, most=most) if key in given else None

    name = given.get("buffer")
    if name is not None and not name.isidentifier():
        raise InputError(f"buffer={shown(name)} is not a name. Use letters and digits, like buffer=y.")
    shared = names.named.get(name or "")
    size = parse_count(given.get("size", str(shared.size) if shared else DEFAULT_SIZE), "size", l2)
    if shared and size > shared.size:
        raise InputError(f"size is {size:,} bytes, and the buffer {name!r} has only {shared.size:,}. Leave size out.")
    stride = count("stride", 1 << 40) or builtin.stride
    grain = SECTOR_BYTES if kind == "chase" else builtin.word
    for key, value, unit in (
        ("stride", stride, grain),
        ("size", size, 1 if kind == "upload" else builtin.word),
    ):
        if value % unit:
            raise InputError(
                f"{key} is {value:,} bytes, and {kind} needs a multiple of {unit}, like {value + -value % unit}."
            )
    if kind == "chase" and not 1 <= size // stride < 1 << 32:
        raise InputError(
            f"size is {size:,} bytes, and chase needs from 1 to 2^32 nodes of stride={stride}. Change one."
        )

    first = shared or BufferSpec(size, name=name)
    if name:
        names.named[name] = first
    # Nothing reads what `write` and `copy` store, so only a buffer with a name needs restoring from them.
    visible = kind == "increment" or (name is not None and kind in ("write", "upload"))
    spec = BuiltinSpec(
        label=label,
        text=text,
        buffers=(first, *(BufferSpec(size) for _ in range(builtin.buffers - 1))),
        written=(first,) if visible else (),
        sms=count("sms", 4096),
        kind=kind,
        size=size,
        reps=count("reps", (1 << 31) - 1) or 1,
        stride=stride,
        blocks=count("blocks", (1 << 31) - 1),
        threads=count("threads", 1024),
        l1=_switch(given, "l1", "off"),
    )
    if kind == "paced":
        evicts, tensor = _switch(given, "evict", "on"), _switch(given, "tensor", "off")
        return parse_paced(spec, given, l2, evicts=evicts, tensor=tensor, scatters=_switch(given, "scatter", "off"))
    return parse_spin(spec, given) if kind == "spin" else spec


def _switch(given: dict[str, str], key: str, default: str) -> bool:
    text = given.get(key, default).lower()
    if text not in _SWITCH:
        raise InputError(f"{key} is {shown(text)}. Give on or off.")
    return _SWITCH[text]
