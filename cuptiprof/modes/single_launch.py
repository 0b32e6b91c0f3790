"""One launch that was caught on its way to the GPU: what it is, whether it may be replayed, and its replays.

CUPTI's own kernel replay cannot set the cache up between passes, so a cold kernel would be warm from the second on.
Here a launch goes through the same loop as any other work, with a checkpoint to restore from.
"""

from __future__ import annotations

import math
from collections import Counter
from contextlib import closing, nullcontext, suppress
from itertools import islice
from typing import Any

from cuptiprof.binaries.signature import plain_name
from cuptiprof.cupti.callbacks import Intercepted
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.cache import CachePolicy
from cuptiprof.engine.collector import RangeCollector
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.job import Job
from cuptiprof.engine.loop import Loop
from cuptiprof.engine.restorer import LaunchRestorer
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.engine.watch import Hazard, Watch
from cuptiprof.errors import Error
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import Device
from cuptiprof.gpu.graph import is_capturing
from cuptiprof.gpu.occupancy import program_kernel, resources
from cuptiprof.gpu.printing import printing_nothing
from cuptiprof.result import GRAPH

COLLECTIVE = Hazard("they are NCCL's, and wait for other ranks. A range around them, as with --nvtx, measures them")
CAPTURE = Hazard("a graph was being captured meanwhile, and measuring would have ended that")
STUCK_THREAD = Hazard("another thread stayed in a CUDA call past the time-out")
_UNREPEATABLE = Hazard("they are graphs that allocate memory or call the host, and cannot run twice", of_replay=True)


def name_of(launch: Intercepted) -> str:
    return plain_name(launch.symbol) if launch.symbol else GRAPH


def is_collective(launch: Intercepted) -> bool:
    return name_of(launch).startswith("nccl")


def only_goes_into_graph(launch: Intercepted) -> bool:
    return launch.during_capture and is_capturing(launch.stream)


def describe(launch: Intercepted, device: Device) -> GridInfo:
    if not launch.symbol:
        return GridInfo(GRAPH)
    grid, block = list(launch.shape[:3]), list(launch.shape[3:])
    facts = {"symbol": launch.symbol, "grid": grid, "block": block}
    with suppress(Error, ZeroDivisionError):  # a launch that the driver is about to turn down
        facts |= resources(program_kernel(launch.kernel, launch.symbol), math.prod(block), launch.shared_bytes, device)
    return GridInfo(name_of(launch), facts=facts)


def hazard_of_replay(launch: Intercepted, watch: Watch, device: Device) -> Hazard | None:
    """Why replaying this launch now could change what the program computes. Ask inside `watch.alone()`."""
    if not launch.symbol and not watch.can_repeat(launch.arguments[0].value, device):
        return _UNREPEATABLE
    return watch.hazard(device, alone=True)


def replay(
    launch: Intercepted, grid: GridInfo, collector: RangeCollector, cache: CachePolicy, job: Job[Any], watch: Watch
) -> list[Measured]:
    """Leaves memory as it was. A launch that the driver turns down gives nothing: the program will get its error."""
    session = collector.session
    loop = Loop(collector, cache, repeat=job.repeat, restorer=LaunchRestorer(session), progress=job.progress)
    silence = nullcontext() if watch.other_threads(alone=True) else printing_nothing(session.gpu)
    with suppress(driver.Rejected), silence, closing(loop.replays()) as replays:
        for _ in replays:
            with loop.range(grid.name, [grid]) as timed, timed(grid.name):
                driver.call_raw(launch.function, *launch.arguments)
        return loop.measured
    return []


class PassedOver:
    """Names the launches that ran unmeasured, in one finding for each reason."""

    def __init__(self, results: ResultBuilder, without_replay: str) -> None:
        """`without_replay` says how to measure what cannot be replayed."""
        self._results, self._without_replay = results, without_replay
        self._kernels: dict[str, Counter[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._kernels)

    def add(self, launch: Intercepted, hazard: Hazard) -> None:
        kernels = self._kernels.setdefault(hazard.reason, Counter())
        kernels[name_of(launch)] += 1
        count, names = kernels.total(), [name[:60] for name in islice(kernels, 3)]
        advice = f" {self._without_replay}" * hazard.of_replay
        self._results.omit(
            (self, hazard.reason),
            f"{count:,} launch{'es' * (count != 1)}, such as {', '.join(names)}, ran unmeasured: {hazard}.{advice}",
            launches=count,
        )
