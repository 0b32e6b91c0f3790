"""Enemies that last as long as their victim.

An enemy does a fixed amount of work, found in the warm-up to outlast the victim, so that passes agree.
If the victim is late all the same, the enemy goes into overtime: the overlap holds, and the replay is marked.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack

from cuptiprof.analysis.contention import ENEMY, VICTIM
from cuptiprof.deadline import Deadline
from cuptiprof.engine.session import Session
from cuptiprof.errors import InputError, WorkloadError, shown
from cuptiprof.experiments.contention.tags import Rewrite
from cuptiprof.experiments.launcher import MOST_HELD, Launcher
from cuptiprof.gpu.gate import Flag
from cuptiprof.gpu.memory import Buffer
from cuptiprof.gpu.module import KernelCall
from cuptiprof.gpu.stream import Stream
from cuptiprof.workloads.enemy import as_enemy
from cuptiprof.workloads.kernels import u32, u64
from cuptiprof.workloads.runnable import builtin_source
from cuptiprof.workloads.spec import BuiltinSpec

_STOP_OFFSET = 4  # in enemy.ptx's state
_RAMP_SECONDS, _HOLD_BACK_SECONDS = 20e-6, 20e-6
_HELPER_SHARED_BYTES = 32 << 10  # what the driver sets aside for a kernel that uses none
_TOKEN_SHARED_BYTES = 16  # an enemy that uses none keeps out a victim that would join it otherwise
_HOST_LATENCY_NS = 200_000  # how much queued work hides the host's time to notice and launch more


class EnemyCapped(WorkloadError):
    """The enemy gave up before the victim ended."""


class Enemy(ABC):
    """For each run: `prepare`, `victim_queued` if there is a victim, `launch`, `top_up` while it runs, `work_done`."""

    unit: str  # of `amount`
    head_start: float  # seconds from the ready flag to full strength

    def __init__(self, session: Session, launcher: Launcher, *, once: bool) -> None:
        self._session, self._launcher, self._gate = session, launcher, launcher.gate
        self._victim = launcher.workloads[VICTIM]
        self._runnable, self._stream = launcher.workloads[ENEMY].runnable, launcher.workloads[ENEMY].stream
        self.once = once
        self.amount = 1
        self.cap = session.gpu.timeout / 2  # seconds
        self.victim_shared_bytes: int | None = None  # of an SM's memory that the victim sets aside, if known

    def learn(self, launches: int, nanoseconds: float) -> None:  # noqa: B027
        """Takes in what one plain launch of the enemy did."""

    def pause(self, seconds: float) -> KernelCall:
        """For the victim's stream, where it runs beside the enemy."""
        return self._session.kernels.pause(seconds)

    @abstractmethod
    def prepare(self, *, alone: bool, rewrite: Rewrite | None) -> None:
        """Before the range, and before the cache is set up."""

    @abstractmethod
    def victim_queued(self) -> None:
        """Queues, behind the victim, the signal that it has ended."""

    @abstractmethod
    def launch(self) -> None:
        """Queues the fixed work. The ready flag follows from it."""

    def top_up(self) -> bool:
        return False

    @abstractmethod
    def work_done(self) -> int:
        """After the run. It is more than `amount` if there was overtime."""

    def _capped(self) -> EnemyCapped:
        return EnemyCapped(
            f"The enemy reached its time cap of {self.cap:.3g} s before the victim ended.\n"
            "The victim probably found no room beside it. Give the enemy fewer blocks, or each its own SMs; "
            "a slow victim needs a larger --timeout."
        )


def make_enemy(session: Session, launcher: Launcher, scope: ExitStack, *, once: bool, helpers: bool) -> Enemy:
    """With `helpers`, small kernels of cuptiprof's own will run on the victim's stream."""
    runnable = launcher.workloads[ENEMY].runnable
    if isinstance(runnable.spec, BuiltinSpec) and runnable.call:
        return _Resident(session, launcher, runnable.spec, scope, once=once, helpers=helpers)
    return _Relaunched(session, launcher, once=once)


