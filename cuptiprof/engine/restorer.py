"""All of device memory, put back between replays."""

from __future__ import annotations

from contextlib import suppress

from cuptiprof.cupti.checkpoint import Checkpoint
from cuptiprof.engine.session import Session
from cuptiprof.errors import Error


class Snapshot:
    """CUPTI's checkpoint covers the allocations that exist when it is taken, and cannot tell when others appear."""

    def __init__(self, session: Session) -> None:
        self._gpu, self._context = session.gpu, session.context
        self._checkpoint: Checkpoint | None = None
        self.allocated_bytes = 0  # the most that has been allocated, or freed if negative, since the checkpoint

    def take(self) -> None:
        self.close()
        self._gpu.wait()
        self._checkpoint = Checkpoint(self._context)
        self._free_bytes: int | None = None
        self.allocated_bytes = 0

    def restore(self) -> None:
        assert self._checkpoint
        self._gpu.wait()
        self._checkpoint.restore()
        self._gpu.wait()

    def restore_after_error(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """For `ExitStack.push`. The program goes on, and must not find a replay's writes."""
        if error and self._checkpoint and not self._gpu.busy:
            with suppress(Error):
                self.restore()

    def watch(self) -> None:
        """Call it before and after the work, to notice allocations in between."""
        free = self._gpu.free_bytes()
        if self._free_bytes is not None:
            self.allocated_bytes = max(self.allocated_bytes, self._free_bytes - free, key=abs)
        self._free_bytes = free if self._free_bytes is None else None

    def close(self) -> None:
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint:
            checkpoint.close()
