"""One launch that was caught on its way to the GPU: what it is, whether it may be replayed, and its replays.

CUPTI's own kernel replay cannot set the cache up between passes, so a cold kernel would be warm from the second on.
Here a launch goes through the same loop as any other work, with a checkpoint to restore from.
"""

from __future__ import annotations

import math
from contextlib import closing, nullcontext, suppress
from typing import Any

from cuptiprof.cupti.activity import identifiers
from cuptiprof.cupti.callbacks import LaunchCall
from cuptiprof.engine.assemble import Measured, launch_facts
from cuptiprof.engine.cache import CachePolicy
from cuptiprof.engine.collectors.kernels import KernelCollector
from cuptiprof.engine.collectors.probes import Patching, Sampling
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.job import Job
from cuptiprof.engine.loop import Loop
from cuptiprof.engine.restore.guard import Hazard, MemoryGuard
from cuptiprof.engine.restore.restorer import LaunchRestorer
from cuptiprof.errors import Error
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import Device
from cuptiprof.gpu.graph import is_capturing
from cuptiprof.gpu.occupancy import program_kernel, resources
from cuptiprof.gpu.printing import printing_nothing
from cuptiprof.names.demangle import plain_name
from cuptiprof.result import GRAPH

COLLECTIVE = Hazard("they are NCCL's, and wait for other ranks. A range around them, as with --nvtx, measures them")
CAPTURE = Hazard("a graph was being captured meanwhile, and measuring would have ended that")
STUCK_THREAD = Hazard("another thread stayed in a CUDA call past the time-out")
_UNREPEATABLE = Hazard("they are graphs that allocate memory or call the host, and cannot run twice", of_replay=True)


def name_of(launch: LaunchCall) -> str:
    return plain_name(launch.symbol) if launch.symbol else GRAPH


def is_collective(symbol: str | None) -> bool:
    return bool(symbol) and plain_name(symbol).startswith("nccl")


def only_goes_into_graph(launch: LaunchCall) -> bool:
    return launch.during_capture and is_capturing(launch.stream)


def describe(launch: LaunchCall, device: Device) -> GridInfo:
    if not launch.symbol:
        return GridInfo(GRAPH)
    facts = launch_facts(launch.symbol, launch.shape) | identifiers(launch.context, launch.stream)
    with suppress(Error, ZeroDivisionError):  # a launch that the driver is about to turn down
        kernel = program_kernel(launch.kernel, launch.symbol)
        facts |= resources(kernel, math.prod(launch.shape[3:]), launch.shared_bytes, device)
    return GridInfo(name_of(launch), facts=facts)


def hazard_of_replay(launch: LaunchCall, guard: MemoryGuard, device: Device) -> Hazard | None:
    """Returns why replaying this launch now could change what the program computes. Ask inside `guard.alone()`."""
    if not launch.symbol and not guard.can_repeat(launch.arguments[0].value, device):
        return _UNREPEATABLE
    return guard.hazard(device, alone=True)


def replay(
    launch: LaunchCall,
    grid: GridInfo,
    collector: KernelCollector,
    cache: CachePolicy,
    job: Job[Any],
    guard: MemoryGuard,
) -> list[Measured]:
    """Measures the launch, and leaves memory as it was. If the driver turns it down, the program gets the error."""
    session = collector.session
    restorer = LaunchRestorer(session)
    # Once there have been automatic ranges, sampling knows a kernel only if it sees the kernel's first launch.
    probes = [Sampling(session, sees_warm_up=True), Patching(session)] if job.source else []
    loop = Loop(collector, cache, repeat=job.repeat, restorer=restorer, progress=job.progress, probes=probes)
    silence = nullcontext() if guard.other_threads(alone=True) else printing_nothing(session.gpu)
    with suppress(driver.Rejected), silence, closing(loop.replays()) as replays:
        for _ in replays:
            if not loop.measuring:
                collector.skip_launch()
            with loop.range(grid.name, [grid]) as timed, timed(grid.name):
                driver.call_raw(launch.function, *launch.arguments)
        return loop.measured
    return []