class _Resident(Enemy):
    """A built-in: one launch, whose blocks count themselves in and then go round their buffer."""

    unit = "laps"
    head_start = 0.0

    def __init__(
        self, session: Session, launcher: Launcher, spec: BuiltinSpec, scope: ExitStack, *, once: bool, helpers: bool
    ) -> None:
        super().__init__(session, launcher, once=once)
        self._least_shared_bytes = _HELPER_SHARED_BYTES * helpers
        assert self._runnable.call
        self._spec, self._plain = spec, self._runnable.call
        self._state = session.gpu.own(Buffer(16), scope)
        self.amount = spec.reps
        self._sources: dict[Rewrite | None, str] = {}
        self._check_room()

    def _kernel_call(self, rewrite: Rewrite | None) -> KernelCall:
        kind = self._spec.kind
        if rewrite not in self._sources:
            ptx = builtin_source(self._spec)
            self._sources[rewrite] = as_enemy(rewrite(ptx) if rewrite else ptx, kind)
        kernel = self._session.kernels.load(self._sources[rewrite], f"{kind}_enemy", f"{kind}.ptx")
        control = u64(self._state.address, self._gate.address(Flag.READY), round(self.cap * 1e9))
        arguments = [*control, *self._plain.arguments[:-1], *u32(self.amount)]
        shared_bytes = max(self._plain.shared_bytes, 0 if self._stream.partition else _TOKEN_SHARED_BYTES)
        return KernelCall(kernel, self._plain.grid, self._plain.block, arguments, shared_bytes)

    def _shared_percent(self) -> int | None:
        """On shared SMs it divides their memory as the victim does, which could otherwise never join it there."""
        if self._stream.partition:
            return None
        if self.victim_shared_bytes is None:
            return 100
        return 100 * max(self.victim_shared_bytes, self._least_shared_bytes) // self._session.device.shared_bytes_per_sm

    def pause(self, seconds: float) -> KernelCall:
        """One that stated a preference for shared memory would wait for the enemy to end."""
        pause = super().pause(seconds)
        pause.kernel.prefer_shared(None)
        return pause

    def _check_room(self) -> None:
        blocks, threads, sms = self._plain.grid[0], self._plain.block[0], self._stream.sm_count
        call = self._kernel_call(None)
        most = call.kernel.blocks_per_sm(threads, call.shared_bytes) * sms
        why = f"all its blocks must run at once, and its {sms} SMs hold"
        if not self._stream.partition:
            victim = self._victim.runnable.call
            free = self._session.device.threads_per_sm - (math.prod(victim.block) if victim else 1024)
            most = max(min(most - sms, free // threads * sms), sms - 1)
            why = "it must leave the victim room, which allows"
        if blocks > most and not self.once:
            raise InputError(
                f"The enemy {shown(self._spec.text, 120)} has {blocks:,} blocks, but {why} {most:,}.\n"
                f"Use blocks={most} or fewer."
            )

    def prepare(self, *, alone: bool, rewrite: Rewrite | None) -> None:
        self._call = self._kernel_call(rewrite)
        self._call.kernel.prefer_shared(self._shared_percent())
        self._state.fill(0, self._stream)
        if alone or self.once:
            self._stream.write(self._state.address + _STOP_OFFSET)

    def victim_queued(self) -> None:
        self._victim.stream.write(self._state.address + _STOP_OFFSET)

    def launch(self) -> None:
        self._call(self._stream)

    def work_done(self) -> int:
        _, _, laps, capped = self._state.words()
        if capped:
            raise self._capped()
        return max(laps, self.amount)


class _Relaunched(Enemy):
    """The user's own kernel or Launch, queued back to back."""

    unit = "launches"

    def __init__(self, session: Session, launcher: Launcher, *, once: bool) -> None:
        super().__init__(session, launcher, once=once)
        self._variants: dict[Rewrite | None, Callable[[Stream], None]] = {None: self._runnable.launch}
        self._reserve = 1  # launches that are still queued when the host is told to add more
        self._held = 1  # launches that can be queued while the stream is held
        # The victim's pause needs room on an SM. If it had to wait for that, the wait would be missing from the
        # victim's time. So on shared SMs the enemy holds back until the pause has started.
        hold_back = 0 if self._stream.partition else _HOLD_BACK_SECONDS
        self._hold_back = session.kernels.pause(hold_back) if hold_back else None
        self.head_start = hold_back + _RAMP_SECONDS

    def learn(self, launches: int, nanoseconds: float) -> None:
        self.once = self.once or not launches  # launching nothing again would not help
        self._held = max(MOST_HELD // max(launches, 1), 1)
        self._reserve = 0 if self.once else min(math.ceil(_HOST_LATENCY_NS / max(nanoseconds, 1)), self._held)
        self.amount = 1 + self._reserve

    def prepare(self, *, alone: bool, rewrite: Rewrite | None) -> None:
        if rewrite and rewrite not in self._variants:
            self._variants[rewrite] = self._launcher.builder.rewritten(self._runnable, rewrite)
        self._launch = self._variants[rewrite]
        self._extending = not alone and not self.once

    def victim_queued(self) -> None:
        self._victim.stream.write(self._gate.address(Flag.DONE))

    def launch(self) -> None:
        self._stream.wait_for(self._gate.address(Flag.GO))
        self._stream.write(self._gate.address(Flag.READY))
        if self._hold_back:
            self._hold_back(self._stream)
        self._batches, self._deadline = 1, Deadline(self.cap)
        for number in range(self.amount):
            if number == self._held:
                self._gate.set(Flag.GO)
            if number == self.amount - self._reserve:
                self._stream.write(self._gate.address(Flag.PROGRESS), 1)
            self._launch(self._stream)
        self._gate.set(Flag.GO)

    def top_up(self) -> bool:
        """Keeps a batch of launches queued for as long as the victim runs."""
        is_capped = self._deadline.has_passed()  # at every poll, since a batch may last long
        if not self._extending or self._gate[Flag.PROGRESS] < self._batches or self._gate[Flag.DONE]:
            return False
        if is_capped:
            raise self._capped()
        self._batches += 1
        self._stream.write(self._gate.address(Flag.PROGRESS), self._batches)
        for _ in range(self._reserve):
            self._launch(self._stream)
        return True

    def work_done(self) -> int:
        return self.amount + (self._batches - 1) * self._reserve
