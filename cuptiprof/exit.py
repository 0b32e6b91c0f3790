"""Ending a process where a normal exit could hang."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import NoReturn


def leave_at_once(status: int) -> NoReturn:
    """With what has been printed, but with no exit handlers, and no wait for the GPU."""
    import ctypes  # which `--help` does not need

    ctypes.CDLL(None).fflush(None)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(status)
