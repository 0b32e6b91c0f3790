"""Putting memory back between replays."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto

from cuptiprof.cupti.checkpoint import Checkpoint
from cuptiprof.engine.session import Session
from cuptiprof.errors import Error
from cuptiprof.workloads.buffers import Buffers


class Undo(Enum):
    """How much of the work's effect on all device memory is undone."""

    NOTHING = auto()
    REPLAYS = auto()  # memory ends as one run of the work would leave it
    ALL = auto()  # as none would
    LAUNCH = auto()  # the same, for one launch, which allocates nothing and is about to go ahead


class Restorer:
    """Restores workloads' own buffers, and all of the context's memory if anything is to be undone.

    CUPTI's checkpoint covers the allocations that exist when it is taken, and cannot tell when others appear.
    """

    def __init__(self, session: Session, undo: Undo = Undo.NOTHING, buffers: Buffers | None = None) -> None:
        self._gpu, self._context = session.gpu, session.context
        self.undo, self._buffers = undo, buffers
        self._checkpoint: Checkpoint | None = None
        self.allocated_bytes = 0  # the most that one replay has allocated, or freed if negative

    @property
    def restores(self) -> bool:
        return self.undo is not Undo.NOTHING or bool(self._buffers and self._buffers.restores)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Goes around the other calls, and frees the checkpoint afterwards."""
        try:
            yield
        except BaseException:
            if not self._gpu.busy:  # the program goes on, and must not find a replay's writes
                with suppress(Error):
                    self.finish()
            raise
        finally:
            self._gpu.when_idle(self._free)

    def begin(self) -> None:
        if self.undo is not Undo.NOTHING:
            self._save()

    def finish(self) -> None:
        if self.undo in (Undo.ALL, Undo.LAUNCH):
            self._restore_checkpoint()

    def warmed_up(self) -> None:
        """Takes the checkpoint again, so that it covers what the first call allocated."""
        if self.undo in (Undo.REPLAYS, Undo.ALL):
            self._restore_checkpoint()
            self._save()

    def restore(self) -> None:
        self._restore_checkpoint()
        if self._buffers:
            self._buffers.restore()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Notices allocations that are made or freed inside."""
        if not self._checkpoint:
            yield
            return
        before = self._gpu.free_bytes()
        yield
        self.allocated_bytes = max(self.allocated_bytes, before - self._gpu.free_bytes(), key=abs)

    def _save(self) -> None:
        self._free()
        self._gpu.wait()
        self._checkpoint = Checkpoint(self._context)

    def _restore_checkpoint(self) -> None:
        if self._checkpoint:
            self._gpu.wait()
            self._checkpoint.restore()
            self._gpu.wait()

    def _free(self) -> None:
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint:
            checkpoint.close()
