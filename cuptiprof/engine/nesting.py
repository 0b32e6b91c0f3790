"""Nested ranges that run only once, as they come."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from cuptiprof import limits
from cuptiprof.engine.assemble import Counts, Measured
from cuptiprof.engine.cache import CachePolicy
from cuptiprof.engine.collector import Collector
from cuptiprof.engine.grids import GridInfo, Run
from cuptiprof.engine.loop import Loop
from cuptiprof.formulas import counts_behind, is_additive

_PIECE = "piece"
_NOT_ADDITIVE = "this metric cannot be added up over nested ranges that ran once; use replays(), or a .sum metric"


@dataclass
class _Entered:
    """A range, as the pieces from `first` up to, but not including, `end`."""

    path: tuple[str, ...]
    first: int
    end: int = 0


class NestedRanges:
    """Takes one pass over ranges that are entered and left in any nesting.

    Only one range can be counted at a time, so a parent is the sum of the pieces between and inside its children.
    """

    def __init__(self, collector: Collector, cache: CachePolicy, pass_number: int = 0, *, reruns: bool = False) -> None:
        self._collector = collector
        self._new_loop = partial(Loop, collector, cache, single_pass=pass_number, reruns=reruns)
        self._entered: list[_Entered] = []
        self._open: list[_Entered] = []
        self._left: list[_Entered] = []  # and not yet saved
        self._pieces: list[Measured] = []  # of the loops that have ended
        self._paused_ns = 0  # between those loops
        self._piece = ExitStack()
        self._start_loop()

    @property
    def depth(self) -> int:
        return len(self._open)

    @property
    def _piece_count(self) -> int:
        return len(self._pieces) + len(self._loop.measured)

    def enter(self, name: str) -> None:
        limits.require_room_for_range(len(self._entered), depth=self.depth + 1)
        outer = self._open[-1].path if self._open else ()
        self._piece.close()
        entered = _Entered((*outer, name), first=self._piece_count)
        self._entered.append(entered)
        self._open.append(entered)
        self._begin_piece(fresh=not outer)

    def leave(self, save: Callable[[list[Measured]], object] | None = None) -> None:
        """`save` gets the ranges that have been left since it was last given.

        That ends the pass and starts it again, which takes tens of milliseconds, so it is for plans of one pass.
        """
        self._piece.close()
        entered = self._open.pop()
        entered.end = self._piece_count
        self._left.append(entered)
        if save:
            self._pause_for(save)
        if self._open:
            self._begin_piece(fresh=False)

    def _pause_for(self, save: Callable[[list[Measured]], object]) -> None:
        began = time.monotonic_ns()
        self._end_loop()
        self._start_loop()
        self._collector.reserve()
        left, self._left = self._left, []
        save(self._whole(sorted(left, key=lambda each: each.first)))
        self._paused_ns += time.monotonic_ns() - began

    def _start_loop(self) -> None:
        self._loop = self._new_loop()
        self._replays = self._loop.replays()
        next(self._replays)

    def _end_loop(self) -> None:
        """The pauses are taken out of the times, so that they do not lengthen a range that was open across one."""
        next(self._replays, None)
        for piece in self._loop.measured:
            piece.runs = [_earlier(run, self._paused_ns) for run in piece.runs] if self._paused_ns else piece.runs
        self._pieces += self._loop.measured

    def _whole(self, ranges: Sequence[_Entered]) -> list[Measured]:
        return [_joined(each.path, self._pieces[each.first : each.end]) for each in ranges]

    def _begin_piece(self, *, fresh: bool) -> None:
        timed = self._piece.enter_context(self._loop.range(_PIECE, fresh=fresh))
        self._piece.enter_context(timed(_PIECE))

    def abandon(self, error: BaseException) -> None:
        """Ends without a result. It may raise an error that explains `error` better."""
        try:
            self._replays.throw(error)
        except BaseException as raised:
            if raised is not error:
                raise

    def finish(self) -> list[Measured]:
        """The ranges in the order entered. They have counts only if this was the last pass."""
        try:
            while self._open:
                self.leave()
        except BaseException as error:
            self.abandon(error)
            raise
        self._end_loop()
        return self._whole(self._entered)


def _earlier(run: Run, nanoseconds: int) -> Run:
    records = [each._replace(start=each.start - nanoseconds, end=each.end - nanoseconds) for each in run.all_records()]
    return replace(run, records={_PIECE: records})


def _joined(path: tuple[str, ...], pieces: Sequence[Measured]) -> Measured:
    name = path[-1]
    whole = Measured(path, [GridInfo(name)])
    if runs := [run for piece in pieces for run in piece.runs]:
        records = [record for run in runs for record in run.all_records()]
        whole.runs.append(Run({name: records}, elsewhere=[kernel for run in runs for kernel in run.elsewhere]))
    if counts := [counts for piece in pieces for counts in piece.counts]:
        whole.counts.append(_total(counts))
    if len(pieces) > 1:
        whole.missing = _NOT_ADDITIVE
    return whole


def _total(pieces: Sequence[Counts]) -> Counts:
    """Sums are added, and a hit rate is worked out again from the sums behind it."""
    if len(pieces) == 1:
        return pieces[0]
    total = {name: sum(piece[name] for piece in pieces) if is_additive(name) else math.nan for name in pieces[0]}
    for name in total:
        hits, lookups, _ = counts_behind(name) or ("", "", "")
        if hits in total and total.get(lookups):
            scale = 100 if name.endswith(".pct") else 1
            total[name] = scale * total[hits] / total[lookups]
    return total
