"""Turns what was seen of a range's instructions into each grid's source lines."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from cuptiprof import files
from cuptiprof.binaries.lines import Frames, LineTable, Location
from cuptiprof.cupti import cubins
from cuptiprof.cupti.cubins import Instruction
from cuptiprof.engine.collectors.probes import Observed
from cuptiprof.errors import InputError
from cuptiprof.names.demangle import OWN_PREFIX, demangle, plain_name
from cuptiprof.result import Grid, Line, Range

# The toolkit's headers, the system's, and Triton's own functions.
_LIBRARY = re.compile(r"/(?:cuda[^/]*|nvidia|usr)/(?:.*/)?include/|/triton/language/")
_MOST_OFFSETS = 16  # of a grid's code that has no lines. The rest are summed for each kernel
_CONTEXT_LINES = 3
_LONGEST_TEXT = 400


@dataclass
class _LineCounts:
    """The sums over some instructions."""

    stalls: Counter[str] = field(default_factory=Counter)
    accesses: Counter[str] = field(default_factory=Counter)
    callers: set[Location] = field(default_factory=set)


def with_lines(each: Range, observed: Observed) -> Range:
    """Code that several grids ran cannot be told apart, so each of them has all of it."""
    seen = [one for one in {*observed.stalls.at, *observed.accesses} if not one.function.startswith(OWN_PREFIX)]
    owners = _owners(each.grids, seen)
    grids = [_with_own(grid, [one for one in seen if grid.name in owners[one[:2]]], observed) for grid in each.grids]
    evidence = {
        "replays": observed.replays,
        "period_cycles": observed.period_cycles,
        "dropped_samples": observed.stalls.dropped,
        "overflowed": observed.stalls.overflowed,
        "obstacles": dict(observed.obstacles),
        "shared_code": sorted({plain_name(function) for (_, function), names in owners.items() if len(names) > 1}),
    }
    return replace(each, grids=tuple(grids), evidence={**each.evidence, "source": evidence})


def _owners(grids: Sequence[Grid], seen: Iterable[Instruction]) -> dict[tuple[int, str], set[str]]:
    """The grids that ran each function. One that is no grid's kernel was called by a kernel of its own cubin."""
    if grids[1:] and "kernel" in grids[1].facts:  # a graph, and then its kernels
        grids = grids[1:]
    functions = {one[:2] for one in seen}
    if len(grids) == 1:
        return {function: {grids[0].name} for function in functions}
    kernels = {function: {grid.name for grid in grids if _runs(grid, function[1])} for function in functions}
    of_cubin: dict[int, set[str]] = defaultdict(set)
    for (cubin, _), names in kernels.items():
        of_cubin[cubin] |= names
    return {function: names or of_cubin[function[0]] for function, names in kernels.items()}


def _runs(grid: Grid, function: str) -> bool:
    """A function that one kernel has to itself is called $KERNEL$FUNCTION."""
    return demangle(function.lstrip("$").partition("$")[0]) in grid.kernels


def _with_own(grid: Grid, instructions: Sequence[Instruction], observed: Observed) -> Grid:
    frames = {one: _table(one.cubin).frames(one.function, one.offset) for one in instructions}
    stalls, nothing = observed.stalls.at, Counter[str]()
    unplaced = sorted((one for one in instructions if not frames[one]), key=lambda one: _interest(one, observed))
    listed = set(unplaced[-_MOST_OFFSETS:])
    by_place: dict[Location | tuple[str, int | None], _LineCounts] = defaultdict(_LineCounts)
    for one in instructions:
        own = _users_frames(frames[one])
        counts = by_place[own[0] if own else (one.function, one.offset if one in listed else None)]
        counts.stalls += stalls.get(one, nothing)
        counts.accesses += observed.accesses.get(one, nothing)
        counts.callers.update(own[1:][-1:])
    source = _excerpts([place for place in by_place if isinstance(place, Location)])
    lines = [_line(place, counts, observed.counted, source) for place, counts in by_place.items()]
    lines.sort(key=lambda line: (-line.samples, line.file or "", line.line or 0, line.kernel or "", line.offset or 0))
    return replace(grid, lines=tuple(lines), source=source)


def _interest(one: Instruction, observed: Observed) -> tuple[bool, int, Instruction]:
    """An instruction that moves more than it needs is listed, however few samples it has."""
    moved = observed.accesses.get(one, Counter())
    wastes = (
        moved["sectors"] >= 2 * moved["ideal_sectors"] > 0 or moved["wavefronts"] >= 2 * moved["ideal_wavefronts"] > 0
    )
    return wastes, observed.stalls.at.get(one, Counter()).total(), one


def _users_frames(frames: Frames) -> Frames:
    """Without the libraries' functions that were inlined into the user's own, if there is any such."""
    known = [frame for frame in frames if frame.line]
    return tuple(frame for frame in known if not _LIBRARY.search(frame.file)) or tuple(known)


def _line(
    place: Location | tuple[str, int | None],
    counts: _LineCounts,
    counted: Sequence[str],
    source: Mapping[str, Mapping[str, str]],
) -> Line:
    line = Line(samples=counts.stalls.total(), stalls=dict(counts.stalls.most_common()))
    accesses: dict[str, Any] = {kind: counts.accesses[kind] for kind in counted}
    line = replace(line, **accesses)
    if not isinstance(place, Location):
        return replace(line, kernel=plain_name(place[0]), offset=place[1])
    callers = tuple(f"{caller.file}:{caller.line}" for caller in sorted(counts.callers))
    text = source.get(place.file, {}).get(str(place.line))
    return replace(line, file=place.file, line=place.line, text=text, inlined_at=callers)


def _table(checksum: int) -> LineTable:
    return _parsed(cubins.known().by_checksum.get(checksum, b""))


@functools.lru_cache(64)
def _parsed(cubin: bytes) -> LineTable:
    return LineTable(cubin)


def _excerpts(places: Sequence[Location]) -> dict[str, dict[str, str]]:
    """The text of these lines and of those around them, from each file that can be read."""
    excerpts: dict[str, dict[str, str]] = {}
    for file in sorted({place.file for place in places}):
        with suppress(InputError):
            text = files.read_text(file).split("\n") if os.path.isfile(file) else []
            near = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
            numbers = sorted({place.line + step for place in places if place.file == file for step in near})
            kept = {str(each): text[each - 1].rstrip()[:_LONGEST_TEXT] for each in numbers if 0 < each <= len(text)}
            excerpts |= {file: kept} if kept else {}
    return excerpts
