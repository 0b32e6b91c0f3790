"""Flags that streams wait on, kept where the host can always release them."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum

from cuptiprof.deadline import watchdog
from cuptiprof.gpu.memory import PinnedBuffer


class Flag(IntEnum):
    """Word positions. enemy.ptx relies on the first two."""

    READY = 0  # the enemy runs
    ABORT = 1  # the enemy must end
    GO = 2  # everything is queued
    DONE = 3  # the victim has ended
    PROGRESS = 4  # launches that a relaunched enemy has finished


class Gate:
    """Words in pinned host memory. A stream wait has no time-out, but a CPU store here needs no driver call."""

    def __init__(self) -> None:
        self._memory = PinnedBuffer(4 * len(Flag))
        self._words = (ctypes.c_uint32 * len(Flag)).from_address(self._memory.address)
        self.forced = False  # the watchdog had to open it

    def close(self) -> None:
        self._memory.close()

    def __getitem__(self, flag: Flag) -> int:
        return int(self._words[flag])

    def address(self, flag: Flag) -> int:
        return self._memory.address + 4 * flag

    def set(self, flag: Flag) -> None:
        self._words[flag] = 1

    def open(self) -> None:
        """Releases every waiting stream and ends the enemy."""
        for flag in (Flag.ABORT, Flag.READY, Flag.GO):
            self.set(flag)

    def reset(self) -> None:
        """Clears the flags for one run."""
        self._words[:] = [0] * len(Flag)
        self.forced = False

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Opens the flags on any error."""
        try:
            yield
        except BaseException:
            self.open()
            raise

    def watched(self, patience: float) -> AbstractContextManager[None]:
        """Opens the flags if the block takes over `patience` seconds, as it does when it waits for held work."""
        return watchdog(patience, self._force)

    def _force(self) -> None:
        self.forced = True
        self.open()
