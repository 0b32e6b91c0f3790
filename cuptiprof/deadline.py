"""Time limits for other people's work, which a pause of this process does not use up.

Ctrl-Z, a debugger or a busy host can stop a process for any length of time, and the clock goes on meanwhile.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LEAST_CHECKS = 4  # before a deadline can pass


class Deadline:
    """Check it often: the time between two checks counts for a quarter of the limit at most."""

    def __init__(self, seconds: float) -> None:
        self._seconds_left, self._longest_gap = seconds, seconds / _LEAST_CHECKS
        self._checked_at = time.monotonic()

    def has_passed(self) -> bool:
        before, self._checked_at = self._checked_at, time.monotonic()
        self._seconds_left -= min(self._checked_at - before, self._longest_gap)
        return self._seconds_left <= 0


@contextmanager
def watchdog(seconds: float, release: Callable[[], object]) -> Iterator[None]:
    """Calls `release` from another thread if the block outlasts a `Deadline`, and never after the block."""
    deadline, ended = Deadline(seconds), threading.Event()

    def watch() -> None:
        while not ended.wait(seconds / _LEAST_CHECKS / 2):
            if deadline.has_passed():
                release()
                return

    thread = threading.Thread(target=watch, name="cuptiprof-watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
