"""A stand-in that holds SMs as the enemy's kernels do and issues as many instructions, but touches no memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cuptiprof.analysis.contention import ENEMY
from cuptiprof.cupti.records import Activity
from cuptiprof.engine.session import Session
from cuptiprof.gpu.module import KernelCall
from cuptiprof.gpu.stream import Stream
from cuptiprof.launch_metrics import WARP
from cuptiprof.workloads.kernels import source, u32
from cuptiprof.workloads.spec import PythonSpec
from cuptiprof.workloads.stand_ins import BURST_INSTRUCTIONS

_MOST_THREADS = 1024
_EVEN_REGISTERS = 32  # for each thread: with these, an SM runs out of registers and of threads together


def shadow_of(session: Session, launches: Sequence[Activity], instructions: float) -> PythonSpec | None:
    """None if the enemy's launches are not known."""
    kernels = [each for each in launches if each.shape]
    if not (busy_ns := sum(each.end - each.start for each in kernels)):
        return None
    calls = [_spin_like(session, each, instructions * (each.end - each.start) / busy_ns) for each in kernels]

    def launch(stream: Stream) -> None:
        for call, real in zip(calls, kernels, strict=True):
            call.kernel.prefer_shared(100 * (real.shared_bytes or 0) // session.device.shared_bytes_per_sm)
            call(stream)
        calls[0].kernel.prefer_shared(None)

    text = "spin, in the shape of each of the enemy's launches"
    return PythonSpec(ENEMY, text, (), (), None, launch, takes_stream=True, data=(), graph=False)


def _spin_like(session: Session, real: Activity, instructions: float) -> KernelCall:
    """Its registers are fixed, so it takes threads in place of the enemy's, or else all of the shared memory."""
    device, kernel = session.device, session.kernels.load(source("spin"), "spin", "spin.ptx")
    blocks, threads = math.prod(real.shape[:3]), math.prod(real.shape[3:])
    warps = math.ceil(threads * max((real.registers or 0) / _EVEN_REGISTERS, 1) / WARP)
    threads = min(warps * WARP, _MOST_THREADS)
    shared = device.shared_bytes_per_block if warps * WARP > _MOST_THREADS else real.block_shared_bytes
    kernel.allow_shared(shared)
    waves = math.ceil(blocks / (device.sm_count * max(kernel.blocks_per_sm(threads, shared), 1)))
    bursts = max(round(instructions / (blocks * threads / WARP) / BURST_INSTRUCTIONS), 1)
    period = min((real.end - real.start) // (waves * bursts), (1 << 32) - 1)
    return KernelCall(kernel, (min(blocks, (1 << 31) - 1), 1, 1), (threads, 1, 1), u32(period, bursts, 1), shared)
