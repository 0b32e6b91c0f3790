"""Nested ranges that run only once, as they come."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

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
        self._loop = Loop(collector, cache, single_pass=pass_number, reruns=reruns)
        self._entered: list[_Entered] = []
        self._open: list[_Entered] = []
        self._piece = ExitStack()
        self._replays = self._loop.replays()
        next(self._replays)

    @property
    def depth(self) -> int:
        return len(self._open)

    def enter(self, name: str) -> None:
        limits.require_room_for_range(len(self._entered), depth=self.depth + 1)
        outer = self._open[-1].path if self._open else ()
        self._piece.close()
        entered = _Entered((*outer, name), first=len(self._loop.measured))
        self._entered.append(entered)
        self._open.append(entered)
        self._begin_piece(fresh=not outer)

    def leave(self) -> None:
        self._piece.close()
        self._open.pop().end = len(self._loop.measured)
        if self._open:
            self._begin_piece(fresh=False)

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
        next(self._replays, None)
        return [_joined(each.path, self._loop.measured[each.first : each.end]) for each in self._entered]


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
