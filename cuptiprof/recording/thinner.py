"""Keeps count of a long trace's parts, and says when those that are not kept need not be traced at all.

A program that is bound by its launches runs faster meanwhile.
"""

from __future__ import annotations

import math
import time

from cuptiprof.events import thinning

_LEAST_PAUSE_SECONDS = 1.0  # since turning tracing off and on holds the program up for some milliseconds


class Thinner:
    """A part ends after so many bytes of records. During a pause, it ends after the least time that one has taken."""

    def __init__(self, *, is_on: bool) -> None:
        self._is_on = is_on
        self._bytes, self._began = 0, time.monotonic()  # of the trace, and of its latest part
        self._part_seconds = math.inf
        self._paused_until: float | None = None

    @property
    def part(self) -> int:
        return self._bytes // thinning.PART_BYTES if self._is_on else 0

    @property
    def is_kept(self) -> bool:
        return thinning.is_kept(self.part, self.part)

    @property
    def is_worth_sampling(self) -> bool:
        return thinning.is_worth_sampling(self.part, self._bytes)

    @property
    def is_paused(self) -> bool:
        return self._paused_until is not None

    def add(self, size: int) -> None:
        """Counts so many more bytes of records."""
        if self.is_paused:  # they are the last from before
            return
        before, now = self.part, time.monotonic()
        self._bytes += size
        if self.part > before:
            self._part_seconds, self._began = min(self._part_seconds, now - self._began), now

    @property
    def _next_kept(self) -> int:
        part = self.part
        while not thinning.is_kept(part, part):
            part += 1
        return part

    def pause(self) -> bool:
        """Begins a pause and returns True, if the next part that is kept is far enough off."""
        if self.is_paused or self.is_kept:
            return False
        if (seconds := (self._next_kept - self.part) * self._part_seconds) >= _LEAST_PAUSE_SECONDS:
            self._paused_until = time.monotonic() + seconds
        return self.is_paused

    @property
    def is_due(self) -> bool:
        return self._paused_until is not None and time.monotonic() >= self._paused_until

    def resume(self) -> None:
        self._bytes, self._began = self._next_kept * thinning.PART_BYTES, time.monotonic()
        self._paused_until = None
