"""A long measurement says how far it has come, how long it will take, and what would be faster."""

from __future__ import annotations

import logging
import time

from cuptiprof.units import format_time

LONG_SECONDS = 10.0
_LEAST_SECONDS = 1.0  # from which a rate is worth telling


class Progress:
    """Logs a note once the work looks like taking over ten seconds, and then every ten."""

    def __init__(self, things: str, total: int | None = None) -> None:
        self._things, self.total = things, total
        self._done = 0
        self._has_advised = False
        self.start_clock()

    def start_clock(self) -> None:
        """Call it again once start-up is over, to keep that out of the rate."""
        self._began, self._done_before = time.monotonic(), self._done
        self._due = self._began + _LEAST_SECONDS

    def advance(self, faster: str = "") -> None:
        """One more is done. The first note ends with `faster`."""
        now, self._done = time.monotonic(), self._done + 1
        if now < self._due or self._done == self.total:
            return
        each = (now - self._began) / (self._done - self._done_before)
        if each * (self.total or 2 * self._done) >= LONG_SECONDS:  # with no total, take it to be half way
            advice = "" if self._has_advised else faster
            logging.getLogger("cuptiprof").warning("%s", f"{self._estimate(each)} {advice}".strip())
            self._due, self._has_advised = now + LONG_SECONDS, True

    def _estimate(self, each: float) -> str:
        if self.total and self.total > self._done:
            left = _roughly(each * (self.total - self._done))
            return f"{self._done:,} of {self.total:,} {self._things} done, and {left} to go."
        pace = format_time(round(each, 4) * 1e9)
        return f"{self._done:,} {self._things} done, at {pace} each: {_roughly(1000 * each)} for each 1,000 more."


def _roughly(seconds: float) -> str:
    return f"about {max(seconds, 1):.0f} s" if seconds < 100 else f"about {seconds / 60:.0f} min"
