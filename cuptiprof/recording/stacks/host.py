"""Looks at where a Python program's launching thread is, now and then, to give the GPU's gaps their lines."""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from types import FrameType

from cuptiprof.cupti.callback_filter import now_ns
from cuptiprof.events.stacks import Look
from cuptiprof.recording.stacks import frames as python
from cuptiprof.recording.stacks.finder import OwnerFinder
from cuptiprof.result.owners import Owner

_LOOK_SECONDS = 0.02  # each takes the GIL from the program, which on a virtual machine is slow to get it back
_ON_TIME_SECONDS = 0.0005
_MOST_LOOKS = 10_000  # that wait for a buffer, which never comes while nothing is launched


class HostLooks:
    """Runs on a thread of cuptiprof's."""

    def __init__(self, finder: OwnerFinder) -> None:
        self._finder = finder
        self._looks: deque[Look] = deque(maxlen=_MOST_LOOKS)

    def wait(self, ended: threading.Event, seconds: float) -> bool:
        """Does what `ended.wait` does, and looks meanwhile."""
        looks = max(round(seconds / _LOOK_SECONDS), 1)
        for _ in range(looks):
            due = time.monotonic() + seconds / looks
            if ended.wait(seconds / looks):
                return True
            # In between, the thread has kept us waiting until its next call, which is not where it spent that time.
            if not _ON_TIME_SECONDS < time.monotonic() - due < sys.getswitchinterval():
                with suppress(OSError):  # as where the working directory has gone
                    self._look()
        return False

    def take(self) -> list[Look]:
        return [self._looks.popleft() for _ in range(len(self._looks))]

    def _look(self) -> None:
        time_ns = now_ns()
        frames = python.of_program(_frame_of(self._finder.thread))
        if frames and _is_only_entered(frames[0]):
            del frames[0]
        if frames:
            place, library = python.places(python.positions(frames))
            self._looks.append(Look(time_ns, Owner(stage=python.stage_of(frames), place=place, library=library)))


def _is_only_entered(frame: FrameType) -> bool:
    """Python gives up the GIL on entering a function, so many looks find one on its first line, with no time spent."""
    code = frame.f_code
    return frame.f_lineno == code.co_firstlineno and code.co_name.isidentifier()  # unlike <module> and <lambda>


def _frame_of(thread: int) -> FrameType | None:
    """Before Python 3.12, a garbage collection can start inside this call and deadlock on the list of threads."""
    may_collect = sys.version_info < (3, 12) and gc.isenabled()
    if may_collect:
        gc.disable()
    try:
        return sys._current_frames().get(thread)
    finally:
        if may_collect:
            gc.enable()
