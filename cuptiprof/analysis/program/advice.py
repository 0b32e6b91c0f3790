"""What to change first in a program's step, from a table of rules.

What is at stake is the measured time that a change can remove at best, and never a prediction of what it will.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy

from cuptiprof.analysis.owners import Part, main_places
from cuptiprof.analysis.program.gaps import LATE, Gap, Step, gaps_of, main_lane, step_of
from cuptiprof.analysis.program.lanes import Lane, is_wait
from cuptiprof.analysis.program.summary import parts_of, row_of
from cuptiprof.analysis.records import PlacedRecord
from cuptiprof.names.families import is_fusable, is_gemm, is_unaligned
from cuptiprof.result import Result
from cuptiprof.result.events import Events
from cuptiprof.result.owners import BACKWARD, FORWARD, LOADER, LOADER_WAIT, OPTIMIZER, Owner

MOST_ADVICE = 3
_LEAST_SHARE = 0.05  # of a step
_LEAST_CHAIN = 3  # kernels
_IDLE_TENSOR_PCT = 1
_HICCUP_NS = 3_000_000
_HALF = 0.5
_SETS_THE_PACE = "Its workers set the pace, so other changes gain little until then."


@dataclass(frozen=True)
class Advice(PlacedRecord):
    """One thing to change."""

    code: str
    message: str
    at_stake_ns: float  # in one step


class _Program(NamedTuple):
    """What the rules read. Times are totals over the steady steps, but for the `step`'s."""

    result: Result
    events: Events
    lane: Lane
    step: Step
    gaps: Sequence[Gap]
    parts: Sequence[Part]


Stakes = Iterator[tuple[Owner | None, float]]  # times, each with what it is spent in


def _of_pageable_copies(gaps: Sequence[Gap]) -> set[Gap]:
    """Besides the copy itself, the host then allocates, touches and frees its pages, at the same line."""
    copies = {gap for gap in gaps if "pageable" in gap.detail}
    lines = {gap.owner.innermost for gap in copies if gap.owner}
    return copies | {gap for gap in gaps if gap.cause != "launch" and gap.owner and gap.owner.innermost in lines}


def _is_loaders(gap: Gap) -> bool:
    return gap.owner is not None and gap.owner.stage in (LOADER, LOADER_WAIT)


def _is_hiccup(gap: Gap, step: Step) -> bool:
    """Whether it is brief, and either as irregular as those that any host has, or perhaps the time of a stack."""
    is_brief = gap.cause == "host" and gap.time_ns < _HICCUP_NS * gap.count
    return is_brief and (not gap.is_regular or (step.is_slowed and not _is_loaders(gap)))


def _host_gaps(program: _Program, *, in_loader: bool) -> Stakes:
    of_copies = _of_pageable_copies(program.gaps)
    for gap in program.gaps:
        matters = gap.cause == "host" and not _is_hiccup(gap, program.step)
        if matters and _is_loaders(gap) == in_loader and gap not in of_copies:
            yield gap.owner, gap.time_ns


def _pageable_copies(program: _Program) -> Stakes:
    of_copies = _of_pageable_copies(program.gaps)
    return ((gap.owner, gap.time_ns) for gap in program.gaps if gap in of_copies)


def _pinned_copies(program: _Program) -> Stakes:
    return ((gap.owner, gap.time_ns) for gap in program.gaps if "pinned" in gap.detail)


def _late_launches_ns(program: _Program) -> int:
    if program.step.is_slowed:  # by cuptiprof
        return 0
    return sum(gap.time_ns for gap in program.gaps if gap.detail == LATE)


def _has_time_to_spare(program: _Program) -> bool:
    """Whether the host could have made up most of the time that the GPU waits for launches, had it not waited."""
    return program.step.wait_ns * program.step.count > _HALF * _late_launches_ns(program)


def _behind_ns(program: _Program) -> int:
    """Returns what the GPU loses while the host is behind it. A host that gets ahead also hides its hiccups."""
    late_ns = _late_launches_ns(program)
    return late_ns + min(sum(gap.time_ns for gap in program.gaps if _is_hiccup(gap, program.step)), late_ns)


def _waits(program: _Program) -> Stakes:
    lane, behind_ns = program.lane, _behind_ns(program)
    if lane.steps and _has_time_to_spare(program):
        waits = lane.spans_of(is_wait)
        waits = waits[lane.steps.has(waits["start_ns"])]
        times = numpy.bincount(waits["owner"], waits["duration_ns"])
        yield from ((program.events.owner(int(at)), behind_ns * times[at] / times.sum()) for at in times.nonzero()[0])


def _launches(program: _Program) -> Stakes:
    """Its line is the one that makes the most calls. A graph is one call, however many kernels it has."""
    if not _has_time_to_spare(program):
        rows = program.events.activity[program.lane.steady_places]
        _, firsts = numpy.unique(rows["correlation"], return_index=True)
        calls, per_call_ns = numpy.bincount(rows["owner"][firsts]), _behind_ns(program) / len(firsts)
        yield from ((program.events.owner(int(at)), per_call_ns * calls[at]) for at in calls.nonzero()[0])


