"""Putting memory back between replays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from enum import Enum, auto
from typing import Any

from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.checkpoint import Checkpoint
from cuptiprof.cupti.status import MULTIPLE_SUBSCRIBERS, CuptiError
from cuptiprof.engine.restore.arrays import pool_frees
from cuptiprof.engine.restore.guard import SAFE_WITHOUT_RESTORE, MemoryGuard
from cuptiprof.engine.restore.program_state import ProgramState
from cuptiprof.engine.restore.threads import other_threads
from cuptiprof.engine.session import Session
from cuptiprof.engine.waiting import announced
from cuptiprof.errors import Error, InputError, some
from cuptiprof.workloads.buffers import Buffers

_SLOW_SAVE = (
    "Still copying the GPU's memory, to restore it from. What does not fit there goes to the host, then to disk."
)


class Undo(Enum):
    """How much of Python code's effect on memory is undone."""

    REPLAYS = auto()  # memory ends as one run of the work would leave it
    ALL = auto()  # as none would


class Restorer:
    """Restores workloads' own buffers, if it is given any.

    Inside `guarding`: `begin`, the warm-up, `warmed_up`, then `restore` before each replay, and `finish`.
    """

    whole_context = False  # all of its memory is restored
    ends_with_one_run = False  # so the last run must start from a restore
    subscriber: Subscriber | None = None  # one that is listening already, since CUPTI takes no second

    def __init__(self, buffers: Buffers | None = None) -> None:
        self._buffers = buffers
        self.evidence: dict[str, Any] = {}  # of what could not be restored

    @property
    def restores(self) -> bool:
        return self.whole_context or bool(self._buffers and self._buffers.restores)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        yield

    def begin(self) -> None:
        pass

    def warmed_up(self) -> None:
        pass

    def check(self) -> None:
        """Raises now if the next restore would refuse, so that the work is not run again in between."""

    def restore(self) -> None:
        if self._buffers:
            self._buffers.restore()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Goes around each measured replay."""
        yield

    def finish(self) -> None:
        pass


class LaunchRestorer(Restorer):
    """Undoes every replay of one launch, with CUPTI's checkpoint. The rest of the program must stand still."""

    whole_context = True

    def __init__(self, session: Session, buffers: Buffers | None = None) -> None:
        super().__init__(buffers)
        self._session, self._gpu = session, session.gpu
        self._checkpoint: Checkpoint | None = None

    @contextmanager
    def guarding(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            # The program goes on, and must not find a replay's writes.
            if self._checkpoint and not self.ends_with_one_run and not self._gpu.busy:
                with suppress(Error):
                    self.finish()
            raise
        finally:
            self._gpu.when_idle(self._free)

    def begin(self) -> None:
        self._save()

    def restore(self) -> None:
        self._put_back()
        super().restore()

    def finish(self) -> None:
        self._put_back()

    def _save(self) -> None:
        self._free()
        self._gpu.wait()
        with announced(_SLOW_SAVE):
            self._checkpoint = Checkpoint(self._session.context)

    def _put_back(self) -> None:
        assert self._checkpoint
        self._gpu.wait()
        self._checkpoint.restore()
        self._gpu.wait()

    def _free(self) -> None:
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint:
            checkpoint.close()


class ProgramRestorer(LaunchRestorer):
    """Undoes runs of Python code, which may build state, free memory and have other threads beside it.

    Every run starts from the state before the first. So where a restore would do harm, stopping short of it leaves the
    program as one plain run would.
    """

    def __init__(self, session: Session, undo: Undo, buffers: Buffers | None = None) -> None:
        super().__init__(session, buffers)
        self.ends_with_one_run = undo is Undo.REPLAYS

    @contextmanager
    def guarding(self) -> Iterator[None]:
        self._others = other_threads()
        self._guard = MemoryGuard(self._gpu.timeout)
        self._first_outcome: Counter[tuple[int, int]] | None = None
        with ExitStack() as self._listening:
            self._listen(writes=True)
            with super().guarding():
                yield

    def _listen(self, *, writes: bool) -> None:
        self._listening.close()
        try:
            self._listening.enter_context(self._guard.listening(self.subscriber, writes=writes))
            self._heard = True
        except CuptiError as error:
            if error.status != MULTIPLE_SUBSCRIBERS:  # torch.profiler keeps the callbacks once it has run
                raise
            self._heard = False

    def begin(self) -> None:
        self._program = ProgramState(self._session)
        self._guard.pinned_earlier = self._program.pinned_bytes
        if hazard := self._hazard():
            raise InputError(f"restore=True is not safe here: {hazard}. Nothing has run.\n{SAFE_WITHOUT_RESTORE}")
        self._save()

    def warmed_up(self) -> None:
        self._first_outcome = self._program.outcome()
        self._start_again()
        self._others = other_threads()
        self._listen(writes=bool(self._others))
        self._save()  # so that it covers what the first call allocated

    def check(self) -> None:
        if harm := self._harm():
            raise InputError(
                f"restore=True stopped before a restore, because {harm}. Memory is as the work's last run left it.\n"
                f"{SAFE_WITHOUT_RESTORE}"
            )

    def restore(self) -> None:
        warming_up = self._first_outcome is None  # so the checkpoint lacks what the work has built
        with self._keeping_new_arrays() if warming_up else nullcontext():
            super().restore()
        self._program.host.restore()

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = self._gpu.free_bytes()
        yield
        if allocated := before - self._gpu.free_bytes():
            self.evidence["allocated_bytes"] = max(self.evidence.get("allocated_bytes", 0), allocated, key=abs)

    def finish(self) -> None:
        if not self.ends_with_one_run:
            self._start_again()
        elif differing := self._program.outcome() - (self._first_outcome or Counter()):
            self.evidence["differing_arrays"] = differing.total()

    def _start_again(self) -> None:
        """The host's state is put back only once the device's has been, since a refusal must leave both as they are."""
        with self._keeping_new_arrays():
            self._put_back()
        self._program.host.restore()

    def _keeping_new_arrays(self) -> AbstractContextManager[None]:
        self.check()  # before their copies take room, which could hide that some was freed
        return self._program.keeping_new_arrays()

    def _save(self) -> None:
        with self._guard.alone():
            super()._save()
            self._guard.start_over()
            self._free_at_save, self._pool_frees_at_save = self._gpu.free_bytes(), pool_frees()

    def _put_back(self) -> None:
        with self._guard.alone():
            self.check()
            super()._put_back()

    def _harm(self) -> str | None:
        if self._freed():
            return (
                "the work freed memory that the checkpoint covers (as empty_cache() does). If only its first call "
                "does that, call it once before measuring"
            )
        if names := [each.name for each in {*self._others, *other_threads()} if each.ident in self._guard.active]:
            return f"that would have undone what another thread did on the GPU meanwhile ({some(sorted(names), 3)})"
        return self._hazard()

    def _freed(self) -> bool:
        if self._heard:
            return self._guard.freed
        return self._gpu.free_bytes() > self._free_at_save or pool_frees() > self._pool_frees_at_save

    def _hazard(self) -> str | None:
        if not self._heard and (names := [each.name for each in other_threads()]):
            return f"torch.profiler has CUPTI's callbacks, so what other threads do cannot be seen ({some(names, 3)})"
        hazard = self._guard.hazard(self._gpu.device)
        return str(hazard) if hazard else None
