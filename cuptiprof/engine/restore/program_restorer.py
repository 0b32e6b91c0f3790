"""Undoes runs of Python code, for `restore=True`."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from enum import Enum, auto

from cuptiprof.cupti.status import MULTIPLE_SUBSCRIBERS, CuptiError
from cuptiprof.engine.restore import SAFE_WITHOUT_RESTORE
from cuptiprof.engine.restore.arrays import pool_frees
from cuptiprof.engine.restore.guard import MemoryGuard
from cuptiprof.engine.restore.program_state import ProgramState
from cuptiprof.engine.restore.restorer import Restorer
from cuptiprof.engine.restore.threads import other_threads
from cuptiprof.engine.restore.writable import Snapshot
from cuptiprof.engine.session import Session
from cuptiprof.errors import Error, InputError, some
from cuptiprof.gpu import heap
from cuptiprof.workloads.buffers import Buffers

_PINNED = "the program has pinned host memory that another thread may fill, and a restore would undo"
_PINNED_STATE = (
    "pinned memory has changed, and not by a copy from the GPU, so putting it back could undo another's write ({}). If "
    "each call leaves the same there, call the work once before measuring"
)
_MAYBE_PINNED_STATE = (
    "pinned memory has changed, and whether the work did that cannot be seen once torch.profiler has run. Measure in a "
    "new process"
)
_CURAND = (
    "the work draws from a generator of cuRAND's, as cupy.random does, which cannot be put back. Seed it in setup=, "
    "or use cupy.random.default_rng()"
)
_REPLACED = (
    "the work replaces an array that it reads, as `x = f(x)` and a growing cache do. Update that in place, or put it "
    "back in setup="
)

_MAYBE_REPLACED = (
    "the work replaces an array, and whether it reads that cannot be seen once torch.profiler has run. Measure in a "
    "new process, or write into the array in place"
)


class Undo(Enum):
    """How much of Python code's effect on memory is undone."""

    REPLAYS = auto()  # memory ends as one run of the work would leave it
    ALL = auto()  # as none would


