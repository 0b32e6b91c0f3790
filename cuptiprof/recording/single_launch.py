"""One launch that was caught on its way to the GPU: what it is, whether it may be replayed, and its replays.

CUPTI's own kernel replay cannot set the cache up between passes, so a cold kernel would be warm from the second on.
Here a launch goes through the same loop as any other work, with a checkpoint to restore from.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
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
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import Error, some
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import Device
from cuptiprof.gpu.graph import is_capturing
from cuptiprof.gpu.occupancy import program_kernel, resources
from cuptiprof.gpu.printing import printing_nothing
from cuptiprof.names.demangle import demangle, plain_name
from cuptiprof.result import GRAPH

COLLECTIVE = Hazard("they are NCCL's, and wait for other ranks. A range around them, as with --nvtx, measures them")
CAPTURE = Hazard("a graph was being captured meanwhile, and measuring would have ended that")
STUCK_THREAD = Hazard("another thread stayed in a CUDA call past the time-out")
_UNREPEATABLE = Hazard("they are graphs that allocate memory or call the host, and cannot run twice", of_replay=True)
_MOST_NAMED = 100


def name_of(launch: LaunchCall) -> str:
    return plain_name(launch.symbol) if launch.symbol else GRAPH


def kind_of(symbol: str | None, shape: Sequence[int]) -> str:
    """What a launch is known by in another run, with its place among those of its kind."""
    return f"{demangle(symbol)}<<<{tuple(shape[:3])}, {tuple(shape[3:])}>>>" if symbol else GRAPH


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


def hazard_of_replay(launch: LaunchCall, watch: MemoryGuard, device: Device) -> Hazard | None:
    """Why replaying this launch now could change what the program computes. Ask inside `watch.alone()`."""
    if not launch.symbol and not watch.can_repeat(launch.arguments[0].value, device):
        return _UNREPEATABLE
    return watch.hazard(device, alone=True)


def replay(
    launch: LaunchCall,
    grid: GridInfo,
    collector: KernelCollector,
    cache: CachePolicy,
    job: Job[Any],
    watch: MemoryGuard,
) -> list[Measured]:
    """Leaves memory as it was. A launch that the driver turns down gives nothing: the program will get its error."""
    session = collector.session
    restorer = LaunchRestorer(session)
    # Once there have been automatic ranges, sampling knows a kernel only if it sees the kernel's first launch.
    probes = [Sampling(session, sees_warm_up=True), Patching(session)] if job.source else []
    loop = Loop(collector, cache, repeat=job.repeat, restorer=restorer, progress=job.progress, probes=probes)
    silence = nullcontext() if watch.other_threads(alone=True) else printing_nothing(session.gpu)
    with suppress(driver.Rejected), silence, closing(loop.replays()) as replays:
        for _ in replays:
            if not loop.measuring:
                collector.skip_launch()
            with loop.range(grid.name, [grid]) as timed, timed(grid.name):
                driver.call_raw(launch.function, *launch.arguments)
        return loop.measured
    return []


class PassedOver:
    """Names the launches or ranges that ran unmeasured, in one finding for each reason."""

    def __init__(self, results: ResultBuilder, without_replay: str = "") -> None:
        """`without_replay` says how to measure what cannot be replayed."""
        self._results, self._without_replay = results, without_replay
        self._names: dict[str, Counter[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._names)

    def add(self, launch: LaunchCall, hazard: Hazard) -> None:
        count = self._count(name_of(launch), hazard).total()
        self._tell(f"{count:,} launch{'es' * (count != 1)}", hazard, launches=count)

    def add_range(self, name: str, hazard: Hazard) -> None:
        names = self._count(name, hazard)
        self._tell(f"{names.total():,} of the program's ranges", hazard, ranges=dict(names.most_common(_MOST_NAMED)))

    def _count(self, name: str, hazard: Hazard) -> Counter[str]:
        names = self._names.setdefault(hazard.reason, Counter())
        names[name] += 1
        return names

    def _tell(self, what: str, hazard: Hazard, **data: Any) -> None:
        examples = some([name[:60] for name in self._names[hazard.reason]], 3)
        advice = f" {self._without_replay}" * hazard.of_replay
        message = f"{what}, such as {examples}, ran unmeasured: {hazard}.{advice}"
        self._results.omit((self, hazard.reason), message, **data)
