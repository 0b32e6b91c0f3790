"""Stand-ins that have the shape of the enemy's launches, but touch no memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from cuptiprof.analysis.contention import ENEMY
from cuptiprof.cupti.records import Activity
from cuptiprof.engine.session import Session
from cuptiprof.gpu.device import device_attribute
from cuptiprof.gpu.module import Kernel, KernelCall
from cuptiprof.gpu.stream import Event, Stream
from cuptiprof.launch_metrics import WARP
from cuptiprof.workloads.configuration import MOST_GRID, MOST_THREADS
from cuptiprof.workloads.kernels import source, u32
from cuptiprof.workloads.spec import PythonSpec
from cuptiprof.workloads.stand_ins import BURST_INSTRUCTIONS

_MOST_BLOCKS = MOST_GRID[0]
_MOST_NS = 10**9
_PROBE_BLOCKS = 1 << 18
_FLOOD_SHARE = 0.8  # of the rate at which the GPU can hand out blocks


def shadow_of(session: Session, launches: Sequence[Activity], instructions: float) -> PythonSpec | None:
    """It holds SMs as the enemy's kernels do, and issues as many instructions. None if those are not known."""
    kernels = [each for each in launches if each.shape]
    if not (busy_ns := sum(each.end - each.start for each in kernels)):
        return None
    calls = [_spin_like(session, each, instructions * (each.end - each.start) / busy_ns) for each in kernels]

    def launch(stream: Stream) -> None:
        for call, real in zip(calls, kernels, strict=True):
            call.kernel.prefer_shared(100 * (real.shared_bytes or 0) // session.device.shared_bytes_per_sm)
            call(stream)
        calls[0].kernel.prefer_shared(None)

    return _stand_in("spin, in the shape of each of the enemy's launches", launch)


def resident_shadow_of(launches: Sequence[Activity], instructions: float) -> str | None:
    """For a built-in, whose blocks stay. An SM favours its oldest warps, so a shadow's blocks must stay too."""
    if not (real := next((each for each in launches if each.shape), None)):
        return None
    blocks, threads = math.prod(real.shape[:3]), math.prod(real.shape[3:])
    operations = max(round(instructions / (blocks * math.ceil(threads / WARP))), 1)
    return f"spin:blocks={blocks},threads={threads},ops={operations},time={min(real.end - real.start, _MOST_NS)}ns"


def flood_of(session: Session, launches: Sequence[Activity]) -> PythonSpec | None:
    """Empty blocks for each launch that takes blocks as fast as the GPU hands them out. None if there is none.

    All partitions share one scheduler of blocks, and such a launch keeps it until its last block has started.
    """
    kernels, least_rate = [each for each in launches if each.shape], _FLOOD_SHARE * _blocks_a_nanosecond(session)
    floods = [each for each in kernels if math.prod(each.shape[:3]) >= least_rate * max(each.end - each.start, 1)]
    if not floods:
        return None
    calls = [
        _empty(session, math.prod(each.shape[:3]), math.prod(each.shape[3:]))
        if each in floods
        else _pause(session, each.end - each.start)
        for each in kernels
    ]

    def launch(stream: Stream) -> None:
        for call in calls:
            call(stream)

    return _stand_in("empty blocks, as many as the enemy's", launch)


def _spin(session: Session) -> Kernel:
    return session.kernels.load(source("spin"), "spin", "spin.ptx")


def _empty(session: Session, blocks: int, threads: int) -> KernelCall:
    return KernelCall(_spin(session), (min(blocks, _MOST_BLOCKS), 1, 1), (threads, 1, 1), u32(0, 0, 0))


def _pause(session: Session, nanoseconds: int) -> KernelCall:
    return KernelCall(_spin(session), (1, 1, 1), (WARP, 1, 1), u32(min(nanoseconds, _MOST_NS), 1, 1))


def _blocks_a_nanosecond(session: Session) -> float:
    probe = _empty(session, _PROBE_BLOCKS, WARP)
    with ExitStack() as scope:
        start, end = (session.gpu.own(Event(), scope) for _ in range(2))
        probe(session.stream)  # while it runs, the host queues the rest
        start.record(session.stream)
        probe(session.stream)
        end.record(session.stream)
        session.gpu.wait()
        return _PROBE_BLOCKS / max(end.nanoseconds_since(start), 1)


def _stand_in(text: str, launch: Callable[[Stream], None]) -> PythonSpec:
    return PythonSpec(ENEMY, text, launch, takes_stream=True, data=(), graph=False)


def _spin_like(session: Session, real: Activity, instructions: float) -> KernelCall:
    """Its registers are fixed, so it takes threads in place of the enemy's, or else all of the shared memory."""
    device, kernel = session.device, _spin(session)
    blocks, threads = math.prod(real.shape[:3]), math.prod(real.shape[3:])
    # With so many registers for each thread, an SM runs out of them and of threads together.
    even_registers = device_attribute(device.ordinal, "MAX_REGISTERS_PER_MULTIPROCESSOR") / device.threads_per_sm
    warps = math.ceil(threads * max((real.registers or 0) / even_registers, 1) / WARP)
    threads = min(warps * WARP, MOST_THREADS)
    shared = device.shared_bytes_per_block if warps * WARP > MOST_THREADS else real.block_shared_bytes
    kernel.allow_shared(shared)
    waves = math.ceil(blocks / (device.sm_count * max(kernel.blocks_per_sm(threads, shared), 1)))
    bursts = max(round(instructions / (blocks * threads / WARP) / BURST_INSTRUCTIONS), 1)
    period = min((real.end - real.start) // (waves * bursts), _MOST_NS)
    return KernelCall(kernel, (min(blocks, _MOST_BLOCKS), 1, 1), (threads, 1, 1), u32(period, bursts, 1), shared)
