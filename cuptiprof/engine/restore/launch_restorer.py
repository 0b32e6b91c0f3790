"""Runs one launch of the program's several times, and leaves memory as one run does.

The first run is the program's own. Each later one takes the place of the last, which is undone only if that is safe.
So stopping after any run leaves the program right.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.engine.restore.guard import Hazard, MemoryGuard
from cuptiprof.engine.restore.host_memory import HostCopy
from cuptiprof.engine.restore.placement import Placement
from cuptiprof.engine.restore.printing import printing_nothing
from cuptiprof.engine.restore.restorer import Restorer
from cuptiprof.engine.restore.writable import Snapshot
from cuptiprof.engine.session import Session
from cuptiprof.errors import Error, some
from cuptiprof.gpu import driver, heap
from cuptiprof.gpu.arguments import memory_behind, parameter_sizes, plain_pointers
from cuptiprof.gpu.memory import AddressRange, AddressSet
from cuptiprof.gpu.occupancy import program_kernel

_LOADERS_SECONDS = 0.2
_PINNED = "they may use pinned memory that something else could write meanwhile"
_NEW_HEAP = Hazard("they made the device heap, which cannot be undone", of_replay=True)
_NO_ROOM = Hazard("neither the GPU nor the host has room for a copy of device memory", of_replay=True)


class LaunchRestorer(Restorer):
    """Use it inside `guard.alone()`, `deferring_handlers` and `holding`.

    Call `after_run` after each run, and stop at a `hazard`.
    """

    ends_with_one_run = True

    def __init__(self, session: Session, launch: LaunchCall, guard: MemoryGuard, *, makes_heap: bool) -> None:
        """With `makes_heap`, a heap that the launch needs is made first, so that it can be restored.

        That takes a graph, and after one that precedes tracing, no activity record has an SM's shared memory.
        """
        super().__init__()
        self._session, self._gpu, self._launch = session, session.gpu, launch
        self.has_run = False
        self.migrated_bytes: int | None = None  # of managed memory, that its first run took from the host
        self._runs = 0  # since memory was as before the launch. None are left after a restore
        self._snapshot: Snapshot | None = None
        self._pinned: HostCopy | None = None
        self._placement: Placement | None = None
        self._is_silent = False
        self._scope = ExitStack()
        kernel = program_kernel(launch.kernel, launch.symbol) if launch.symbol else None
        self._sizes = parameter_sizes(kernel) if kernel else []
        if makes_heap and kernel and guard.allocations.is_new_to_heap(launch):
            heap.make_heap_if_needed(kernel, launch.shape, *launch.values)
        self._memory = guard.allocations.writable(session, memory_behind(self._sizes, *launch.values))
        self.hazard = guard.hazard_of_replay(launch, session.device) or self._hazard_beside_writers()
        self.whole_context = not self.hazard

    @property
    def must_stop(self) -> bool:
        return self.hazard is not None

    @property
    def restores_host_memory(self) -> bool:
        return bool(self._memory.on_host) and not self._memory.writers

    def _hazard_beside_writers(self) -> Hazard | None:
        """Then only device memory is restored, so the launch must have no other effect."""
        if self._memory.obstacle:
            return self._beside_writers(self._memory.obstacle)
        if self._memory.writers and self._is_given(self._memory.on_host):
            return self._beside_writers(_PINNED)
        return None

    def _beside_writers(self, reason: str) -> Hazard:
        return Hazard(reason, some(self._memory.writers, 3), of_replay=True)

    def _is_given(self, memory: Sequence[AddressRange]) -> bool:
        """Whether an argument points there. A thread may take what the kernel writes away before it can be seen."""
        within, pointers = AddressSet(memory), plain_pointers(self._sizes, *self._launch.values)
        return any(within.overlaps(AddressRange(each, each + 1)) for each in pointers)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Goes around all the runs. If they are cut short, the launch is made once more where that is needed."""
        with self._scope:
            try:
                yield
            finally:
                if self.has_run and self._runs != 1 and self._snapshot and not self._gpu.busy:
                    with suppress(Error):
                        self._put_back()
                    with suppress(Error):
                        self.launch_again()

    def begin(self) -> None:
        if self._placement:
            return
        self._gpu.wait()
        self._placement = Placement(self._session, self._memory.managed)
        if self.hazard:
            return
        try:
            self._snapshot = self._gpu.own(self._memory.snapshot(self._session), self._scope)
        except driver.OutOfMemory:
            self.hazard = _NO_ROOM
            return
        self._placement.restore()
        if self._memory.writers:
            self._pinned = HostCopy(self._memory.on_host)
            self._pinned.catch_up(_LOADERS_SECONDS)

    def count_first_run(self) -> None:
        """Call it when the program has made its launch."""
        self.has_run, self._runs = True, 1

    def launch_again(self) -> None:
        launch = driver.prepared(self._launch.function, *self._launch.arguments, raw=True)
        self._runs += 1  # Python runs no signal handler between this and the driver's call
        if status := launch():
            raise driver.failure(self._launch.function, status)

    def after_run(self, seconds: float) -> None:
        """Sees whether the run that has just ended may be undone."""
        if self._placement and self.migrated_bytes is None:
            self.migrated_bytes = self._placement.bytes_taken_from_host()
        if self.hazard:
            return
        if seconds > self._gpu.timeout:
            self.hazard = Hazard(f"each takes longer than the time-out of {self._gpu.timeout:g} s", of_replay=True)
        elif not self._memory.has_heap and heap.has_heap():
            self.hazard = _NEW_HEAP
        elif self._pinned and self._pinned.changed():
            self.hazard = self._beside_writers(_PINNED)
        elif not self._is_silent:
            self._is_silent = True
            self._scope.enter_context(printing_nothing(self._gpu))

    def restore(self) -> None:
        if self._runs:
            self._put_back()

    def _put_back(self) -> None:
        assert self._snapshot and self._placement
        self._gpu.wait()
        self._runs = 0
        self._snapshot.restore()
        self._gpu.wait()
        self._placement.restore()
