"""Ranges that run only once, as they come. They may nest and overlap."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from cuptiprof.engine.assemble import Counts, Measured
from cuptiprof.engine.cache import CachePolicy
from cuptiprof.engine.collectors.ranges import RangeCollector
from cuptiprof.engine.grids import GridInfo, Run
from cuptiprof.engine.loop import Loop
from cuptiprof.events.key import LaunchKey
from cuptiprof.formulas import counts_behind, is_additive
from cuptiprof.result.owners import Owner

_NOT_ADDITIVE = "this metric cannot be added up over nested ranges that ran once; use replays(), or a .sum metric"
_NO_WORK = "the range ended before the program gave the GPU any work"


@dataclass(eq=False)
class OpenRange:
    """A range, and the pieces that have been counted while it was open."""

    path: tuple[str, ...]
    grid: GridInfo
    key: LaunchKey  # what it is known by in the program's other runs
    evidence: dict[str, Any] = field(default_factory=dict)
    order: int = 0  # in which it began, where that may differ from the order of ending
    owner: Owner | None = None
    pieces: list[Measured] = field(default_factory=list)
    cuts: str = ""  # a digest of its pieces' keys

    def whole(self) -> Measured:
        """Returns the sum of its pieces. It has counts only if they are from the last pass."""
        whole = Measured(self.path, [self.grid], evidence=dict(self.evidence), owner=self.owner, order=self.order)
        if runs := [run for piece in self.pieces for run in piece.runs]:
            records = [record for run in runs for record in run.all_records()]
            elsewhere = [kernel for run in runs for kernel in run.elsewhere]
            whole.runs.append(Run({self.grid.name: records}, elsewhere=elsewhere))
        if counts := [counts for piece in self.pieces for counts in piece.counts]:
            whole.counts.append(_total(counts))
        if len(self.pieces) != 1:
            whole.missing = _NOT_ADDITIVE if self.pieces else _NO_WORK
        return whole


class NestedRanges:
    """Takes one pass over ranges that are entered and left in any order.

    Only one range can be counted at a time, so each beginning and end cuts a piece, and a range is the sum of its own.
    They are counted from `resume` until `pause`, which reads the pieces out.
    """

    def __init__(self, cache: CachePolicy) -> None:
        self._cache, self._pass_number = cache, 0
        self._reruns = False
        self.open: list[OpenRange] = []
        self.left: list[OpenRange] = []  # and not yet read out
        self._loop: Loop | None = None
        self._replays: Generator[None, None, None] | None = None
        self._piece = ExitStack()
        self._paused_at: int | None = None
        self._paused_ns = 0  # in all, so far

    @property
    def counting(self) -> bool:
        return self._loop is not None

    def take_pass(self, number: int) -> None:
        """Chooses the pass, for work whose other runs take the other passes."""
        self._pass_number, self._reruns = number, True

    def resume(self, collector: RangeCollector) -> None:
        """Starts a pass, which takes tens of milliseconds."""
        self._images = collector.images
        loop = Loop(collector, self._cache, single_pass=self._pass_number, reruns=self._reruns)
        replays = loop.replays()
        next(replays)
        self._loop, self._replays = loop, replays
        if self._paused_at is not None:
            if not self._reruns:  # else the pass depends on the piece
                collector.reserve()
            self._paused_ns += time.monotonic_ns() - self._paused_at
        self._begin_piece()

    def enter(self, entered: OpenRange) -> None:
        self._piece.close()
        self.open.append(entered)
        self._begin_piece()

    def leave(self, entered: OpenRange, *, keep: bool = True, pausing: bool = False) -> None:
        """Closes a range. Pass `pausing` if `pause` comes next."""
        self._piece.close()
        self.open.remove(entered)
        if keep:
            self.left.append(entered)
        if not pausing:
            self._begin_piece()

    def cut(self) -> None:
        """Ends a piece and begins the next, within the same ranges."""
        self._piece.close()
        self._begin_piece()

    def pause(self) -> list[OpenRange]:
        """Ends the pass, and returns the ranges that have been left since the last pause.

        Pauses are taken out of the times, so that they do not lengthen a range that was open across one.
        """
        left, self.left = self.left, []  # first, since they have no counts if this fails
        if self._loop and self._replays:
            self._piece.close()
            self._paused_at = time.monotonic_ns() if self.open else None
            loop, replays, self._loop, self._replays = self._loop, self._replays, None, None
            next(replays, None)
            for piece in loop.measured if self._paused_ns else ():
                piece.runs = [_earlier(run, self._paused_ns) for run in piece.runs]
        return left

    def abandon(self, error: BaseException) -> None:
        """Ends without a result. It may raise an error that explains `error` better."""
        replays, self._loop, self._replays = self._replays, None, None
        try:
            if replays:
                replays.throw(error)
        except BaseException as raised:
            if raised is not error:
                raise

    def _begin_piece(self) -> None:
        if not self._loop or not self.open:
            return
        innermost = self.open[-1]
        if innermost.grid.is_one_launch:  # which is never cut
            self._images.next_key = innermost.key
        else:
            key = _digest(*(repr(each.key) for each in self.open), str(len(innermost.pieces)))
            self._images.next_key = key
            for each in self.open:
                each.cuts = _digest(each.cuts, key)
        name, fresh = innermost.grid.name, not any(each.pieces for each in self.open)
        grids = [innermost.grid] if innermost.grid.is_one_launch else None
        timed = self._piece.enter_context(self._loop.range(name, grids, fresh=fresh))
        self._piece.enter_context(timed(name))
        for each in self.open:
            each.pieces.append(self._loop.measured[-1])


def _digest(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(errors="replace"), digest_size=12).hexdigest()


def _earlier(run: Run, nanoseconds: int) -> Run:
    records = {
        grid: [each._replace(start=each.start - nanoseconds, end=each.end - nanoseconds) for each in records]
        for grid, records in run.records.items()
    }
    return replace(run, records=records)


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


def can_be_added_up(metrics: Sequence[str]) -> bool:
    """Whether a range of several pieces has all of those."""
    return not any(map(math.isnan, _total([dict.fromkeys(metrics, 1.0)] * 2).values()))