class ProgramRestorer(Restorer):
    """Undoes runs of Python code, which may build state, free memory and have other threads beside it.

    Every run starts from the state before the first. So where a restore would do harm, stopping short of it leaves the
    program as plain runs would.
    """

    whole_context = True

    def __init__(self, session: Session, undo: Undo, buffers: Buffers | None = None) -> None:
        super().__init__(buffers)
        self._session, self._gpu = session, session.gpu
        self.ends_with_one_run = undo is Undo.REPLAYS
        self._snapshot: Snapshot | None = None

    @contextmanager
    def guarding(self) -> Iterator[None]:
        self._others = other_threads()
        self._guard = MemoryGuard(self._gpu.timeout)
        self._first_outcome: Counter[tuple[int, int]] | None = None
        self._is_warm, self._had_heap, self._lasting_change = False, True, ""
        with ExitStack() as self._listening:
            self._listen(writes=True)
            try:
                yield
            except BaseException:
                # The program goes on, and must not find a replay's writes.
                if self._snapshot and not self.ends_with_one_run and not self._gpu.busy:
                    with suppress(Error):
                        self.finish()
                raise
            finally:
                self._gpu.when_idle(self._free)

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
        self._program = ProgramState(self._session, hears_uses=self._heard)
        if hazard := self._hazard() or self._save():
            self._free()
            raise InputError(f"restore=True is not safe here: {hazard}. Nothing has run.\n{SAFE_WITHOUT_RESTORE}")
        self._guard.on_work = self._program.note_use

    def wants_second_warm_up(self) -> bool:
        """A second plain call shows whether what the first has set up is state, which cannot be undone."""
        if not self.ends_with_one_run:
            return False
        self._refuse_harm()
        self._first_outcome = self._program.outcome()
        has_seeded = self._program.curand.has_seeded  # as a generator's first use does
        self._program.curand.begin_run()
        return bool(self._first_outcome) or has_seeded

    def warmed_up(self) -> None:
        if self._first_outcome:
            self._lasting_change = self._program.change_since_outcome()
        self._start_again()
        self._others, self._is_warm, self._guard.on_work = other_threads(), True, None
        self._listen(writes=bool(self._others))
        self._lasting_change = self._save() or ""  # so that it covers what the first call allocated
        self._refuse_harm()

    def check(self) -> None:
        if not self._is_warm:
            gc.collect()
            self._program.watch_new_arrays()
        self._refuse_harm()

    def end_rehearsal(self) -> None:
        self.check()
        self._guard.on_work = None

    def _refuse_harm(self) -> None:
        if harm := self._harm():
            raise InputError(
                f"restore=True stopped before a restore, because {harm}. Memory is as the work's last run left it.\n"
                f"{SAFE_WITHOUT_RESTORE}"
            )

    def restore(self) -> None:
        with nullcontext() if self._is_warm else self._keeping_new_arrays():  # which the first snapshot lacks
            self._put_back()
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
        gc.collect()  # an array that has been replaced may linger in a cycle
        self._refuse_harm()  # before their copies take room, which could hide that some was freed
        return self._program.keeping_new_arrays()

    def _save(self) -> str | None:
        """Returns why it cannot, if it cannot."""
        self._free()
        with self._guard.alone():
            self._gpu.wait()
            memory = self._guard.allocations.writable(self._session, self._program.on_gpu)
            if memory.obstacle:
                return f"{memory.obstacle} ({some(memory.writers, 3)})"
            self._snapshot = memory.snapshot(self._session)
            self._program.pinned.save(memory.on_host if memory.writers else ())  # which the snapshot then lacks
            self._had_heap, self._writers = memory.has_heap, memory.writers
            self._guard.start_over()
            self._free_at_save, self._pool_frees_at_save = self._gpu.free_bytes(), pool_frees()
        return None

    def _put_back(self) -> None:
        with self._guard.alone():
            self._refuse_harm()
            assert self._snapshot
            self._gpu.wait()
            self._snapshot.restore()
            self._gpu.wait()
            self._program.pinned.restore()

    def _free(self) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot:
            snapshot.close()

    def _harm(self) -> str | None:
        if self._program.has_replaced_an_array():
            return _REPLACED if self._heard else _MAYBE_REPLACED
        if self._lasting_change:
            return self._lasting_change
        if not self._had_heap and heap.has_heap():
            return "the work made the device heap, which cannot be undone. Call it once before measuring"
        if self._freed():
            return (
                "the work freed memory that the checkpoint covers (as empty_cache() does). If only its first call "
                "does that, call it once before measuring"
            )
        if names := [each.name for each in {*self._others, *other_threads()} if each.ident in self._guard.active]:
            return f"that would have undone what another thread did on the GPU meanwhile ({some(sorted(names), 3)})"
        if self._program.curand.has_drawn_on:
            return _CURAND
        # What changes only after the warm-up is another's, and is left alone.
        if not self._is_warm and not self._gpu.busy and self._program.pinned.has_lasting_change():
            return _PINNED_STATE.format(some(self._writers, 3)) if self._heard else _MAYBE_PINNED_STATE
        return self._hazard()

    def _freed(self) -> bool:
        if self._heard:
            return self._guard.freed
        return self._gpu.free_bytes() > self._free_at_save or pool_frees() > self._pool_frees_at_save

    def _hazard(self) -> str | None:
        if not self._heard and (names := [each.name for each in other_threads()]):
            return f"torch.profiler has CUPTI's callbacks, so what other threads do cannot be seen ({some(names, 3)})"
        if self._program.pinned_arrays and (names := [each.name for each in other_threads()]):
            return f"{_PINNED} ({some(names, 3)})"
        hazard = self._guard.sharing(self._gpu.device)
        return str(hazard) if hazard else None
