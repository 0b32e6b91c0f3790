"""Stand-ins that have the shape of one side's launches, but touch no memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from cuptiprof.analysis.contention import ENEMY, VICTIM
from cuptiprof.cupti.records import Activity
from cuptiprof.engine.session import Session
from cuptiprof.gpu.device import device_attribute
from cuptiprof.gpu.module import Kernel, KernelCall
from cuptiprof.gpu.stream import Stream
from cuptiprof.launch_metrics import WARP
from cuptiprof.workloads.configuration import MOST_GRID, MOST_THREADS
from cuptiprof.workloads.kernels import source, u32
from cuptiprof.workloads.spec import PythonSpec
from cuptiprof.workloads.stand_ins import BURST_INSTRUCTIONS

_MOST_BLOCKS = MOST_GRID[0]
_MOST_NS = 10**9


def shadow_of(session: Session, launches: Sequence[Activity], instructions: float) -> PythonSpec | None:
    """It holds SMs as the enemy's kernels do, and issues as many instructions. None if those are not known."""
    kernels = [each for each in launches if each.shape]
    if not (busy_ns := sum(each.end - each.start for each in kernels)):
        return None
    calls = [_spin_like(session, each, instructions * (each.end - each.start) / busy_ns) for each in kernels]
    return _in_place_of(ENEMY, "spin, in the shape of each of the enemy's launches", session, kernels, calls)


def resident_shadow_of(launches: Sequence[Activity], instructions: float) -> str | None:
    """For a built-in, whose blocks stay. An SM favours its oldest warps, so a shadow's blocks must stay too."""
    if not (real := next((each for each in launches if each.shape), None)):
        return None
    blocks, threads = math.prod(real.shape[:3]), math.prod(real.shape[3:])
    operations = max(round(instructions / (blocks * math.ceil(threads / WARP))), 1)
    return f"spin:blocks={blocks},threads={threads},ops={operations},time={min(real.end - real.start, _MOST_NS)}ns"


def idle_victim_of(session: Session, launches: Sequence[Activity], sms: int) -> PythonSpec | None:
    """Its blocks last as long as the victim's do on that many SMs. Only a wait for their turn can slow them."""
    if not (kernels := [each for each in launches if each.shape]):
        return None
    calls = [_hold_like(session, each, sms) for each in kernels]
    return _in_place_of(VICTIM, "idle blocks, in the shape of each of the victim's launches", session, kernels, calls)


def _in_place_of(
    side: str, text: str, session: Session, kernels: Sequence[Activity], calls: Sequence[KernelCall]
) -> PythonSpec:
    """Each call divides an SM's memory as the real kernel did."""

    def launch(stream: Stream) -> None:
        for call, real in zip(calls, kernels, strict=True):
            call.kernel.prefer_shared(100 * (real.shared_bytes or 0) // session.device.shared_bytes_per_sm)
            call(stream)
        calls[0].kernel.prefer_shared(None)

    return PythonSpec(side, text, launch, takes_stream=True, data=(), graph=False)


class _Blocks(NamedTuple):
    """Of one of our kernels, of which an SM holds as many as of a real one's."""

    kernel: Kernel
    number: int
    threads: int
    shared_bytes: int

    def waves_on(self, sms: int) -> int:
        return math.ceil(self.number / (sms * max(self.kernel.blocks_per_sm(self.threads, self.shared_bytes), 1)))

    def call(self, *arguments: int) -> KernelCall:
        grid = (min(self.number, _MOST_BLOCKS), 1, 1)
        return KernelCall(self.kernel, grid, (self.threads, 1, 1), u32(*arguments), self.shared_bytes)


def _blocks_like(session: Session, real: Activity, name: str) -> _Blocks:
    """Our kernel's registers are fixed, so it takes threads in place of those, or else all of the shared memory."""
    device, kernel = session.device, session.kernels.load(source(name), name, f"{name}.ptx")
    # With so many registers for each thread, an SM runs out of them and of threads together.
    even_registers = device_attribute(device.ordinal, "MAX_REGISTERS_PER_MULTIPROCESSOR") / device.threads_per_sm
    threads = WARP * math.ceil(math.prod(real.shape[3:]) * max((real.registers or 0) / even_registers, 1) / WARP)
    shared = device.shared_bytes_per_block if threads > MOST_THREADS else real.block_shared_bytes
    kernel.allow_shared(shared)
    return _Blocks(kernel, math.prod(real.shape[:3]), min(threads, MOST_THREADS), shared)


def _spin_like(session: Session, real: Activity, instructions: float) -> KernelCall:
    blocks = _blocks_like(session, real, "spin")
    bursts = max(round(instructions / (blocks.number * blocks.threads / WARP) / BURST_INSTRUCTIONS), 1)
    period = (real.end - real.start) // (blocks.waves_on(session.device.sm_count) * bursts)
    return blocks.call(min(period, _MOST_NS), bursts, 1)


def _hold_like(session: Session, real: Activity, sms: int) -> KernelCall:
    blocks = _blocks_like(session, real, "hold")
    return blocks.call(min((real.end - real.start) // blocks.waves_on(sms), _MOST_NS))
