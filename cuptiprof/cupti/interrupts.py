"""Python runs a program's signal handlers inside our callbacks, where what they raise would be lost in CUPTI."""

from __future__ import annotations

import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any

_CARRIER = signal.SIGURG  # which hardly a program uses
_DELAY_SECONDS = 0.05
_TIMER = "cuptiprof-interrupt"


def is_the_programs(error: BaseException) -> bool:
    """Whether it came from a signal handler, which is known by the frame that it was given."""
    if not isinstance(error, Exception):
        return True
    for frame, _ in traceback.walk_tb(error.__traceback__):
        values = list(frame.f_locals.values())
        values += [each for value in values if type(value) is tuple for each in value]
        if frame.f_back and any(isinstance(each, FrameType) and each is frame.f_back for each in values):
            return True
    return False


def raise_later(error: BaseException) -> None:
    """Raises it in the main thread, once the callback has returned."""
    if threading.current_thread() is not threading.main_thread():
        return

    def raise_it(number: int, frame: FrameType | None) -> None:
        signal.signal(_CARRIER, signal.SIG_DFL if before is None else before)
        raise error

    before = signal.signal(_CARRIER, raise_it)
    timer = threading.Timer(_DELAY_SECONDS, signal.pthread_kill, [threading.get_ident(), _CARRIER])
    timer.name = _TIMER
    timer.start()


def raise_now() -> None:
    """Outside a callback: raises what `raise_later` was given, if that has not happened yet."""
    for thread in threading.enumerate():
        if thread.name == _TIMER:
            thread.join()


def catch_those_at_entry() -> None:
    """A signal that came during a CUDA call is handled as the callback begins, before any `try` of ours."""
    usual = sys.unraisablehook

    def hook(lost: Any) -> None:
        outermost = lost.exc_traceback and lost.exc_traceback.tb_frame.f_globals.get("__name__")
        if outermost == "cuptiprof.cupti.callbacks" and is_the_programs(lost.exc_value):
            raise_later(lost.exc_value)
        else:
            usual(lost)

    sys.unraisablehook = hook
