"""A saved copy of all of a context's device memory."""

from __future__ import annotations

import ctypes

from cuptiprof.cupti import abi

_LEAVE_FREE_MB = 1024  # the copy goes to device memory first, and the profiler still needs some


class Checkpoint:
    """Taken on construction. It can be restored any number of times until `close`."""

    def __init__(self, context: int) -> None:
        self._state = abi.Checkpoint(ctypes.sizeof(abi.Checkpoint), context, reserveDeviceMB=_LEAVE_FREE_MB)
        abi.call("cuptiCheckpointSave", ctypes.byref(self._state))

    def restore(self) -> None:
        abi.call("cuptiCheckpointRestore", ctypes.byref(self._state))

    def close(self) -> None:
        abi.status_of("cuptiCheckpointFree", ctypes.byref(self._state))
