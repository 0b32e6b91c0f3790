"""Ranges that run only once, as they come."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack

from cuptiprof import limits
from cuptiprof.cupti.collection import ImageStore
from cuptiprof.engine.assemble import Counts, Measured
from cuptiprof.engine.clock import GridInfo
from cuptiprof.engine.collector import Recorder
from cuptiprof.formulas import counts_behind, is_additive

_NOT_ADDITIVE = "this metric cannot be added up over nested ranges that ran once; use replays(), or a .sum metric"


class Once:
    """Takes one pass over ranges that are entered and left in any nesting.

    Only one range can be counted at a time, so a parent is the sum of the pieces between and inside its children.
    """

    def __init__(self, recorder: Recorder, *, cold: bool, run: int = 0, shelf: ImageStore | None = None) -> None:
        self._recorder, self._cold = recorder, cold
        self._measured: list[Measured] = []
        self._pieces: list[range] = []  # of each range
        self._open: list[int] = []
        self._count = 0
        with ExitStack() as self._scope:
            self._scope.enter_context(recorder.recording())
            recorder.collect(None, shelf)
            recorder.begin_pass(run, cold=cold)
            self._scope = self._scope.pop_all()

    @property
    def depth(self) -> int:
        return len(self._open)

    def enter(self, name: str) -> None:
        limits.require(self.depth + 1, limits.NESTING, "nested ranges", "Flatten them.")
        limits.require(len(self._measured) + 1, limits.RANGES, "ranges", "Measure them in several parts.")
        outer = self._measured[self._open[-1]].path if self._open else ()
        if outer:
            self._end_piece()
        self._open.append(len(self._measured))
        self._measured.append(Measured((*outer, name), [GridInfo(name)]))
        self._pieces.append(range(self._count, self._count))
        self._begin_piece(flush=self._cold and not outer)

    def leave(self) -> None:
        self._end_piece()
        index = self._open.pop()
        self._pieces[index] = range(self._pieces[index].start, self._count)
        if self._open:
            self._begin_piece(flush=False)

    def _begin_piece(self, *, flush: bool) -> None:
        self._recorder.reserve()
        if flush:
            self._recorder.flush_cache()
        self._recorder.open([GridInfo("")])
        self._count += 1
        self._launching = self._recorder.clock.launching(0)
        self._launching.__enter__()

    def _end_piece(self) -> None:
        self._launching.__exit__(None, None, None)
        self._recorder.shut()

    def abandon(self, error: BaseException) -> None:
        """Ends without a result. It may raise an error that explains `error` better."""
        self._scope.__exit__(type(error), error, error.__traceback__)

    def finish(self) -> list[Measured]:
        """The ranges in the order entered. They have counts only if this was the last pass."""
        with self._scope:
            while self._open:
                self.leave()
            self._recorder.end_pass()
            runs, counts = self._recorder.runs(), self._recorder.counts()
        for measured, pieces in zip(self._measured, self._pieces, strict=True):
            measured.runs.append([[record for piece in pieces for record in runs[piece][0]]])
            if counts:
                measured.counts.append(_total(counts[pieces.start : pieces.stop]))
            if len(pieces) > 1:
                measured.missing = _NOT_ADDITIVE
        return self._measured


def _total(pieces: Sequence[Counts]) -> Counts:
    if len(pieces) == 1:
        return pieces[0]
    total = {name: sum(piece[name] for piece in pieces) if is_additive(name) else math.nan for name in pieces[0]}
    for name in total:
        hits, lookups, _ = counts_behind(name) or ("", "", "")
        if hits in total and total.get(lookups):
            total[name] = (100 if name.endswith(".pct") else 1) * total[hits] / total[lookups]
    return total