def _chains(program: _Program) -> Stakes:
    """Yields the time of each simple kernel among several that follow each other."""
    events, places = program.events, program.lane.steady_places
    is_simple = numpy.zeros(len(events.activity), bool)
    for part in program.parts:
        is_eager = not part.owner or (part.owner.stage in (FORWARD, BACKWARD) and not part.owner.nodes)
        is_simple[part.launches] = is_eager and is_fusable(part.kernel)
    runs = numpy.cumsum(~is_simple[places])
    chained = places[is_simple[places] & (numpy.bincount(runs, is_simple[places])[runs] >= _LEAST_CHAIN)]
    times = numpy.bincount(events.activity["owner"][chained], events.activity["duration_ns"][chained])
    yield from ((events.owner(int(number)), times[number]) for number in times.nonzero()[0])


def _optimizer(program: _Program) -> Stakes:
    """Yields all but its longest op, since one pass over the parameters remains."""

    def op(part: Part) -> str:
        return str(part.owner and part.owner.op)

    own = (part for part in program.parts if part.owner and part.owner.stage == OPTIMIZER and not part.owner.nodes)
    own = (part for part in own if not is_gemm(part.kernel))  # as Muon has
    ops = [list(parts) for name, parts in groupby(sorted(own, key=op), op) if not name.startswith("_fused")]
    for parts in sorted(ops, key=lambda parts: sum(part.time_ns for part in parts))[:-1]:
        yield from ((part.owner, part.time_ns) for part in parts)


def _without_tensor_cores(program: _Program) -> Stakes:
    """A product with a vector is bound by memory, and would gain nothing."""
    for part in program.parts:
        if is_gemm(part.kernel):
            row = row_of(program.result, part.launches)
            if row.tensor_pct is not None and row.tensor_pct < _IDLE_TENSOR_PCT and row.bound in ("compute", "issue"):
                yield part.owner, part.time_ns


def _unaligned(program: _Program) -> Stakes:
    return ((part.owner, part.time_ns) for part in program.parts if is_unaligned(part.kernel))


RULES: dict[str, tuple[Callable[[_Program], Stakes], str]] = {
    "loader": (
        lambda program: _host_gaps(program, in_loader=True),
        "The GPU waits for the data loader. Give it more workers, or less to do for each sample.",
    ),
    "host": (
        lambda program: _host_gaps(program, in_loader=False),
        "The GPU waits for the host's own work. Move that out of the step, or do it while kernels are queued.",
    ),
    "pageable-copy": (
        _pageable_copies,
        "The GPU waits for a copy with pageable memory. Use a pinned buffer and non_blocking=True, or copy less often.",
    ),
    "copy": (
        _pinned_copies,
        "The GPU waits for a copy. Make it on a second stream, a step ahead, or copy less.",
    ),
    "wait": (
        _waits,
        "The host waits for the GPU, which then waits for launches. Read results less often, or a step later.",
    ),
    "launches": (
        _launches,
        "The host cannot launch fast enough. Capture the step in a CUDA graph, or give each launch more work.",
    ),
    "fuse": (
        _chains,
        "Chains of casts and elementwise kernels each pass over memory. Fuse them, as torch.compile does.",
    ),
    "optimizer": (
        _optimizer,
        "The optimizer passes over the parameters many times. Give it fused=True, or compile its step.",
    ),
    "tensor-cores": (
        _without_tensor_cores,
        "GEMMs run without the tensor cores. Use bf16 or fp16, or allow TF32.",
    ),
    "unaligned": (_unaligned, "GEMMs fall back on a slow kernel for odd sizes. Pad each size to a multiple of 8."),
}


def advise(result: Result, events: Events) -> list[Advice]:
    """Returns that for the process that ran kernels for longest. Without a loop there is none."""
    if not (lane := main_lane(events)) or not (step := step_of(lane)):
        return []
    program = _Program(result, events, lane, step, gaps_of(lane, events), parts_of(events, lane.steady_places))
    first, others, least_ns = [], [], _LEAST_SHARE * step.time_ns
    for code, (rule, message) in RULES.items():
        stakes = list(rule(program))
        at_stake_ns = float(sum(time_ns for _, time_ns in stakes)) / step.count
        if _waiting_for_workers_ns(stakes) / step.count >= least_ns:
            first.append(Advice(code, f"{message} {_SETS_THE_PACE}", at_stake_ns, **main_places(stakes)))
        elif at_stake_ns >= least_ns:
            others.append(Advice(code, message, at_stake_ns, **main_places(stakes)))
    return [*first, *sorted(others, key=lambda each: -each.at_stake_ns)][:MOST_ADVICE]


def _waiting_for_workers_ns(stakes: Iterable[tuple[Owner | None, float]]) -> float:
    """A loader's workers run beside the step, so any time that is saved elsewhere only adds to this wait."""
    return sum(time_ns for owner, time_ns in stakes if owner and owner.stage == LOADER_WAIT)
