"""Finds a program's loop from its launches alone.

A kernel that runs once in each step cuts the trace into pieces with about as many launches each, whatever their shapes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy

from cuptiprof.analysis.cover import Cover
from cuptiprof.result.tables import Flags, Numbers, Rows

_LEAST_STEPS = 4
_LEAST_UNHEARD = 3  # steps. With fewer, those whose stacks were taken count too
_ALIKE = 0.1  # how far a step's number of launches may be from the usual one
_MOSTLY = 0.75
_RICH_KERNELS = 8  # in a step. With fewer, it may be one of a benchmark's loops, unless it is nearly all the work
_PLAIN_SHARE, _PLAIN_STEPS = 0.9, 20
_MOST_LAYERS = 150
_TRIED = 3  # of the kernels that have the same number of launches
_WARM = 1.2  # times the median step
_MOST_MICRO_BATCHES = 16
_LAYER_LAUNCHES = 100  # at most
_STALL, _RECURRING = 5, 3  # a step that takes so many times longer is left out, unless there are so many of them


class Steps(NamedTuple):
    """When each steady step began and ended. Most follow each other without a break."""

    starts: Numbers
    ends: Numbers

    def has(self, times: Numbers) -> Flags:
        latest = numpy.searchsorted(self.starts, times, "right") - 1
        inside: Flags = (latest >= 0) & (times < self.ends[latest])
        return inside


class _Loop(NamedTuple):
    """The pieces between the launches of one kernel, from the first usual piece to the last."""

    firsts: Numbers  # each piece's first row, and one past the last piece
    is_usual: Flags
    launches: int  # of a usual piece
    kernel_ns: int  # in the usual pieces
    kernels: int  # in one of them


def find_steps(rows: Rows, names: Numbers, waits: Numbers, untraced: Cover, is_named: Flags) -> Steps | None:
    """`rows` are one process's launches on one GPU, by their start. `waits` are the times at which its waits ended.

    `is_named` marks the launches of a module or an optimizer, whose owners differ from layer to layer.
    """
    earlier_ns = numpy.concatenate([[0], numpy.cumsum(rows["duration_ns"])])
    found = (_loop(rows, firsts, earlier_ns, untraced) for firsts in _cuts(rows, names))
    loops = [each for each in found if each and _is_the_programs(each, rows, earlier_ns, waits, is_named)]
    rich_from = max((each.firsts[0] for each in loops if each.kernels >= _RICH_KERNELS), default=0)
    loops = [each for each in loops if each.kernels >= _RICH_KERNELS or each.firsts[-1] > rich_from]  # no autotuner's
    if not loops:
        return None
    most_ns = max(each.kernel_ns for each in loops)
    large = (each for each in loops if each.kernel_ns >= _MOSTLY * most_ns)
    loop, *inner = sorted(large, key=lambda each: (-each.launches, -each.kernel_ns))
    for other in inner:
        if other.launches > (1 - _ALIKE) * loop.launches:
            loop = max(loop, other, key=lambda each: each.kernel_ns)
        elif _is_step_within(other, loop, rows, waits):
            loop = other
    was_heard, was_held = (
        numpy.diff(numpy.concatenate([[0], numpy.cumsum(rows[mark])])[loop.firsts]) > 0 for mark in ("heard", "held")
    )
    return _steady(rows["start_ns"][loop.firsts], loop.is_usual, was_heard, was_held)


def _cuts(rows: Rows, names: Numbers) -> Iterator[Numbers]:
    """Yields the launches of a few kernels for each number of launches, by name and by shape."""
    for kinds in (names, rows["kernel"]):
        order = numpy.argsort(kinds, kind="stable")
        _, begins, counts = numpy.unique(kinds[order], return_index=True, return_counts=True)
        for count in numpy.unique(counts[counts > _LEAST_STEPS]):
            alike = begins[counts == count]
            for begin in alike[numpy.argsort(order[alike])[:_TRIED]]:
                firsts = order[begin : begin + count]
                calls = rows["correlation"][firsts]
                yield firsts[numpy.concatenate([[True], calls[1:] != calls[:-1]])]  # a graph is never several steps


def _loop(rows: Rows, firsts: Numbers, earlier_ns: Numbers, untraced: Cover) -> _Loop | None:
    if len(firsts) <= _LEAST_STEPS:
        return None
    lengths, times = numpy.diff(firsts), rows["start_ns"][firsts]
    is_whole = untraced.within(times[:-1], times[1:]) == 0
    launches = int(numpy.sort(lengths)[len(lengths) // 2])
    is_usual = is_whole & (abs(lengths - launches) <= _ALIKE * launches)
    if len(usual := numpy.flatnonzero(is_usual)) < _LEAST_STEPS:
        return None
    inside, middle = slice(usual[0], usual[-1] + 1), usual[len(usual) // 2]
    if len(usual) < _MOSTLY * is_whole[inside].sum():
        return None
    return _Loop(
        firsts=firsts[usual[0] : usual[-1] + 2],
        is_usual=is_usual[inside],
        launches=launches,
        kernel_ns=int(numpy.diff(earlier_ns[firsts])[usual].sum()),
        kernels=len(numpy.unique(rows["kernel"][firsts[middle] : firsts[middle + 1]])),
    )


def _is_the_programs(loop: _Loop, rows: Rows, earlier_ns: Numbers, waits: Numbers, is_named: Flags) -> bool:
    """Whether it may be the program's step, so that all before it is start-up. A model's layers repeat too."""
    pieces, all_ns = int(loop.is_usual.sum()), int(earlier_ns[-1])
    if loop.kernels < _RICH_KERNELS:
        return loop.kernel_ns >= _PLAIN_SHARE * all_ns and pieces >= _PLAIN_STEPS
    first, end = loop.firsts[len(loop.firsts) // 2 - 1 :][:2]
    has_graph = len(numpy.unique(rows["correlation"][first:end])) < end - first
    named = rows["owner"][first:end][is_named[first:end]]
    comes_again = len(named) > 0 and numpy.isin(named, rows["owner"][end : 2 * end - first]).all()
    may_be_layer = loop.launches <= _LAYER_LAUNCHES and pieces <= _MOST_LAYERS and not has_graph and not comes_again
    is_most = loop.kernel_ns >= (all_ns - earlier_ns[loop.firsts[0]]) / 2
    return bool(is_most and (not may_be_layer or _is_waited_for(loop, rows, waits)))


def _is_waited_for(loop: _Loop, rows: Rows, waits: Numbers) -> bool:
    return bool((numpy.diff(numpy.searchsorted(waits, rows["start_ns"][loop.firsts])) > 0).mean() >= _MOSTLY)


def _is_step_within(inner: _Loop, outer: _Loop, rows: Rows, waits: Numbers) -> bool:
    """Whether a loop inside another is the step, as a token is within a request. A micro-batch or a layer is not."""
    most = _MOST_MICRO_BATCHES if _is_waited_for(inner, rows, waits) else _MOST_LAYERS
    return outer.launches > (most + 1) * inner.launches


def _steady(times: Numbers, is_usual: Flags, was_heard: Flags, was_held: Flags) -> Steps | None:
    """Leaves out the steps that warm up, those that cuptiprof slowed, and one or two that stall."""
    lengths = numpy.diff(times)
    if (is_usual & ~was_heard).sum() >= _LEAST_UNHEARD:
        is_usual = is_usual & ~was_heard
    usual_ns = numpy.median(lengths[is_usual])
    is_steady = is_usual & ~was_held & (lengths > 0)
    is_warm = lengths[1 : len(lengths) // 2] <= _WARM * usual_ns
    is_steady[: 1 + (is_warm.argmax() if is_warm.any() else len(is_warm))] = False
    stalls = is_steady & (lengths > _STALL * usual_ns)
    if stalls.sum() < _RECURRING:
        is_steady &= ~stalls
    return Steps(times[:-1][is_steady], times[1:][is_steady]) if is_steady.any() else None
